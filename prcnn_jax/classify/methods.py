"""The two ways to fit class scores on chosen examples: the paper's SVM, and LDA for each part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from prcnn_jax.classify.linear import unit
from prcnn_jax.ops.lda import class_means, fit_lda
from prcnn_jax.ops.svm import fit_svm

Rows = Bool[np.ndarray, " n"]

# The bias of a class without examples: finite, since a model's arrays are.
_NEVER = -1e4
_SPREAD_ROWS = 1000


class Examples(NamedTuple):
    values: Float[np.ndarray, "views n slots d"]
    """Features after their signed power; zeros for a missing part."""
    present: Bool[np.ndarray, "n slots"]
    labels: Int[np.ndarray, " n"]
    classes: int

    def of_slot(self, slot: int, rows: Rows) -> tuple[Float[np.ndarray, "m d"], np.ndarray]:
        """Every view of a slot where it is present, and the labels."""
        chosen = rows & self.present[:, slot]
        values = self.values[:, chosen, slot].astype(np.float32)
        return values.reshape(-1, values.shape[-1]), np.tile(self.labels[chosen], len(values))


class Discriminant(NamedTuple):
    weights: Float[np.ndarray, "slots d classes"]
    offsets: Float[np.ndarray, "slots classes"]
    bias: Float[np.ndarray, " classes"]

    def scores(self, examples: Examples, rows: np.ndarray) -> Float[np.ndarray, "m slots classes"]:
        """Each slot's scores for the plain view, without the bias."""
        scores = _per_slot(examples.values[0, rows], self.weights) + self.offsets
        return scores * examples.present[rows, :, None]


def fit_svms(examples: Examples, rows: Rows, costs: Sequence[float]) -> list[Discriminant]:
    """One class against all, on the joined features."""
    views, count, slots, width = examples.values.shape
    signs = np.where(examples.labels[:, None] == np.arange(examples.classes), 1, -1)
    # Zero targets leave rows out and keep the shapes, so a new fold compiles nothing.
    targets = np.tile(signs * rows[:, None], (views, 1)).astype(np.float32)
    joined = examples.values.reshape(views * count, -1)
    offsets = np.zeros((slots, examples.classes), np.float32)
    svms = (fit_svm(joined, targets, cost) for cost in costs)
    return [
        _standardised(
            Discriminant(np.reshape(w, (slots, width, -1)), offsets, np.asarray(b)), examples, rows
        )
        for w, b, _ in svms
    ]


def fit_ldas(examples: Examples, rows: Rows, shrinkages: Sequence[float]) -> list[Discriminant]:
    """A discriminant for each slot, so that one part's absence leaves the others' scores alone."""
    fits = [
        fit_lda(*examples.of_slot(slot, rows), examples.classes, shrinkages)
        for slot in range(examples.present.shape[1])
    ]
    weights, offsets = (np.stack(arrays, axis=1) for arrays in zip(*fits, strict=True))
    bias = np.zeros(examples.classes, np.float32)
    return [
        _standardised(Discriminant(w, o, bias), examples, rows)
        for w, o in zip(weights, offsets, strict=True)
    ]


def prototypes(examples: Examples, rows: Rows) -> Float[np.ndarray, "slots d classes"]:
    slots = range(examples.present.shape[1])
    means = [class_means(*examples.of_slot(slot, rows), examples.classes) for slot in slots]
    return np.ascontiguousarray(unit(np.stack(means)).swapaxes(1, 2))


def similarity(examples: Examples, rows: Rows, index: np.ndarray) -> Float[np.ndarray, "m slots"]:
    """The cosine of each slot of the examples `index` with the nearest prototype of `rows`."""
    directions = unit(examples.values[0, index].astype(np.float32))
    return _per_slot(directions, prototypes(examples, rows)).max(axis=-1)


def _standardised(discriminant: Discriminant, examples: Examples, rows: Rows) -> Discriminant:
    """Scores on a scale that lets a temperature carry from a fold to the whole set.

    Their spread is 1 at one example a class, and grows slowly as more make them surer.
    """
    seen = np.bincount(examples.labels[rows], minlength=examples.classes) > 0
    sample = np.flatnonzero(rows)[:: 1 + rows.sum() // _SPREAD_ROWS]
    totals = (discriminant.scores(examples, sample).sum(axis=1) + discriminant.bias)[:, seen]
    spread = np.sqrt(totals.var(axis=1).mean())
    factor = float((rows.sum() / seen.sum()) ** 0.25 / spread) if spread > 1e-6 else 1.0
    weights, offsets, bias = (array * factor for array in discriminant)
    return Discriminant(weights * seen, offsets, np.where(seen, bias, np.float32(_NEVER)))


def _per_slot(values: np.ndarray, matrices: np.ndarray) -> Float[np.ndarray, "m slots classes"]:
    return (values.astype(np.float32).swapaxes(0, 1) @ matrices).swapaxes(0, 1)
