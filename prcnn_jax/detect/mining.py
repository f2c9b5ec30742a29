"""Hard-negative mining. Features are streamed: only the rows picked here are ever kept."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from prcnn_jax.core.settings.finder import DetectorSettings
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.ops.svm import fit_svm

_POSITIVES_A_SLOT = 8
_EASY_NEGATIVES = 16
_HARD_NEGATIVES_A_SLOT = 16
_MARGIN = -1.0
_PHOTO_SHIFT = 32


class Rows(NamedTuple):
    """Training rows for all detectors at once."""

    features: Any
    """[n, d], float16"""
    targets: Any
    """[n, slots], as `windows.targets` gives them"""
    priority: Any
    """[n]: when memory is short the highest are kept; -inf is padding."""
    identity: Any
    """[n]: the window's number in its photo, or after `keep_best` in the data set."""


def pick_first(
    overlap: Float[Array, "n slots"], targets: Float[Array, "n slots"]
) -> tuple[Int[Array, " k"], Float[Array, " k"]]:
    """Before there is a detector: the best positives, and negatives of all sizes."""
    positives = _best(jnp.where(targets > 0, overlap, -jnp.inf), _POSITIVES_A_SLOT)
    # The golden ratio spreads the picks evenly over the windows, which are in order of size.
    spread = jnp.arange(len(targets)) * 0.6180339887 % 1
    negative = (targets < 0).any(axis=1)
    negatives = _best(jnp.where(negative, spread, -jnp.inf)[:, None], _EASY_NEGATIVES)
    # A photo's first negatives outrank its loosest positives, so both survive a tight budget.
    ranks = jnp.linspace(1.0, 0.6, len(negatives[0]))
    priority = jnp.where(jnp.isfinite(negatives[1]), ranks, -jnp.inf)
    return jnp.concatenate([positives[0], negatives[0]]), jnp.concatenate([positives[1], priority])


def pick_hard(
    margins: Float[Array, "n slots"], targets: Float[Array, "n slots"]
) -> tuple[Int[Array, " k"], Float[Array, " k"]]:
    """The negatives that each detector scores highest, if they are inside its margin."""
    hard = (targets < 0) & (margins > _MARGIN)
    return _best(jnp.where(hard, margins, -jnp.inf), _HARD_NEGATIVES_A_SLOT)


def _best(scores: Float[Array, "n c"], count: int) -> tuple[Int[Array, " k"], Float[Array, " k"]]:
    best, index = jax.lax.top_k(scores.T, min(count, len(scores)))
    return index.ravel(), best.ravel()


def keep_best(photos: Iterable[Rows], memory_bytes: int) -> Rows:
    """The rows of highest priority that fit in `memory_bytes`, each window once."""
    kept = None
    for number, rows in enumerate(photos):
        rows = rows._replace(identity=rows.identity.astype(np.int64) + (number << _PHOTO_SHIFT))
        if kept is None:
            capacity = max(memory_bytes // rows.features[0].nbytes, len(rows.priority))
            capacity = min(capacity, 1 << 18)
            # Untouched pages of zeros cost nothing, so a small data set uses little of this.
            kept = Rows(*(np.zeros((capacity, *x.shape[1:]), x.dtype) for x in rows))
            kept.priority[:] = -np.inf
            filled = 0
        order = np.argsort(-rows.priority, kind="stable")
        new = order[np.sort(np.unique(rows.identity[order], return_index=True)[1])]
        new = new[np.isfinite(rows.priority[new])]
        if filled + len(new) <= capacity:
            places = np.arange(filled, filled + len(new))
        else:
            places = np.argpartition(kept.priority, len(new) - 1)[: len(new)]
            places = places[np.argsort(kept.priority[places], kind="stable")]
            better = rows.priority[new] > kept.priority[places]
            new, places = new[better], places[better]
        filled = min(filled + len(new), capacity)
        for column, values in zip(kept, rows, strict=True):
            column[places] = values[new]
    assert kept is not None
    used = np.isfinite(kept.priority)
    return Rows(*(x[:filled] if used[:filled].all() else x[used] for x in kept))


def fit_detectors(
    rounds: Sequence[Rows], settings: DetectorSettings, final: bool
) -> tuple[Detectors, bool]:
    """Train on the rows of all rounds so far. Also says whether the solver converged.

    Only `final` detectors get thresholds, which take a second fit.
    """
    sample = rounds[0].features[:: max(1, len(rounds[0].features) // 2000)].astype(np.float32)
    scale = settings.feature_norm / max(float(np.linalg.norm(sample, axis=1).mean()), 1e-12)
    features = np.concatenate([rows.features for rows in rounds])
    for block in np.array_split(features, 1 + len(features) // 1024):
        block[:] = block.astype(np.float32) * scale
    targets = np.concatenate([rows.targets for rows in rounds])
    identity = np.concatenate([rows.identity for rows in rounds])
    targets[np.setdiff1d(np.arange(len(targets)), np.unique(identity, return_index=True)[1])] = 0
    svm = fit_svm(features, targets, settings.c)
    thresholds = np.zeros(targets.shape[1], np.float32)
    if final:
        thresholds[:] = _thresholds(features, targets, identity >> _PHOTO_SHIFT, settings)
    weights = np.asarray(svm.weights) * np.float32(scale)
    return Detectors(weights, np.asarray(svm.bias), thresholds), bool(np.all(svm.converged))


def _thresholds(
    features: np.ndarray, targets: np.ndarray, photos: np.ndarray, settings: DetectorSettings
) -> list[float]:
    """The margin that the best true window passes in `recall` of the photos, and at most 0.

    Training rows score higher than new ones, so it is measured on every fourth photo, held out.
    """
    held = photos % 4 == 3
    weights, bias, _ = map(np.asarray, fit_svm(features, targets * ~held[:, None], settings.c))

    def threshold(slot: int) -> float:
        rows = np.flatnonzero(held & (targets[:, slot] > 0))
        if not len(rows):
            return _MARGIN if (targets[:, slot] > 0).any() else np.inf
        margins = features[rows].astype(np.float32) @ weights[:, slot] + bias[slot]
        best = [margins[photos[rows] == photo].max() for photo in np.unique(photos[rows])]
        return min(float(np.quantile(best, 1 - settings.recall, method="lower")), 0.0)

    return [threshold(slot) for slot in range(targets.shape[1])]
