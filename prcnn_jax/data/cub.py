"""CUB-200-2011's official layout."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

from prcnn_jax.core.phrases import counted
from prcnn_jax.data.locate import Locator
from prcnn_jax.data.parts import CUB_GROUPING, PartOptions, Point, choose_rule
from prcnn_jax.data.reading import UNREADABLE, Annotation, Reading, read_text

_FORMS = {
    "images.txt": "<image id> <path>",
    "classes.txt": "<class id> <name>",
    "image_class_labels.txt": "<image id> <class id>",
    "bounding_boxes.txt": "<image id> <x> <y> <width> <height>",
    "train_test_split.txt": "<image id> <1 for training, 0 for test>",
    "parts/parts.txt": "<keypoint id> <name>",
    "parts/part_locs.txt": "<image id> <keypoint id> <x> <y> <1 if visible, 0 if not>",
}
_REQUIRED = ("images.txt", "classes.txt", "image_class_labels.txt", "bounding_boxes.txt")
_OFFICIAL_KEYPOINTS = sorted({name for part in CUB_GROUPING.values() for name in part})

Table = dict[int, tuple[int, str]]
"""The line number and the rest of the line, by id."""


def is_cub(folder: Path) -> bool:
    return sum((folder / name).is_file() for name in _REQUIRED) >= 2


def read_cub(folder: Path, options: PartOptions, reading: Reading) -> None:
    for name in _FORMS:
        path = folder / name
        if path.stat().st_size == 0 if path.is_file() else name in _REQUIRED:
            reading.problem("file", str(path), "missing or empty. Extract the archive again.")
    reading.raise_problems()
    files = _Files(folder, reading)
    images, classes, labels, objects = (files.table(name) for name in _REQUIRED)
    splits = files.table("train_test_split.txt")
    names, points = _keypoints(files)
    part_boxes = choose_rule(names, options, reading).for_points(names)
    locate = Locator([folder / "images"])

    for image, (line, name) in images.items():
        where = f"{folder / 'images.txt'}, line {line}"
        label = files.numbers("image_class_labels.txt", labels, image, where)
        box = files.numbers("bounding_boxes.txt", objects, image, where)
        flag = files.numbers("train_test_split.txt", splits, image, where) if splits else None
        if flag and flag[0] not in (0, 1):
            files.malformed("train_test_split.txt", splits[image][0])
        if label and label[0] not in classes:
            at = f"{folder / 'image_class_labels.txt'}, line {labels[image][0]}"
            reading.reject("class", at, f"classes.txt has no class {label[0]:g}.")
        elif label:
            x, y, width, height = box or [UNREADABLE] * 4
            parts = part_boxes(points.get(image) or [None] * len(names))
            reading.annotations.append(
                Annotation(
                    where,
                    locate(name),
                    classes[int(label[0])][1],
                    ((x, y, x + width, y + height), *parts),
                    ("test" if flag == [0] else "train") if splits else None,
                )
            )
    locate.report(reading)
    if unlisted := len(labels.keys() - images.keys()):
        reading.notes.append(f"Left out {counted(unlisted, 'labelled id')} not in images.txt.")
    if names and (bare := len(images.keys() - points.keys())):
        reading.notes.append(f"parts/part_locs.txt has no rows for {counted(bare, 'photo')}.")


class _Files:
    def __init__(self, folder: Path, reading: Reading) -> None:
        self.folder, self.reading = folder, reading

    def malformed(self, name: str, line: int, fault: str = "") -> None:
        where = f"{self.folder / name}, line {line}"
        self.reading.reject(name, where, fault or f"expected {_FORMS[name]}.")

    def rows(self, name: str) -> Iterator[tuple[int, int, str]]:
        """Line number, id and the rest, of a file that may be absent."""
        path = self.folder / name
        text = read_text(path) if path.is_file() else ""
        for line, content in enumerate(io.StringIO(text, newline=None), 1):
            fields = content.split(maxsplit=1)
            if len(fields) == 2 and fields[0].isdecimal() and len(fields[0]) < 19:
                yield line, int(fields[0]), fields[1].strip()
            elif fields and not fields[0].startswith("#"):
                self.malformed(name, line)

    def table(self, name: str) -> Table:
        table: Table = {}
        for line, key, rest in self.rows(name):
            earlier, stated = table.setdefault(key, (line, rest))
            if stated != rest:
                self.malformed(name, line, f"id {key} is on line {earlier} too. Keep one.")
        return table

    def parse(self, name: str, line: int, text: str) -> list[float] | None:
        try:
            values = [float(field) for field in text.split()]
        except ValueError:
            values = []
        if len(values) == _FORMS[name].count("<") - 1 and math.isfinite(sum(values)):
            return values
        self.malformed(name, line)
        return None

    def numbers(self, name: str, table: Table, image: int, where: str) -> list[float] | None:
        if image in table:
            return self.parse(name, *table[image])
        self.reading.reject(f"not in {name}", where, f"{name} has no row for image {image}.")
        return None


def _keypoints(files: _Files) -> tuple[list[str], dict[int, list[Point | None]]]:
    """The keypoints' names, and each image's points in that order."""
    name = "parts/part_locs.txt"
    if not (files.folder / name).is_file():
        files.reading.notes.append(f"There is no {name}, so there are no parts.")
        return [], {}
    stated = {key: text for key, (_, text) in sorted(files.table("parts/parts.txt").items())}
    names = stated or dict(enumerate(_OFFICIAL_KEYPOINTS, 1))
    position: dict[float, int] = {key: index for index, key in enumerate(names)}
    points: dict[int, list[Point | None]] = {}
    for line, image, rest in files.rows(name):
        if values := files.parse(name, line, rest):
            keypoint, x, y, visible = values
            if keypoint not in position:
                files.malformed(name, line, f"parts.txt has no keypoint {keypoint:g}.")
            else:
                row = points.setdefault(image, [None] * len(names))
                row[position[keypoint]] = (x, y) if visible else None
    return list(names.values()), points
