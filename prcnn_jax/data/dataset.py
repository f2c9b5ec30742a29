"""Loading a data set of any form into checked records, in one canonical order."""

import math
import os
from collections import Counter, defaultdict
from pathlib import Path

from prcnn_jax.core import boxes
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.phrases import counted, listed
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import Dataset, Example
from prcnn_jax.data import check, table
from prcnn_jax.data.coco import read_coco
from prcnn_jax.data.coco_layout import find_coco_files
from prcnn_jax.data.cub import is_cub, read_cub
from prcnn_jax.data.folders import entries, read_folders
from prcnn_jax.data.parts import PartOptions
from prcnn_jax.data.reading import MAX_PARTS, Reading, tidy
from prcnn_jax.data.split import given_splits, make_split

_FORMS = (
    "DATA is a folder with a folder of photos for each class, a .csv of photos and boxes, "
    "a COCO .json or a folder of them, or a CUB-200-2011 folder."
)


def load_dataset(
    source: str | Path,
    parts: str | Path | None = None,
    *,
    seed: int = 0,
    part_padding: float | None = None,
    min_points: int | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Read and check a CUB folder, COCO JSON, a CSV or class folders.

    `parts` is a TOML file that groups keypoints into parts. A part needs `min_points` of them,
    and its box grows on each side by `part_padding` times the object's size. `seed` chooses
    the split where none is given. One InputError lists every problem found.
    """
    if part_padding is not None and not (math.isfinite(part_padding) and 0 <= part_padding <= 1):
        raise InputError(f"The part padding is a share of the object, 0 to 1, not {part_padding}.")
    if min_points is not None and min_points < 1:
        raise InputError(f"A part needs at least 1 point, not {min_points}.")
    options = PartOptions(Path(parts) if parts else None, part_padding, min_points)
    reading = _read(Path(os.path.expanduser(source)), options)
    if len(reading.parts) > MAX_PARTS:
        raise InputError(f"{source}: {len(reading.parts)} parts. Keep at most {MAX_PARTS}.")
    if not reading.annotations:
        reading.raise_problems()
        raise InputError(" ".join([f"{source}: no labelled photos.", *reading.notes, _FORMS]))
    return _assemble(reading, seed, progress or Progress(quiet=True))


def _read(source: Path, options: PartOptions) -> Reading:
    reading, suffix = Reading(source), source.suffix.lower()
    if not os.path.exists(source):
        raise InputError(f"{source}: no such file or folder. {_FORMS}")
    if source.is_dir():
        if cub := _cub_folder(source):
            read_cub(cub, options, reading)
        elif files := find_coco_files(source):
            read_coco(files, options, reading)
        else:
            _refuse_part_options(source, options)
            read_folders(source, reading)
            _mention_tables(reading)
    elif suffix == ".json":
        read_coco({source: None}, options, reading)
    elif suffix in table.SUFFIXES:
        _refuse_part_options(source, options)
        table.read_table(source, reading)
    elif suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f'{source}: a workbook. Save its sheet as "CSV UTF-8", and pass that.')
    elif suffix in (".zip", ".tgz", ".gz", ".tar"):
        raise InputError(f"{source}: an archive. Extract it, and pass the folder.")
    else:
        raise InputError(f"{source}: not a data set. {_FORMS}")
    return reading


def _cub_folder(source: Path) -> Path | None:
    if is_cub(source):
        return source
    found = [child for child in entries(source) if os.access(child, os.X_OK) and is_cub(child)]
    if len(found) > 1:
        raise InputError(f"{source}: holds {listed([f.name for f in found])}. Pass one of them.")
    return found[0] if found else None


def _refuse_part_options(source: Path, options: PartOptions) -> None:
    if options != PartOptions():
        raise InputError(
            f"{source} has no keypoints, so --parts, --part-padding and --min-points "
            "do not apply. Leave them out."
        )


def _mention_tables(reading: Reading) -> None:
    """A folder of `boxes.csv` and `images/` is not one class called images."""
    tables = [path for path in entries(reading.source) if path.suffix.lower() in table.SUFFIXES]
    if tables:
        advice = f"If {tables[0]} holds the labels, pass that file in place of its folder."
        if len({row.class_name for row in reading.annotations}) < 2:
            raise InputError(f"{reading.source}: no folder for each class. {advice}")
        reading.notes.append(f"The folders' names are the classes. {advice}")


def _assemble(reading: Reading, seed: int, progress: Progress) -> Dataset:
    names = check.check_classes(reading)
    sides = given_splits(reading)
    if sides and reading.complete:
        check.check_trained(reading, names, sides)
    photos = check.check_photos(reading, progress)
    found = check.check_boxes(reading, photos)
    reading.raise_problems()

    seen = [slot for slot in range(1, found.shape[1]) if found[:, slot].any()]
    parts = [reading.parts[slot - 1] for slot in seen]
    if unseen := [part for part in reading.parts if part not in parts]:
        reading.notes.append(f"Never visible, so left out of the parts: {', '.join(unseen)}.")
    classes = sorted(set(names.values()))
    labels = {name: label for label, name in enumerate(classes)}
    examples = [
        Example(
            photo,
            labels[names[row.class_name]],
            boxes.unstack(corners),
            sides[row.split] if sides else "train",
            row.group and tidy(row.group),
        )
        for row, photo, corners in zip(
            reading.annotations, photos, found[:, [0, *seen]], strict=True
        )
        if photo
    ]
    examples.sort(key=_canonical)
    if not sides:
        examples = make_split(examples, seed)
        held = sum(example.split == "test" for example in examples)
        reading.notes.append(
            f"No test split was given, so one was made with seed {seed}: "
            f"{held:,} of {counted(len(examples), 'animal')}."
        )
    notes = (*reading.notes, *_cautions(examples, classes))
    return Dataset(
        tuple(examples), tuple(classes), tuple(parts), reading.source, bool(sides), notes
    )


def _canonical(example: Example) -> tuple[object, ...]:
    """An order that depends on neither the rows' order nor where the folder lies."""
    photo, corners = example.photo, [box or () for box in example.boxes]
    rest = (example.split, example.group or "", str(photo.path))
    return (example.label, photo.path.name, photo.digest, corners, rest)


def _cautions(examples: list[Example], classes: list[str]) -> list[str]:
    """What is allowed, but bends the figures."""
    photos, groups, labels = defaultdict(set), defaultdict(set), defaultdict(set)
    for example in examples:
        photos[example.photo.digest].add(example.split)
        groups[example.group].add(example.split)
        labels[example.photo.digest, example.boxes[0]].add(example.label)
    file_names = {example.photo.digest: example.photo.path.name for example in examples}
    repeats = Counter((e.photo.digest, e.boxes[0], e.label) for e in examples)
    tested = {example.label for example in examples if example.split == "test"}
    cases = {
        ("photo", "in both splits, and so left out of the test"): [
            file_names[digest] for digest, sides in photos.items() if len(sides) > 1
        ],
        ("group", "in both splits, which makes the test figures too high"): [
            group for group, sides in groups.items() if group and len(sides) > 1
        ],
        ("animal", "under more than one class"): [
            file_names[digest] for (digest, _), found in labels.items() if len(found) > 1
        ],
        ("animal", "listed or copied more than once"): [
            file_names[digest] for (digest, *_), count in repeats.items() if count > 1
        ],
        ("class", "with no test photo"): [
            name for label, name in enumerate(classes) if label not in tested
        ],
    }
    return [
        f"{counted(len(names), noun)} {fact}: {listed(names)}."
        for (noun, fact), names in cases.items()
        if names
    ]
