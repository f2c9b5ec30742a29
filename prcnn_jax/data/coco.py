"""COCO JSON, with or without keypoints."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.phrases import counted
from prcnn_jax.core.records import Box
from prcnn_jax.data.coco_layout import photo_roots
from prcnn_jax.data.locate import Locator
from prcnn_jax.data.parts import PartOptions, Point, choose_rule
from prcnn_jax.data.reading import UNREADABLE, Annotation, Reading, read_bytes

Entry = dict[str, Any]

_SECTIONS = ("images", "annotations", "categories")


def read_coco(files: dict[Path, str | None], options: PartOptions, reading: Reading) -> None:
    """`files` gives each file's split, or None where the file does not stand for one."""
    documents = {path: _load(path) for path in files}
    if not any(document["annotations"] for document in documents.values()):
        raise InputError(
            f"{reading.source}: the export holds no annotations. Label the photos, save or "
            "submit that work in the labelling tool, and export again."
        )
    for path, document in documents.items():
        _name_unlisted_categories(path, document, reading)
    keypoints = {path: _keypoint_names(document) for path, document in documents.items()}
    every_name = [name for file in keypoints.values() for names in file.values() for name in names]
    rule = choose_rule(list(dict.fromkeys(every_name)), options, reading)
    skipped: Counter[str] = Counter()
    for path, document in documents.items():
        rules = {key: (len(ns), rule.for_points(ns)) for key, ns in keypoints[path].items()}
        skipped += _read_file(path, files[path], document, rules, reading)
    for noun, count in (+skipped).items():
        reading.notes.append(f"Skipped {counted(count, noun)}.")


def _read_file(
    path: Path,
    split: str | None,
    document: Entry,
    rules: dict[str, tuple[int, Callable[[Sequence[Point | None]], list[Box | None]]]],
    reading: Reading,
) -> Counter[str]:
    images = _by_id(path, document, "images", "file_name", reading)
    categories = _by_id(path, document, "categories", "name", reading)
    locate = Locator(photo_roots(path))
    unlabelled, crowds = set(images), 0
    for position, entry in enumerate(document["annotations"], 1):
        where = f"{path}, annotation {entry.get('id', f'number {position}')}"
        image_id, category_id = _id(entry.get("image_id")), _id(entry.get("category_id"))
        unlabelled.discard(image_id)
        if str(entry.get("iscrowd")).lower() in ("1", "1.0", "true"):
            crowds += 1
        elif image_id not in images:
            reading.reject("image id", where, f"no image has the id {image_id}.")
        elif _text(entry.get("category_id")) is None:
            reading.reject("category id", where, "no category_id. Give the animal its class.")
        elif (image := images[image_id]) and (category := categories[category_id]):
            count, part_boxes = rules[category_id]
            size = _numbers([image.get("width"), image.get("height")])
            reading.annotations.append(
                Annotation(
                    where,
                    locate(str(image["file_name"])),
                    str(category["name"]),
                    (
                        _box(entry, where, reading),
                        *part_boxes(_points(entry, count, where, reading)),
                    ),
                    split or _text(image.get("split")),
                    _text(image.get("group")),
                    (size[0], size[1]) if size and all(size) else None,
                )
            )
    locate.report(reading)
    return Counter({"crowd annotation": crowds, "unlabelled photo": len(unlabelled)})


def _load(path: Path) -> Entry:
    content = read_bytes(path)
    try:
        document = json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Mend it there, or export it again."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}: not JSON in UTF-8. Export it again.") from None
    if not isinstance(document, dict) or "images" not in document:
        raise InputError(
            f"{path}: not COCO, which is an object with the lists {', '.join(_SECTIONS)}. "
            "Choose COCO as the format when exporting."
        )
    sections = {name: document.get(name) or [] for name in _SECTIONS}
    for name, entries in sections.items():
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise InputError(f"{path}: {name} is not a list of objects. Export it again as COCO.")
    return sections


def _by_id(
    path: Path, document: Entry, section: str, needed: str, reading: Reading
) -> dict[str, Entry | None]:
    """A section's entries. One that has been complained of is None."""
    found: dict[str, Entry | None] = {}
    for position, entry in enumerate(document[section], 1):
        where, key = f"{path}, {section} entry {position}", _id(entry.get("id"))
        if lacking := [name for name in ("id", needed) if _text(entry.get(name)) is None]:
            reading.reject(section, where, f"no {' or '.join(lacking)}.")
            found[key] = None
        elif (earlier := found.setdefault(key, entry)) and earlier[needed] != entry[needed]:
            reading.problem(section, where, f"the id {key} is also that of {earlier[needed]}.")
    return found


def _name_unlisted_categories(path: Path, document: Entry, reading: Reading) -> None:
    """Cut-down exports can lose categories that their annotations still use."""
    used = {_text(entry.get("category_id")) for entry in document["annotations"]}
    unlisted = used - {_id(category.get("id")) for category in document["categories"]}
    for key in sorted(key for key in unlisted if key):
        document["categories"].append({"id": key, "name": f"category {key}"})
        reading.notes.append(f'{path.name} lists no category {key}: its class is "category {key}".')


def _keypoint_names(document: Entry) -> dict[str, list[str]]:
    """By category. One that names none shares the file's only list, or has them numbered."""
    names = {
        _id(category.get("id")): [str(n) for n in stated] if isinstance(stated, list) else []
        for category in document["categories"]
        for stated in [category.get("keypoints")]
    }
    lists = {tuple(stated) for stated in names.values() if stated}
    for entry in document["annotations"]:
        key, values = _id(entry.get("category_id")), entry.get("keypoints")
        if names.get(key) == [] and isinstance(values, list) and values:
            count = len(_flat(values)) // 3
            shared = len(lists) == 1 and len(*lists) == count
            names[key] = list(*lists) if shared else [str(n + 1) for n in range(count)]
    return names


def _box(entry: Entry, where: str, reading: Reading) -> Box | None:
    if entry.get("bbox") in (None, []):
        return None
    values = _numbers(entry["bbox"])
    if len(values) != 4:
        reading.problem("bbox", where, "bbox is not four numbers: x, y, width and height.")
        values = [UNREADABLE] * 4
    x, y, width, height = values
    return (x, y, x + width, y + height)


def _points(entry: Entry, count: int, where: str, reading: Reading) -> list[Point | None]:
    """Every labelled point: exports disagree on whether flag 1 means hidden or visible."""
    if stated := entry.get("keypoints"):
        values = _numbers(stated)
        if values and len(values) == 3 * count:
            triples = zip(values[::3], values[1::3], values[2::3], strict=True)
            return [(x, y) if flag > 0 else None for x, y, flag in triples]
        fault = f"keypoints is not {3 * count} numbers: x, y and a flag for each of {count}."
        reading.problem("keypoints", where, fault)
    return [None] * count


def _flat(values: list[Any]) -> list[Any]:
    nested = values and all(isinstance(row, list) for row in values)
    return [value for row in values for value in row] if nested else values


def _numbers(values: Any) -> list[float]:
    """Empty unless all are finite numbers."""
    try:
        numbers = list(map(float, _flat(values))) if isinstance(values, list) else []
    except (TypeError, ValueError, OverflowError):
        return []
    return numbers if math.isfinite(sum(numbers)) else []


def _id(value: Any) -> str:
    """Tools write one id as 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _text(value: Any) -> str | None:
    return None if value is None else _id(value) or None
