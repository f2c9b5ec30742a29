"""Box geometry. A box is (x0, y0, x1, y1) in the last axis, far edge excluded.

Each function takes NumPy or JAX arrays and answers in kind, so host code compiles nothing.
In an array a missing box is all zeros: it has no area and overlaps nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from prcnn_jax.core.records import Box

type Boxes = Any
"""A NumPy or JAX array."""


def _namespace(*arrays: Any) -> Any:
    return next((a.__array_namespace__() for a in arrays if not isinstance(a, np.ndarray)), np)


def stack(boxes: Sequence[Box | None]) -> Float[np.ndarray, "n 4"]:
    return np.array([box or (0, 0, 0, 0) for box in boxes], np.float32).reshape(-1, 4)


def unstack(boxes: Float[np.ndarray, "n 4"]) -> tuple[Box | None, ...]:
    return tuple(
        (x0, y0, x1, y1) if x1 > x0 and y1 > y0 else None for x0, y0, x1, y1 in boxes.tolist()
    )


def sides(boxes: Boxes) -> Boxes:
    """Width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Boxes) -> Boxes:
    return (boxes[..., 2:] + boxes[..., :2]) / 2


def from_centres(centre: Boxes, size: Boxes) -> Boxes:
    return _namespace(centre, size).concatenate([centre - size / 2, centre + size / 2], axis=-1)


def area(boxes: Boxes) -> Boxes:
    return _namespace(boxes).maximum(sides(boxes), 0).prod(axis=-1)


def present(boxes: Boxes) -> Boxes:
    return area(boxes) > 0


def grow(boxes: Boxes, factor: Any) -> Boxes:
    """Scale about the centre."""
    return from_centres(centres(boxes), sides(boxes) * factor)


def intersect(a: Boxes, b: Boxes) -> Boxes:
    xp = _namespace(a, b)
    near, far = xp.maximum(a[..., :2], b[..., :2]), xp.minimum(a[..., 2:], b[..., 2:])
    return xp.concatenate([near, xp.maximum(far, near)], axis=-1)


def iou(a: Boxes, b: Boxes) -> Boxes:
    """Intersection over union, broadcast."""
    shared = area(intersect(a, b))
    return shared / _namespace(a, b).maximum(area(a) + area(b) - shared, 1e-9)


def pairwise_iou(a: Boxes, b: Boxes) -> Boxes:
    """[..., n, 4] and [..., m, 4] give [..., n, m]."""
    return iou(a[..., :, None, :], b[..., None, :, :])


def reframe(boxes: Boxes, source: Boxes, target: Boxes) -> Boxes:
    """Move boxes by the map that takes the box `source` to `target`. Missing ones stay missing."""
    scale = sides(target) / sides(source)
    moved = from_centres(
        (centres(boxes) - source[..., :2]) * scale + target[..., :2], sides(boxes) * scale
    )
    return moved * present(boxes)[..., None]
