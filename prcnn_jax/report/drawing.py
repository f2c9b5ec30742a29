"""Boxes drawn on photos, and a folder to keep them in."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw

from prcnn_jax.core import boxes
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.files import atomic
from prcnn_jax.core.images import View
from prcnn_jax.core.own_files import OVERLAY_MARK, OVERLAY_SUFFIX, is_overlay
from prcnn_jax.core.records import Box
from prcnn_jax.report import style
from prcnn_jax.report.output_file import require_writable
from prcnn_jax.report.wording import printable

Pixels = UInt8[np.ndarray, "height width 3"]

OVERLAY_SIDE = 1000
_NAME_BYTES = 200  # File systems allow 255.
_SHEET_GAP = 8


def slot_colours(slots: Sequence[str]) -> dict[str, str]:
    return {slot: style.ON_PHOTOS[i % len(style.ON_PHOTOS)] for i, slot in enumerate(slots)}


def overlay(
    view: View,
    found: Mapping[str, Box | None],
    true: Mapping[str, Box | None] | None = None,
    title: str = "",
) -> Pixels:
    """The view with `found` boxes solid and `true` ones dashed, and `title` in a band below."""
    image = Image.fromarray(view.pixels)
    draw = ImageDraw.Draw(image)
    text_size, line = max(11, max(image.size) // 30), max(2, round(max(image.size) / 150))
    colours = slot_colours(list({**found, **(true or {})}))
    solid, dashed = _in_view(found, view), _in_view(true or {}, view)
    for slot, box in dashed.items():
        _dashed_rectangle(draw, box, colours[slot], line)
    for slot, box in solid.items():
        draw.rectangle((box + np.array([-1, -1, 1, 1])).tolist(), outline="black", width=line + 2)
        draw.rectangle(box.tolist(), outline=colours[slot], width=line)
    labelled = dashed | solid
    taken = list(labelled.values())
    for slot, box in labelled.items():
        name = printable(slot)
        font = style.load_font(style.font_file(name), text_size)
        size = np.array([font.getlength(name) + 0.6 * text_size, 1.35 * text_size])
        taken.append(label := _place_label(box, size, view.frame, taken))
        draw.rectangle(label.tolist(), fill=colours[slot])
        draw.text(boxes.centres(label).tolist(), name, "black", font, anchor="mm")
    return np.asarray(_with_title(image, printable(title), text_size) if title else image)


def contact_sheet(pictures: Sequence[Pixels], columns: int) -> Pixels:
    """Pictures in rows on white, each in the middle of a cell as wide as the widest."""
    cell_width = max(picture.shape[1] for picture in pictures) + _SHEET_GAP
    rows = [pictures[start : start + columns] for start in range(0, len(pictures), columns)]
    heights = [max(picture.shape[0] for picture in row) + _SHEET_GAP for row in rows]
    shape = (sum(heights) + _SHEET_GAP, cell_width * len(rows[0]) + _SHEET_GAP, 3)
    sheet = np.full(shape, 255, np.uint8)
    for index, picture in enumerate(pictures):
        (row, column), (height, width, _) = divmod(index, columns), picture.shape
        top = sum(heights[:row]) + (heights[row] + _SHEET_GAP - height) // 2
        left = column * cell_width + (cell_width + _SHEET_GAP - width) // 2
        sheet[top : top + height, left : left + width] = picture
    return sheet


class OverlayFolder:
    """Gives each photo's overlay a name of its own, and replaces only earlier overlays."""

    def __init__(self, folder: Path, photos: Sequence[Path]) -> None:
        require_writable(folder)
        inputs = {photo: Path(os.path.realpath(photo)) for photo in photos}
        stems = Counter(_shortened(photo.stem).casefold() for photo in inputs)
        self._targets = {}
        for photo, real in inputs.items():
            name = _shortened(photo.stem)
            if stems[name.casefold()] > 1:
                digest = sha256(os.fsencode(real)).hexdigest()[:10]
                name = f"{_shortened(f'{name}-{real.parent.name}')}-{digest}"
            self._targets[photo] = folder / f"{name}{OVERLAY_SUFFIX}"
        real_inputs = set(inputs.values())
        for target in filter(os.path.lexists, self._targets.values()):
            if target.resolve() in real_inputs:
                raise InputError(
                    f"{target} is one of the photos to name, and an overlay would replace it. "
                    "Draw into a folder outside the photos."
                )
            if not is_overlay(target):
                raise InputError(
                    f"{target} exists and is not an earlier overlay. Draw into another folder."
                )

    def save(self, photo: Path, pixels: Pixels) -> None:
        with atomic(self._targets[photo]) as temporary:
            picture = Image.fromarray(pixels)
            picture.save(temporary, "JPEG", quality=90, subsampling=0, comment=OVERLAY_MARK)


def _shortened(name: str) -> str:
    return os.fsencode(name)[:_NAME_BYTES].decode(errors="ignore")


def _in_view(named: Mapping[str, Box | None], view: View) -> dict[str, Float[np.ndarray, "4"]]:
    """The boxes that show, from their first pixel to their last, as Pillow draws them."""
    moved = boxes.reframe(boxes.stack(list(named.values())), np.array(view.region), view.frame)
    shown = boxes.intersect(moved, view.frame)
    near = shown[:, :2].round()
    corners = np.concatenate([near, np.maximum(shown[:, 2:].round() - 1, near)], axis=1)
    return {slot: corners[i] for i, slot in enumerate(named) if boxes.present(shown[i])}


def _dashed_rectangle(
    draw: ImageDraw.ImageDraw, box: Float[np.ndarray, "4"], colour: str, line: int
) -> None:
    x0, y0, x1, y1 = map(int, box)
    dash, period, inner = 3 * line, 6 * line, max(1, line - 2)
    dashes = [
        (x, y, min(x + dash, x1), y + inner)
        for x in range(x0, x1, period)
        for y in (y0, y1 - inner)
    ] + [
        (x, y, x + inner, min(y + dash, y1))
        for y in range(y0, y1, period)
        for x in (x0, x1 - inner)
    ]
    for left, top, right, bottom in dashes:
        draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), fill=colour, outline="black")


def _place_label(
    box: Float[np.ndarray, "4"],
    size: Float[np.ndarray, "2"],
    frame: Float[np.ndarray, "4"],
    taken: Sequence[Float[np.ndarray, "4"]],
) -> Float[np.ndarray, "4"]:
    """The corner of `box` where a label hides least of the labels and small boxes `taken`."""
    x0, y0, x1, y1 = box
    tops = (y0 - size[1], y1, y0, y1 - size[1])
    near = np.array([(left, top) for top in tops for left in (x0, x1 - size[0])])
    near = np.maximum(np.minimum(near, frame[2:] - size), 0)
    places = np.concatenate([near, near + size], axis=1)
    hidden = boxes.pairwise_iou(places, np.array(taken)).sum(axis=1)
    return places[hidden.argmin()]


def _with_title(image: Image.Image, title: str, text_size: int) -> Image.Image:
    font = style.load_font(style.font_file(title), text_size)
    margin, line_height = text_size // 2, round(1.3 * text_size)
    width = max(image.width, 12 * text_size)
    lines = [""]
    for character in title:
        if font.getlength(lines[-1] + character) > width - 2 * margin:
            start, space, word = lines[-1].rpartition(" ")
            lines[-1:] = [start, word] if space else [word, ""]
        lines[-1] += character
    height = image.height + len(lines) * line_height + 2 * margin
    titled = Image.new("RGB", (width, height), style.INK)
    titled.paste(image)
    draw = ImageDraw.Draw(titled)
    for row, text in enumerate(lines):
        draw.text((margin, image.height + margin + row * line_height), text, "white", font)
    return titled
