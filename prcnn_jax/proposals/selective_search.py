"""Selective search (Uijlings et al. 2013), from OpenCV."""

from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from prcnn_jax.core import boxes
from prcnn_jax.core.errors import InputError

_LEAST_SIDE = 8
_SIGMA = 0.8


def require() -> Any:
    """OpenCV's segmentation module, or an error that says how to get it back."""
    import cv2

    if not hasattr(getattr(cv2, "ximgproc", None), "segmentation"):
        raise InputError(
            "This OpenCV lacks selective search, usually because another OpenCV package overwrote "
            "it. Run: pip uninstall -y opencv-python opencv-python-headless && "
            "pip install --force-reinstall --no-deps opencv-contrib-python-headless"
        )
    return cv2.ximgproc.segmentation


def selective_search(
    pixels: UInt8[np.ndarray, "height width 3"], segment_size: int
) -> Float[np.ndarray, "n 4"]:
    """Every distinct window, largest first. It releases the GIL, so threads run it in parallel."""
    height, width, _ = pixels.shape
    found = [np.array([[0, 0, width, height]])]
    if min(height, width) >= _LEAST_SIDE:
        # A searcher that is used twice answers for its first photo.
        searcher = require().createSelectiveSearchSegmentation()
        searcher.setBaseImage(np.ascontiguousarray(pixels[..., ::-1]))
        searcher.switchToSelectiveSearchFast(segment_size, segment_size, _SIGMA)
        found.append(np.reshape(searcher.process(), (-1, 4)))
    corners = np.concatenate(found).astype(np.float32)
    corners[:, 2:] += corners[:, :2]
    # OpenCV's order is drawn from C's rand(); only the set is stable.
    distinct = np.unique(corners, axis=0)
    return distinct[np.argsort(-boxes.area(distinct), kind="stable")]


def keep_best(windows: Float[np.ndarray, "n 4"], limit: int) -> Float[np.ndarray, "limit 4"]:
    """Exactly `limit` rows, padded with missing boxes.

    Slivers go first. Past that, windows are thinned evenly over the ranks of size, with large
    ones favoured: cutting the small end off would lose the heads.
    """
    if len(windows) > limit:
        rank = np.arange(len(windows))
        draw = np.random.default_rng(0).random(len(windows))
        sliver = boxes.sides(windows).min(axis=-1) < _LEAST_SIDE
        windows = windows[np.sort(np.lexsort((draw * np.sqrt(rank), sliver))[:limit])]
    return np.pad(windows, ((0, limit - len(windows)), (0, 0)))
