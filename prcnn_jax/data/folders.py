"""Photos in folders: class folders to learn from, and any folders to predict."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from prcnn_jax.core import images
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.own_files import is_overlay, is_run
from prcnn_jax.core.phrases import counted, listed
from prcnn_jax.data.reading import Annotation, Reading
from prcnn_jax.data.split import split_named

_LITTER = frozenset(
    {
        "__macosx",
        "lost+found",
        "@eadir",
        "$recycle.bin",
        "system volume information",
        "thumbs.db",
        "desktop.ini",
    }
)
_RUN_PICTURES = frozenset({"cache", "experiments", "boxes-found.png"})


def find_photos(paths: Sequence[Path]) -> list[Path]:
    """Files as given and the photos under folders, in input order.

    Files that cannot be read (missing, HEIC, camera raw) are kept, to fail with a reason.
    """
    found: list[Path] = []
    for path in paths:
        found += filter(_is_photo, _walk(path)) if os.path.isdir(path) else [path]
    return found


def entries(folder: Path) -> list[Path]:
    """What a folder holds, by name, without hidden files, litter and this program's output."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    # The user's photos may share a run's folder, so only the run's own pictures are passed over.
    ignored = _LITTER | _RUN_PICTURES if is_run(folder) else _LITTER
    paths = (folder / name for name in names if name[0] != "." and name.lower() not in ignored)
    return [path for path in paths if not is_overlay(path)]


def read_folders(folder: Path, reading: Reading) -> None:
    folder = folder.resolve()
    splits = {child: child.name for child in entries(folder) if _is_split(child)}
    left_out: dict[str, list[Path]] = {"loose": [], "empty": [], "other": [], "raw": []}
    for place, split in {folder: None, **splits}.items():
        for child in entries(place):
            if child in splits:
                continue
            if not child.is_dir():
                left_out["loose"] += filter(_is_photo, [child])
            elif not (photos := _class_photos(child, left_out)):
                left_out["empty"].append(child)
            elif splits and split is None:
                fault = f"beside {listed(list(splits.values()))}. Move it into one, or away."
                reading.problem("folder", str(child), f"a folder of photos {fault}")
            else:
                reading.annotations += (
                    Annotation("", p, child.name, (None,), split) for p in photos
                )
    for kind, noun, reason in (
        ("loose", "photo", "in no class's folder"),
        ("empty", "folder", "with no photos"),
        ("other", "file", "not named as a photo"),
        ("raw", "raw or HEIC file", "with a readable twin"),
    ):
        if names := [str(path.relative_to(folder)) for path in left_out[kind]]:
            reading.notes.append(f"Left out {counted(len(names), noun)} {reason}: {listed(names)}.")


def _class_photos(folder: Path, left_out: dict[str, list[Path]]) -> list[Path]:
    files = list(_walk(folder))
    readable = {path.with_suffix("") for path in files if path.suffix.lower() in images.SUFFIXES}
    photos = []
    for path in files:
        if not _is_photo(path):
            left_out["other"].append(path)
        elif path.suffix.lower() not in images.SUFFIXES and path.with_suffix("") in readable:
            left_out["raw"].append(path)
        else:
            photos.append(path)
    return photos


def _is_split(path: Path) -> bool:
    return path.is_dir() and split_named(path.name) is not None


def _is_photo(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in images.SUFFIXES or suffix in images.UNREADABLE_SUFFIXES


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Links are followed, but not back into a folder that is being walked."""
    if (real := folder.resolve()) not in above:
        for child in entries(folder):
            yield from _walk(child, above | {real}) if child.is_dir() else [child]
