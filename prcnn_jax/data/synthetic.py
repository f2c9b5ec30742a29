"""Drawn birds whose species shows only in a small mark on the head."""

import colorsys
import csv
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.files import atomic

Colour = tuple[int, ...]
Outline = Float[np.ndarray, "points 2"]

MARKS: dict[str, Colour] = {
    "red": (226, 36, 40),
    "blue": (28, 92, 232),
    "gold": (252, 204, 16),
    "green": (16, 176, 72),
    "violet": (150, 48, 214),
    "aqua": (24, 212, 222),
    "orange": (250, 126, 14),
    "pink": (252, 112, 190),
}
MAX_CLASSES = len(MARKS) * (len(MARKS) + 1)

_SLOTS = ("object", "head", "body")
_SUPERSAMPLING = 3
_INK = (44, 36, 34)


def draw_birds(
    folder: Path, classes: int = 4, train: int = 24, test: int = 10, size: int = 128, seed: int = 0
) -> Path:
    """Draw `train` + `test` photos a class, `size` px on the long side, and return their table."""
    if not 1 <= classes <= MAX_CLASSES or size < 32:
        raise InputError(f"Birds are drawn in 1 to {MAX_CLASSES} classes, at 32 px or more.")
    corners = [f"{slot}_{corner}" for slot in _SLOTS for corner in ("x0", "y0", "x1", "y1")]
    rows: list[list[object]] = [["image", "class", "split", *corners]]
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for label in range(classes):
        for stream, (split, count) in enumerate({"train": train, "test": test}.items()):
            for number in range(count):
                random = np.random.default_rng([seed, label, stream, number])
                photo, boxes = _photo(random, label, classes, size)
                name = f"images/{split}_{label:02}_{number:03}.png"
                photo.save(folder / name, compress_level=1)
                rows.append([name, _species(label), split, *boxes.round(1).ravel().tolist()])
    table = folder / "birds.csv"
    with atomic(table) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return table


def _marks(label: int) -> tuple[str, str | None]:
    """The crown's colour and, once those run out, the cheek's."""
    cheek, crown = divmod(label, len(MARKS))
    return list(MARKS)[crown], [None, *MARKS][cheek]


def _species(label: int) -> str:
    crown, cheek = _marks(label)
    return f"{crown}-crowned" + (f" {cheek}-cheeked" if cheek else "")


def _photo(
    random: np.random.Generator, label: int, classes: int, size: int
) -> tuple[Image.Image, Float[np.ndarray, "3 4"]]:
    short = round(size * random.choice([1, 0.875, 0.75]))
    shape = (size, short) if random.random() < 0.7 else (short, size)
    canvas = np.array(shape) * _SUPERSAMPLING
    shapes, head, body = _bird(random, label)

    facing = np.array([random.choice([-1, 1]), 1])
    whole = _extent(np.concatenate([outline for outline, _ in shapes]) * facing)
    span = whole[2:] - whole[:2]
    scale = random.uniform(0.62, 0.86) * (canvas / span).min()
    offset = (canvas - span * scale) * random.uniform(0.1, 0.9, 2) - whole[:2] * scale

    boxes = np.stack([whole, _extent(head * facing), _extent(body * facing)])
    boxes = boxes * scale + np.tile(offset, 2)

    image = _scenery(random, canvas, perch=boxes[0, 3])
    draw = ImageDraw.Draw(image)
    _fruit(random, draw, canvas, list(MARKS.values())[:classes], head=boxes[1])
    for outline, colour in shapes:
        _fill(draw, outline * facing * scale + offset, colour)
    return image.reduce(_SUPERSAMPLING), boxes / _SUPERSAMPLING


def _bird(
    random: np.random.Generator, label: int
) -> tuple[list[tuple[Outline, Colour]], Outline, Outline]:
    """Shapes from back to front, then the head and the body, of a bird that faces right."""
    hue, shade = random.random(), random.uniform(0.36, 0.58)
    coat, wing, bars, tail = (_hsv(hue, 0.32, shade * light) for light in (1, 0.74, 1.35, 0.5))
    pale = _hsv(random.uniform(0.06, 0.16), random.uniform(0.02, 0.12), random.uniform(0.94, 1))
    girth, lean = random.uniform(0.64, 0.78), random.uniform(-0.65, 0.05)
    body = _turn(_arc(1, girth), lean)
    shapes: list[tuple[Outline, Colour]] = []

    floor = body[:, 1].max() + random.uniform(0.2, 0.32)
    for x in (-0.14, 0.18):
        leg = [(-0.06, 0), (0.04, 0), (0.03, floor - 0.06), (0.2, floor), (-0.14, floor)]
        shapes.append((np.add([*leg, (-0.03, floor - 0.06)], (x, 0)), _INK))
    flick, length = random.uniform(-0.1, 0.7), random.uniform(0.42, 0.56)
    for spread, colour in ((-0.2, tail), (0.2, tail), (0, wing)):
        feather = _turn(_arc(length, 0.12) - (length * 0.8, 0), flick + spread) - (0.7, 0)
        shapes.append((_turn(feather, lean), colour))
    shapes.append((body, coat))
    shapes.append((_turn(_arc(1, girth, 0, 0.8 * np.pi), lean), _hsv(hue, 0.3, shade * 1.1)))
    droop = random.uniform(-0.25, 0.1)
    layers = [(_arc(0.54, 0.32), wing)]
    layers += [(_arc(0.3, 0.025) + np.array([-0.14, y]), bars) for y in (-0.12, 0.02, 0.16)]
    shapes += [(_turn(_turn(outline, droop) - (0.12, 0), lean), c) for outline, c in layers]

    radius, nod = random.uniform(0.5, 0.58), random.uniform(-0.3, 0.3)
    neck = _turn(np.array([random.uniform(0.66, 0.84), random.uniform(-0.74, -0.56)]), lean)
    crown, cheek = _marks(label)
    tip = random.uniform(1.4, 1.6)
    face = [
        (np.array([(0.85, -0.14), (tip, 0.14), (0.85, 0.36)]), _INK),
        (_arc(1.04, 1.04), wing),
        (_arc(1, 1), pale),
        (_arc(1, 1, np.pi, 1.82 * np.pi), MARKS[crown]),
        *([(_arc(0.4, 0.32) + np.array([-0.2, 0.5]), MARKS[cheek])] if cheek else []),
        (_arc(0.15, 0.15) + np.array([0.46, 0.06]), _INK),
        (_arc(0.05, 0.05) + np.array([0.5, 0.01]), (255, 255, 255)),
    ]
    face = [(_turn(outline * radius, nod) + neck, colour) for outline, colour in face]
    return shapes + face, face[1][0], body


def _scenery(random: np.random.Generator, canvas: np.ndarray, perch: float) -> Image.Image:
    """Sky, hills, and a branch at the height `perch`."""
    width, height = canvas.tolist()
    top = _hsv(random.uniform(0.5, 0.66), random.uniform(0.2, 0.4), random.uniform(0.8, 0.92))
    horizon = _hsv(random.uniform(0.02, 0.2), random.uniform(0.14, 0.3), 0.9)
    sky = np.linspace(top, horizon, height).astype(np.uint8)[:, None]
    image = Image.fromarray(sky).resize((width, height))
    draw = ImageDraw.Draw(image)
    across, land = np.linspace(0, width, 48), random.uniform(0.1, 0.42)
    for level, light in ((0.55, 0.8), (0.75, 0.72)):
        wave = np.sin(across / width * random.uniform(3, 8) + random.uniform(0, 7))
        ridge = np.stack([across, height * (level + random.uniform(0.03, 0.08) * wave)], -1)
        _fill(draw, np.vstack([ridge, (width, height), (0, height)]), _hsv(land, level / 3, light))

    unit = min(width, height)
    bough = perch + unit * 0.012 * np.sin(across / width * 5 + random.uniform(0, 7))
    edges = [np.stack([across, bough + unit * shift], -1) for shift in (-0.014, 0.022)]
    _fill(draw, np.vstack([edges[0], edges[1][::-1]]), _hsv(0.08, 0.36, 0.58))
    return image


def _fruit(
    random: np.random.Generator,
    draw: ImageDraw.ImageDraw,
    canvas: np.ndarray,
    marks: list[Colour],
    head: np.ndarray,
) -> None:
    """Berries in the species' colours, anywhere but round the head."""
    # Evenly mixed fruit would leave the crown's colour as the commonest.
    mix = random.dirichlet(np.full(len(marks), 0.7))
    for _ in range(random.integers(8, 14)):
        centre, radius = canvas * random.random(2), canvas.min() * random.uniform(0.035, 0.085)
        if (centre + radius > head[:2]).all() and (centre - radius < head[2:]).all():
            continue
        for angle in random.uniform(-np.pi, 0, 2):
            leaf = _turn(_arc(0.8, 0.32) + np.array([1.3, 0]), angle) * radius + centre
            _fill(draw, leaf, _hsv(0.28, 0.36, 0.6))
        _fill(draw, _arc(radius, radius) + centre, marks[random.choice(len(marks), p=mix)])
        _fill(draw, _arc(radius / 5, radius / 5) + centre - radius * 0.4, (250, 244, 236))


def _arc(across: float, down: float, start: float = 0, end: float = 2 * np.pi) -> Outline:
    angles = np.linspace(start, end, 49)
    return np.stack([across * np.cos(angles), down * np.sin(angles)], -1)


def _turn(points: np.ndarray, angle: float) -> np.ndarray:
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _extent(outline: Outline) -> Float[np.ndarray, "4"]:
    return np.concatenate([outline.min(axis=0), outline.max(axis=0)])


def _fill(draw: ImageDraw.ImageDraw, outline: Outline, colour: Colour) -> None:
    draw.polygon(outline.ravel().tolist(), fill=colour)


def _hsv(hue: float, saturation: float, value: float) -> Colour:
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(hue, saturation, min(value, 1)))
