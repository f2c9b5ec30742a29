"""The checks that every form of data goes through: photos, boxes and class names."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import CORES, prefetch
from prcnn_jax.core.errors import PhotoError
from prcnn_jax.core.images import inspect_photo
from prcnn_jax.core.phrases import counted
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import OBJECT, Photo, Split
from prcnn_jax.data.reading import UNREADABLE, Annotation, Reading, tidy

_THREADS = min(CORES, 8)
_FARTHEST = 1e9


def check_photos(reading: Reading, progress: Progress) -> list[Photo | None]:
    """Each annotation's photo, or None where it cannot be used. Each file is decoded once."""
    first: dict[Path, Annotation] = {}
    for row in reading.annotations:
        first.setdefault(row.path, row)
    results: list[Photo | str] = []
    with progress.stage("check photos", len(first), "photos") as meter:
        for result in prefetch(_inspect, first, 4 * _THREADS, _THREADS):
            results.append(result)
            meter.advance()

    photos: dict[Path, Photo] = {}
    for (path, row), result in zip(first.items(), results, strict=True):
        if isinstance(result, str):
            reading.problem("photo" if os.path.exists(path) else "no photo", row.where, result)
        else:
            photos[path] = result
    for row in reading.annotations:
        photo = photos.get(row.path)
        if photo and row.stated_size and row.stated_size != (photo.width, photo.height):
            reading.problem("size", row.where, _size_mismatch(photo, *row.stated_size))
            del photos[row.path]
    return [photos.get(row.path) for row in reading.annotations]


def check_boxes(
    reading: Reading, photos: Sequence[Photo | None]
) -> Float[np.ndarray, "examples slots 4"]:
    """The boxes, clipped to their photos and padded. Missing ones are zeros."""
    rows, slots = reading.annotations, (OBJECT, *reading.parts)
    given = np.array([[box is not None for box in row.boxes] for row in rows])
    stated = np.array([[box or (0, 0, 0, 0) for box in row.boxes] for row in rows], np.float64)
    if not given.any():
        return stated
    stated = stated.clip(-_FARTHEST, _FARTHEST).round(3)
    frames = np.array([photo.frame if photo else (UNREADABLE,) * 4 for photo in photos])[:, None]
    clipped = boxes.intersect(stated, frames)

    def complain(kind: str, wrong: np.ndarray | np.bool, fault: str) -> None:
        for index, slot in np.argwhere(wrong).tolist():
            corners = ", ".join(f"{value:g}" for value in stated[index, slot])
            reading.problem(kind, rows[index].where, f"the {slots[slot]} box ({corners}) {fault}")

    sides, is_object = boxes.sides(stated), np.arange(len(slots)) == 0
    backwards = (sides < 0).any(axis=-1)
    flat = given & ~backwards & (sides == 0).any(axis=-1)
    outside = (sides > 0).all(axis=-1) & (boxes.area(clipped) == 0)
    fractions = (sides > 0).all(axis=-1) & (stated.max(axis=-1) < 1.5) & (frames[..., 2] > 2)
    complain("backwards", backwards, "ends before it starts. Check the order of its numbers.")
    complain("flat", flat & is_object, "has no area. Draw it again, or delete it.")
    complain("outside", outside & is_object, "lies outside the photo. Was the photo resized?")
    complain("fractions", fractions & is_object, "looks like fractions of the photo. Give pixels.")
    for index in np.flatnonzero(~given[:, 0]):
        fault = "no object box. In a data set with boxes, every animal needs one."
        reading.problem("no object", rows[index].where, fault)

    kept = boxes.present(clipped)
    cut = kept & (np.abs(clipped - stated) > 1e-6).any(axis=-1)
    for count, noun, note in (
        (cut[:, 0].sum(), "object box", "Clipped {} to the photo's edge."),
        (cut[:, 1:].sum(), "part box", "Clipped {} to the photo's edge."),
        (flat.sum(), "part", "Took {} with no area as missing."),
        (outside.sum(), "part", "Took {} outside the photo as missing."),
    ):
        if count:
            reading.notes.append(note.format(counted(int(count), noun)))
    return np.where(kept[..., None], _pad_parts(clipped, reading.part_padding), 0).round(3)


def check_classes(reading: Reading) -> dict[str, str]:
    """Each class's tidy name, by the name as stated."""
    names: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row in reading.annotations:
        if row.class_name not in names:
            name = names[row.class_name] = tidy(row.class_name)
            other = spellings.setdefault(name.casefold(), name)
            where = row.where or str(row.path)
            if other != name:
                fault = f'the classes "{name}" and "{other}" differ only in letter case.'
                reading.problem("class", where, f"{fault} Spell them alike, or rename one.")
            elif not name or name != name.encode(errors="replace").decode():
                reading.problem("class", where, "the class's name is blank or not text. Rename it.")
    return names


def check_trained(reading: Reading, names: dict[str, str], sides: dict[str | None, Split]) -> None:
    """Every class needs a training photo, unless the set is for testing alone."""
    settled = {names[row.class_name] for row in reading.annotations if sides[row.split] == "train"}
    for row in reading.annotations if settled else ():
        if (name := names[row.class_name]) not in settled:
            fault = f'the class "{name}" has no training photo. Give it one, or remove it.'
            reading.problem("untrained", row.where or str(row.path), fault)
            settled.add(name)


def _inspect(path: Path) -> Photo | str:
    try:
        return inspect_photo(path)
    except PhotoError as error:
        return str(error)


def _size_mismatch(photo: Photo, width: float, height: float) -> str:
    fact = f"{photo.path} is {photo.width} x {photo.height}, not the stated {width:g} x {height:g}."
    if (height, width) == (photo.width, photo.height):
        return (
            f"{fact} The labelling tool probably ignored its EXIF rotation. Label the upright "
            "photo, or remove the EXIF orientation from the file."
        )
    return f"{fact} It was probably resized after labelling. Use the photo that was labelled."


def _pad_parts(found: np.ndarray, padding: float) -> np.ndarray:
    """Padding stops at the object's edge, since the search keeps parts inside the object."""
    whole = found[:, :1]
    margin = padding * np.sqrt(boxes.area(whole))[..., None]
    near, far = found[..., :2], found[..., 2:]
    near = np.minimum(near, np.maximum(near - margin, whole[..., :2]))
    far = np.maximum(far, np.minimum(far + margin, whole[..., 2:]))
    return np.concatenate([near, far], axis=-1)
