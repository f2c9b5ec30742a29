"""Which region of a photo goes to the device: all of it, a tile, or a zoom on a small animal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float

from prcnn_jax.core import boxes
from prcnn_jax.core.images import Source, View, read_view, resized_size
from prcnn_jax.core.records import Box, Photo
from prcnn_jax.model.types import Canvas

_LARGE = 1.5
"""A region this many times `working_size` has detail that would be lost at that size."""
_SMALL_ANIMAL = 0.35
_SURROUNDINGS = 1.7
_TILE = 0.6
_MIN_SIDE = 32
_SAME_REGION = 0.5

type Propose = Callable[[np.ndarray], np.ndarray | None]
type Animal = Float[np.ndarray, "4"]
"""An object's box in the photo's pixels."""


@dataclass(frozen=True, eq=False)
class Region:
    source: Source
    photo_frame: Box
    box: Box
    """The region, in the photo's pixels."""
    working_size: int
    digest: str = ""
    """Of the photo's file, where results are cached."""

    @classmethod
    def whole(cls, photo: Photo, working_size: int) -> Self:
        return cls(photo.path, photo.frame, photo.frame, working_size, photo.digest)

    @classmethod
    def open(cls, source: Source, working_size: int) -> tuple[Self, View]:
        """All of a photo whose size is not yet known, and its pixels."""
        view = read_view(source, lambda frame: working_size * _detail(frame, working_size))
        return cls(source, view.region, view.region, working_size), view

    @property
    def key(self) -> tuple[str, Box, int]:
        return self.digest, self.box, self.working_size

    @property
    def detail(self) -> int:
        return _detail(self.box, self.working_size)

    @property
    def side(self) -> int:
        """The longer side that it is read at."""
        return self.working_size * self.detail

    @property
    def frame(self) -> Box:
        """The region in canvas pixels."""
        width, height = resized_size(self.box, self.side)
        return 0, 0, width / self.detail, height / self.detail

    @property
    def in_large_photo(self) -> bool:
        return _detail(self.photo_frame, self.working_size) > 1

    def read(self) -> View:
        return read_view(self.source, self.side, self.box)

    def canvas(self, view: View, propose: Propose | None) -> Canvas:
        frame, detail = np.array(self.frame, np.float32), np.float32(self.detail)
        return Canvas(view.on_canvas(self.side), frame, detail, propose and propose(view.pixels))

    def around(self, animal: Animal) -> Self:
        """The whole photo, or a square round the animal when it is small in a large photo."""
        size, extent = np.array(self.photo_frame[2:]), float(boxes.sides(animal).max())
        if not self.in_large_photo or not 0 < extent < _SMALL_ANIMAL * size.max():
            return replace(self, box=self.photo_frame)
        side = np.minimum(max(_SURROUNDINGS * extent, _MIN_SIDE), size)
        return self._at(np.clip(boxes.centres(animal) - side / 2, 0, size - side), side)

    def tiles(self, guess: Animal, seen: bool) -> list[Self]:
        """If no animal was seen: the photo's four overlapping corners, and the best guess."""
        if seen:
            return []
        size = np.array(self.photo_frame[2:])
        corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * size * (1 - _TILE)
        return [*(self._at(corner, size * _TILE) for corner in corners), self.around(guess)]

    def zoom(self, animal: Animal, seen: bool) -> list[Self]:
        """If an animal was seen: the region round it, unless that has been searched already."""
        wanted = self.around(animal)
        same = boxes.iou(np.array(wanted.box), np.array(self.box)) >= _SAME_REGION
        return [wanted] if seen and not same and wanted.box != self.photo_frame else []

    def _at(self, corner: np.ndarray, size: np.ndarray) -> Self:
        x0, y0, x1, y1 = np.floor(np.concatenate([corner, corner + np.maximum(size, 1)])).tolist()
        return replace(self, box=(x0, y0, x1, y1))


def to_canvas(regions: Sequence[Region], in_photo: np.ndarray) -> np.ndarray:
    """Boxes [regions, ..., 4] from their photos' pixels to their canvases'."""
    return boxes.reframe(in_photo, *_frames(regions, in_photo.ndim))


def to_photo(regions: Sequence[Region], on_canvas: np.ndarray) -> np.ndarray:
    """The way back, clipped to the regions."""
    within, frames = _frames(regions, on_canvas.ndim)
    moved = boxes.intersect(boxes.reframe(on_canvas, frames, within), within)
    return moved * boxes.present(moved)[..., None]


def _frames(regions: Sequence[Region], ndim: int) -> np.ndarray:
    both = np.array([(region.box, region.frame) for region in regions], np.float32)
    return both.swapaxes(0, 1).reshape(2, len(regions), *[1] * (ndim - 2), 4)


def _detail(box: Box, working_size: int) -> int:
    return 2 if max(box[2] - box[0], box[3] - box[1]) > _LARGE * working_size else 1
