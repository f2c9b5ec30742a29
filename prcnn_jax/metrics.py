"""The arithmetic of an evaluation. Shares are fractions, and every result is strict JSON."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, get_args

import numpy as np
from jaxtyping import Bool, Float, Int

from prcnn_jax.core import boxes
from prcnn_jax.core.records import Status

PCP_OVERLAP = 0.5
RECALL_OVERLAPS = (0.5, 0.6, 0.7)
CURVE_OVERLAPS = tuple(step / 20 for step in range(6, 20))
CALIBRATION_BINS = 15
MOST_CONFUSED = 10

_Z = NormalDist().inv_cdf(0.975)

Rate = dict[str, Any]
"""`value`, the `low` and `high` ends of its 95% interval, and the `count` of trials."""


@dataclass(frozen=True)
class Outcome:
    """What a model answered on test examples, beside the truth. A missing box is all zeros."""

    classes: tuple[str, ...]
    slots: tuple[str, ...]
    labels: Int[np.ndarray, " n"]
    true_boxes: Float[np.ndarray, "n slots 4"]
    probabilities: dict[str, Float[np.ndarray, "n classes"]]
    """By condition. `box_unknown` is the model's answer and `whole_photo` its baseline."""
    found: dict[str, Float[np.ndarray, "n slots 4"]]
    """By condition."""
    status: Sequence[Status]
    best_overlap: Float[np.ndarray, "n slots"] | None = None
    """Each true box's best IoU among the proposals."""


def rate(hits: Bool[np.ndarray, " n"]) -> Rate:
    """The share of hits with Wilson's interval, which holds for few trials and near 0 or 1."""
    count = len(hits)
    if count == 0:
        return {"value": None, "low": None, "high": None, "count": 0}
    value, spread = int(np.count_nonzero(hits)) / count, _Z**2 / count
    centre = (value + spread / 2) / (1 + spread)
    half = math.sqrt(spread * value * (1 - value) + spread**2 / 4) / (1 + spread)
    low = 0.0 if value == 0 else centre - half
    high = 1.0 if value == 1 else centre + half
    return {"value": value, "low": low, "high": high, "count": count}


def paired_gain(hits: Bool[np.ndarray, " n"], baseline_hits: Bool[np.ndarray, " n"]) -> Rate:
    """The difference of two rates on the same trials, with Bonett and Price's interval.

    Only the trials on which they differ count: those `gained` and those `lost`.
    """
    count = len(hits)
    gained, lost = int(np.sum(hits > baseline_hits)), int(np.sum(hits < baseline_hits))
    if count == 0:
        return rate(hits) | {"gained": 0, "lost": 0}
    centre, differing = (gained - lost) / (count + 2), (gained + lost + 2) / (count + 2)
    half = _Z * math.sqrt((differing - centre**2) / (count + 2))
    return {
        "value": (gained - lost) / count,
        "low": max(centre - half, -1.0),
        "high": min(centre + half, 1.0),
        "count": count,
        "gained": gained,
        "lost": lost,
    }


def pcp(
    found: Float[np.ndarray, "n slots 4"],
    true: Float[np.ndarray, "n slots 4"],
    slots: Sequence[str],
) -> dict[str, Rate]:
    """Of the examples that have a part, the share whose found box has an IoU of 0.5 or more."""
    return _slot_rates(boxes.iou(found, true) >= PCP_OVERLAP, true, slots)


def calibration_bins(
    probabilities: Float[np.ndarray, "n classes"], labels: Int[np.ndarray, " n"]
) -> list[dict[str, Any]]:
    """Answers grouped by their probability: its mean, and how often they were right."""
    confidence, hits = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.digitize(confidence, np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS, right=True)
    return [
        {"probability": float(confidence[bins == index].mean())} | rate(hits[bins == index])
        for index in np.unique(bins)
    ]


def calibration_error(
    probabilities: Float[np.ndarray, "n classes"], labels: Int[np.ndarray, " n"]
) -> float:
    """The expected gap between an answer's probability and how often such answers are right."""
    return math.fsum(
        abs(group["probability"] - group["value"]) * group["count"] / len(labels)
        for group in calibration_bins(probabilities, labels)
    )


def summarise(outcome: Outcome) -> dict[str, Any]:
    """Every figure of an evaluation; none when there are no examples."""
    labels = outcome.labels
    if len(labels) == 0:
        return {}
    hits = {name: p.argmax(axis=1) == labels for name, p in outcome.probabilities.items()}
    answer, statuses = outcome.probabilities["box_unknown"], Counter(outcome.status)
    return {
        "accuracy": {name: rate(right) for name, right in hits.items()},
        "parts_gain": paired_gain(hits["box_unknown"], hits["whole_photo"]),
        "calibration_error": calibration_error(answer, labels),
        "calibration": calibration_bins(answer, labels),
        **_localisation(outcome),
        "status": {status: statuses[status] for status in get_args(Status)},
        "accuracy_when_ok": rate(hits["box_unknown"][np.array(outcome.status) == "ok"]),
        "per_class": {
            name: rate(hits["box_unknown"][labels == label])
            for label, name in enumerate(outcome.classes)
        },
        "confused_pairs": _confused_pairs(labels, answer.argmax(axis=1), outcome.classes),
    }


def _slot_rates(
    hits: Bool[np.ndarray, "n slots"], true: Float[np.ndarray, "n slots 4"], slots: Sequence[str]
) -> dict[str, Rate]:
    annotated = boxes.present(true)
    return {slot: rate(hits[annotated[:, index], index]) for index, slot in enumerate(slots)}


def _localisation(outcome: Outcome) -> dict[str, Any]:
    true, slots, best = outcome.true_boxes, outcome.slots, outcome.best_overlap
    figures: dict[str, Any] = {"pcp": {}, "recall": {}, "recall_curves": {}}
    if not boxes.present(true).any():
        return figures
    figures["pcp"] = {name: pcp(found, true, slots) for name, found in outcome.found.items()}
    if best is not None:
        at = {overlap: _slot_rates(best >= overlap, true, slots) for overlap in CURVE_OVERLAPS}
        for slot in slots:
            figures["recall"][slot] = {str(o): at[o][slot] for o in RECALL_OVERLAPS}
            figures["recall_curves"][slot] = {
                "overlap": list(CURVE_OVERLAPS),
                "recall": [rates[slot]["value"] for rates in at.values()],
            }
    return figures


def _confused_pairs(
    labels: Int[np.ndarray, " n"], answers: Int[np.ndarray, " n"], classes: Sequence[str]
) -> list[dict[str, Any]]:
    wrong = labels != answers
    mistakes = Counter(zip(labels[wrong].tolist(), answers[wrong].tolist(), strict=True))
    ranked = sorted(mistakes, key=lambda pair: (-mistakes[pair], pair))
    return [
        {
            "true": classes[true],
            "predicted": classes[answer],
            "count": mistakes[true, answer],
            "of": int(np.sum(labels == true)),
        }
        for true, answer in ranked[:MOST_CONFUSED]
    ]
