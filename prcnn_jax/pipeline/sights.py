"""Which region of a photo is looked at, and how it gets onto a canvas."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.images import View, read_view
from prcnn_jax.core.records import Box, Photo
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.proposals.selective_search import keep_best, selective_search

_LARGE = 1.5
"""A photo this many times `working_size` has detail that a single look would lose."""
_SMALL_ANIMAL = 0.35
_SURROUNDINGS = 1.7
_TILE = 0.6
_LEAST_REGION = 32

Propose = Callable[[np.ndarray, int], np.ndarray]


class Sight(NamedTuple):
    photo: Photo
    region: Box

    @property
    def key(self) -> tuple[str, Box]:
        """What a stage depends on: the photo's content, not its name."""
        return self.photo.digest, self.region

    def view(self, config: Config) -> View:
        return read_view(self.photo.path, view_side(self.region, config), self.region)


def keys(sights: Sequence[Sight]) -> list[tuple[str, Box]]:
    return [sight.key for sight in sights]


def is_large(region: Box, config: Config) -> bool:
    return max(region[2] - region[0], region[3] - region[1]) > _LARGE * config.working_size


def view_side(region: Box, config: Config) -> int:
    return config.working_size * (2 if is_large(region, config) else 1)


def region_around(animal: Float[np.ndarray, "4"], frame: Box, config: Config) -> Box:
    """The whole photo, or a square round the animal when it is small in a large photo."""
    size, extent = np.array(frame[2:]), float(boxes.sides(animal).max())
    if not is_large(frame, config) or not 0 < extent < _SMALL_ANIMAL * size.max():
        return frame
    side = np.minimum(max(_SURROUNDINGS * extent, _LEAST_REGION), size)
    return _region(np.clip(boxes.centres(animal) - side / 2, 0, size - side), side)


def tiles(frame: Box) -> list[Box]:
    """Four overlapping corners of a photo."""
    size = np.array(frame[2:])
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * size * (1 - _TILE)
    return [_region(corner, size * _TILE) for corner in corners]


def _region(corner: np.ndarray, size: np.ndarray) -> Box:
    x0, y0, x1, y1 = np.floor(np.concatenate([corner, corner + np.maximum(size, 1)])).tolist()
    return x0, y0, x1, y1


def to_canvas(view: View, config: Config, propose: Propose | None = selective_search) -> Canvas:
    """`propose` is None where only crops are wanted."""
    side = max(view.pixels.shape[:2])
    detail = np.float32(side / config.working_size)
    windows = np.zeros((0, 4), np.float32)
    if propose and config.proposals.method == "selective_search":
        small = read_view(view.pixels, config.working_size)
        windows = keep_best(
            propose(small.pixels, config.proposals.segment_size), config.proposals.limit
        )
    return Canvas(view.on_canvas(side), view.frame / detail, detail, windows)


def widen(canvas: Canvas, side: int) -> Canvas:
    """Pad a canvas, to share a batch with a more detailed one."""
    more = side - len(canvas.pixels)
    if not more:
        return canvas
    return canvas._replace(pixels=np.pad(canvas.pixels, ((0, more), (0, more), (0, 0))))


def to_working(true: np.ndarray, region: Box, canvas: Canvas) -> np.ndarray:
    """Boxes from the original's pixels to a canvas's."""
    return boxes.reframe(true, np.array(region, np.float32), canvas.frame)


def to_original(found: np.ndarray, frame: np.ndarray, region: Box | np.ndarray) -> np.ndarray:
    """Boxes from the pixels of a canvas with this frame back to the original's."""
    within = np.array(region, np.float32)
    moved = boxes.intersect(boxes.reframe(found, frame, within), within)
    return moved * boxes.present(moved)[..., None]
