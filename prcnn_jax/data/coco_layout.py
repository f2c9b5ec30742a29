"""Where labelling tools and public data sets keep their COCO files and photos."""

from collections import defaultdict
from pathlib import Path

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.phrases import listed
from prcnn_jax.data.folders import entries
from prcnn_jax.data.reading import read_bytes, words
from prcnn_jax.data.split import split_named, split_within

_PHOTO_FOLDERS = ("images", "image", "imgs", "data", "photos", "jpegimages")


def find_coco_files(folder: Path) -> dict[Path, str | None]:
    """The COCO files of a folder, each with its split. One file alone stands for no split."""
    splits = [child for child in _folders(folder) if split_named(child.name)]
    places = [folder, *splits]
    places += [child for place in places for child in _folders(place) if _holds_annotations(child)]
    by_split: dict[str | None, list[Path]] = defaultdict(list)
    for path in (path for place in places for path in entries(place) if _is_coco(path)):
        top = path.relative_to(folder).parts[0]
        by_split[split_named(top) or split_within(path.stem)].append(path)

    files = {}
    for split, paths in by_split.items():
        # COCO itself ships instances and captions beside its keypoints.
        paths = [path for path in paths if "keypoints" in words(path.stem)] or paths
        if len(paths) > 1 or (split is None and len(by_split) > 1):
            raise InputError(
                f"{folder}: cannot tell what to do with {listed([str(path) for path in paths])}. "
                "Pass one file, or keep one for each split, with train, val or test in its name."
            )
        files[paths[0]] = split if len(by_split) > 1 else None
    return files


def photo_roots(path: Path) -> list[Path]:
    """The folders that a file's `file_name`s may be relative to, its own split's first."""
    home = path.absolute().parent
    bases = [home.parent, home] if _holds_annotations(home) else [home]
    general = bases + [c for b in bases for c in _folders(b) if c.name.lower() in _PHOTO_FOLDERS]
    stem, split = words(path.stem), split_within(path.stem)
    subsets = [child for place in general for child in _folders(place)]
    named = [c for c in subsets if (own := words(c.name)) and stem[-len(own) :] == own]
    alike = [c for c in subsets if split and split_named(c.name) == split]
    special = [child for child in named + alike if not _holds_annotations(child)]
    special += [c for place in special for c in _folders(place) if c.name.lower() in _PHOTO_FOLDERS]
    return list(dict.fromkeys(special + general))


def _folders(folder: Path) -> list[Path]:
    return [child for child in entries(folder) if child.is_dir()]


def _holds_annotations(folder: Path) -> bool:
    return folder.name.lower() in ("annotations", "annotation", "anno", "ann", "labels")


def _is_coco(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    content = read_bytes(path)
    return b'"images"' in content and (b'"annotations"' in content or b'"categories"' in content)
