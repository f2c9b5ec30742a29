"""Fitting the classifier: cross-validation chooses its settings, temperature and thresholds."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from prcnn_jax.classify import methods
from prcnn_jax.classify.linear import Classifier, signed_power
from prcnn_jax.classify.methods import Discriminant, Examples, Rows
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.settings.classifier import ClassifierSettings
from prcnn_jax.ops.calibration import Calibration, calibrate
from prcnn_jax.ops.folds import held_out_masks

# The first is taken when there is nothing to validate on.
SHRINKAGES = (1.0, 0.02, 0.1, 0.3, 4.0)
_FOLDS = 5
# Folds are drawn again, or cut short, to hold out about this many examples.
_ENOUGH = 1000
_MOST_ROUNDS = 5

Fit = Callable[[Examples, Rows, Sequence[float]], list[Discriminant]]


class _Trials(NamedTuple):
    """Held-out examples, each as scored by the fits that did not see it."""

    held: Int[np.ndarray, " m"]
    scores: Float[np.ndarray, "m candidates slots classes"]
    bias: Float[np.ndarray, "m candidates classes"]
    similarity: Float[np.ndarray, "m slots"]


def fit_classifier(
    features: Float[np.ndarray, "views n slots d"],
    present: Bool[np.ndarray, "n slots"],
    labels: Int[np.ndarray, " n"],
    groups: np.ndarray,
    classes: int,
    settings: ClassifierSettings,
    seed: int,
) -> tuple[Classifier, dict[str, Any]]:
    """The classifier, and what cross-validation chose. A group stays within one fold."""
    examples = _examples(features, present, labels, classes, settings)
    rows, rng = np.ones(len(labels), bool), np.random.default_rng(seed)
    discriminant, calibration, trials, choice = _tune(
        examples, rows, np.asarray(groups), settings, rng
    )
    shown = examples.present[trials.held]
    classifier = Classifier(
        power=np.array(_power(settings), np.float32),
        weights=np.ascontiguousarray(discriminant.weights * calibration.shares[:, None, None]),
        offsets=discriminant.offsets * calibration.shares[:, None],
        bias=discriminant.bias,
        inverse_temperature=calibration.inverse_temperature,
        prototypes=methods.prototypes(examples, rows),
        min_similarity=_min_similarity(trials.similarity, shown, settings.strange_share),
        min_probability=np.array(settings.least_probability, np.float32),
    )
    return classifier, choice


def cross_validate(
    features: Float[np.ndarray, "views n slots d"],
    present: Bool[np.ndarray, "n slots"],
    labels: Int[np.ndarray, " n"],
    groups: np.ndarray,
    classes: int,
    settings: ClassifierSettings,
    seed: int,
) -> Float[np.ndarray, "n classes"]:
    """Each example's probabilities from a classifier fitted and tuned without its group."""
    examples = _examples(features, present, labels, classes, settings)
    groups, rng = np.asarray(groups), np.random.default_rng(seed)
    probabilities = np.full((len(labels), classes), 1 / classes, np.float32)
    for held in _folds(examples.labels, groups, rng):
        discriminant, calibration, _, _ = _tune(examples, ~held, groups, settings, rng)
        probabilities[held] = calibration.probabilities(
            discriminant.scores(examples, held), discriminant.bias[None], examples.present[held]
        )
    return probabilities


def _power(settings: ClassifierSettings) -> float:
    return settings.power if settings.method == "svm" else 1.0


def _examples(
    features: np.ndarray,
    present: np.ndarray,
    labels: np.ndarray,
    classes: int,
    settings: ClassifierSettings,
) -> Examples:
    present = np.asarray(present, bool)
    values = np.empty(features.shape, features.dtype)
    for start in range(0, len(labels), 256):
        rows = slice(start, start + 256)
        chunk = np.where(present[rows, :, None], features[:, rows], 0).astype(np.float32)
        if not np.isfinite(chunk).all():
            raise InputError(
                "The crops' features hold NaN or infinite values. If a network was fine-tuned, "
                "lower finetune.learning_rate."
            )
        values[:, rows] = signed_power(chunk, _power(settings))
    return Examples(values, present, np.asarray(labels), classes)


def _tune(
    examples: Examples,
    rows: Rows,
    groups: np.ndarray,
    settings: ClassifierSettings,
    rng: np.random.Generator,
) -> tuple[Discriminant, Calibration, _Trials, dict[str, Any]]:
    """Fit on `rows`, with the candidate setting whose calibrated held-out loss is least."""
    lda = settings.method == "lda"
    fit = methods.fit_ldas if lda else methods.fit_svms
    candidates = SHRINKAGES if lda else (settings.c,)
    trials = _run_trials(examples, rows, groups, fit, candidates, _MOST_ROUNDS if lda else 1, rng)
    labels, present = examples.labels[trials.held], examples.present[trials.held]
    copies, distinct = _with_parts_dropped(present, rng), len(set(trials.held))
    calibrations = [
        calibrate(trials.scores[:, i], trials.bias[:, i], copies, labels, float(distinct), lda)
        for i in range(len(candidates))
    ]
    best = int(np.argmin([round(calibration.loss, 3) for calibration in calibrations]))
    calibration = calibrations[best]
    probabilities = calibration.probabilities(trials.scores[:, best], trials.bias[:, best], present)
    choice = {
        "method": settings.method,
        "shrinkage" if lda else "c": candidates[best],
        "slot_weights": [
            round(float(s / calibration.shares.mean()), 3) for s in calibration.shares
        ],
        "held_out": distinct,
        "accuracy": float((probabilities.argmax(axis=1) == labels).mean()) if distinct else None,
    }
    return fit(examples, rows, [candidates[best]])[0], calibration, trials, choice


def _run_trials(
    examples: Examples,
    rows: Rows,
    groups: np.ndarray,
    fit: Fit,
    candidates: Sequence[float],
    rounds: int,
    rng: np.random.Generator,
) -> _Trials:
    slots, each = examples.present.shape[1], (len(candidates), examples.classes)
    shapes = [(each[0], slots, each[1]), each, (slots,)]
    found = [_Trials(np.zeros(0, int), *(np.zeros((0, *shape), np.float32) for shape in shapes))]
    for kept, index in _splits(examples.labels, groups, rows, rounds, rng):
        discriminants = fit(examples, kept, candidates)
        scores = np.stack(
            [discriminant.scores(examples, index) for discriminant in discriminants], axis=1
        )
        bias = np.broadcast_to(
            [discriminant.bias for discriminant in discriminants], (len(index), *each)
        )
        found.append(_Trials(index, scores, bias, methods.similarity(examples, kept, index)))
        if sum(len(trials.held) for trials in found) >= _ENOUGH:
            break
    return _Trials(*map(np.concatenate, zip(*found, strict=True)))


def _splits(
    labels: np.ndarray, groups: np.ndarray, rows: Rows, rounds: int, rng: np.random.Generator
) -> Iterator[tuple[Rows, Int[np.ndarray, " m"]]]:
    """The rows to fit on, and the held-out ones whose class is still among them."""
    index = np.flatnonzero(rows)
    for _ in range(rounds):
        for held in _folds(labels[index], groups[index], rng):
            kept = np.isin(np.arange(len(rows)), index[~held])
            answerable = index[held & np.isin(labels[index], labels[kept])]
            if len(answerable) and len(set(labels[kept])) > 1:
                yield kept, answerable


def _folds(labels: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> list[Rows]:
    """No more folds than a typical class has examples, so that each takes one of every class."""
    typical = int(np.median(np.unique(labels, return_counts=True)[1]))
    return held_out_masks(labels, groups, min(_FOLDS, typical) if typical > 1 else _FOLDS, rng)


def _with_parts_dropped(
    present: Bool[np.ndarray, "m slots"], rng: np.random.Generator
) -> Bool[np.ndarray, "3 m slots"]:
    """The examples as they are, and with each part dropped at one in four, and at two in three."""
    kept = rng.random((3, *present.shape)) >= np.reshape([0, 1 / 4, 2 / 3], (3, 1, 1))
    kept[..., 0] = True
    return present & kept


def _min_similarity(
    similarity: Float[np.ndarray, "m slots"], present: Bool[np.ndarray, "m slots"], share: float
) -> Float[np.ndarray, " slots"]:
    """Each slot's usual similarity, less the shortfall that `share` of held-out photos exceed."""
    usual = (similarity * present).sum(axis=0) / np.maximum(present.sum(axis=0), 1)
    shortfall = ((usual - similarity) * present).sum(axis=1) / np.maximum(present.sum(axis=1), 1)
    allowed = np.quantile(shortfall, 1 - share) if len(shortfall) else 0.0
    return (usual - allowed).astype(np.float32)
