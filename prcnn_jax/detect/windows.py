"""Part detectors: what they learn from, and how they score a window."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from prcnn_jax.core import boxes
from prcnn_jax.core.settings.finder import DetectorSettings
from prcnn_jax.ops.svm import LinearSVM, decision


class Detectors(NamedTuple):
    """One linear SVM a slot, on unscaled features."""

    weights: Any
    """[d, slots]"""
    bias: Any
    """[slots]"""
    thresholds: Any
    """[slots]: a chosen window whose margin is lower is reported missing."""


def margins(detectors: Detectors, features: Float[Array, "n d"]) -> Float[Array, "n slots"]:
    """w.f + b, for every window and slot in one product. The paper's score is its sigmoid."""
    solved = jnp.ones(len(detectors.bias), bool)
    return decision(LinearSVM(detectors.weights, detectors.bias, solved), features)


def overlaps(
    windows: Float[Array, "n 4"], objects: Float[Array, "m slots 4"]
) -> Float[Array, "n slots"]:
    """Each window's best IoU with that slot's box on any of the photo's animals."""
    return jax.vmap(boxes.pairwise_iou, (None, 1), 1)(windows, objects).max(axis=-1)


def targets(
    windows: Float[Array, "n 4"], objects: Float[Array, "m slots 4"], settings: DetectorSettings
) -> Float[Array, "n slots"]:
    """The positive weight, -1 for a negative, or 0 for a window that teaches nothing."""
    overlap = overlaps(windows, objects)
    avoided = overlap.max(axis=1, keepdims=True) if settings.negatives == "all" else overlap
    negative = (avoided <= settings.negative_overlap) & boxes.present(windows)[:, None]
    return jnp.where(
        overlap >= settings.positive_overlap, settings.positive_weight, -1.0 * negative
    )
