"""Marks on what this program writes, so that it is never taken for the user's photos."""

import os
from pathlib import Path

RUN_MARKER = ".prcnn-run"
OVERLAY_SUFFIX = ".boxes.jpg"
OVERLAY_MARK = b"prcnn_jax overlay"


def is_overlay(path: Path) -> bool:
    """By its name, and the comment in its header."""
    if not (path.name.endswith(OVERLAY_SUFFIX) and path.is_file()):
        return False
    with path.open("rb") as file:
        return OVERLAY_MARK in file.read(128)


def is_run(folder: Path) -> bool:
    return os.path.exists(folder / RUN_MARKER)
