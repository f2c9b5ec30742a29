"""How figures and names read to people. The terminal and the pages say the same things."""

import re
from dataclasses import dataclass
from typing import Any

from prcnn_jax.core.phrases import counted
from prcnn_jax.core.records import Prediction

Rate = dict[str, Any]

CONDITIONS = {
    "box_unknown": "Box unknown (the model's answer)",
    "box_given": "Box given (only parts are searched)",
    "oracle": "Oracle (all true boxes given)",
    "object_box_unknown": "Object alone, box unknown",
    "object_box_given": "Object alone, box given",
    "whole_photo": "Whole photo (same network)",
}
STATUSES = {"ok": "ok", "unsure": "unsure", "no_animal": "no animal", "error": "error"}

_FINDER_NOTES = {
    "trained": [],
    "reused": ["The part finder comes from another model; only the species were learned here."],
    "none": [
        "No part finder: the whole photo is classified. To use parts, give boxes or "
        "--parts-from (--parts-from birds for birds)."
    ],
}
_CROSS_VALIDATED = {
    "found": "Cross-validated, found boxes",
    "true": "Cross-validated, true boxes",
    "none": "Cross-validated, whole photo",
}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Table:
    """Rows of a name and then figures, as text."""

    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def printable(text: str) -> str:
    """Spell out control characters, and the undecodable bytes of a file name."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def interval(rate: Rate) -> str:
    return "-" if rate["value"] is None else f"{100 * rate['low']:.1f} to {100 * rate['high']:.1f}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def caption(prediction: Prediction) -> str:
    """An answer in one line, to stand under its picture."""
    if prediction.status not in ("ok", "unsure"):
        return STATUSES[prediction.status]
    best, doubt = prediction.classes[0], " (unsure)" if prediction.status == "unsure" else ""
    return f"{best.name} {percent(best.probability)}{doubt}"


def describe_data(results: dict[str, Any]) -> str:
    data = results["data"]
    parts = f"; parts: {', '.join(data['parts'])}" if data["parts"] else ""
    return (
        f"{counted(data['classes'], 'class')}, "
        f"{counted(data['train_photos'], 'training photo')}, "
        f"{counted(data['test_photos'], 'test photo')}{parts}"
    )


def caveats(results: dict[str, Any]) -> list[str]:
    """What a reader must know before trusting the figures."""
    notes = list(_FINDER_NOTES[results["finder"]])
    if folds := results.get("cross_validated"):
        notes.append(
            "Photos are few, so go by the cross-validated figure: each photo is named by a "
            "classifier that did not learn from it."
        )
        if folds["boxes"] == "true":
            notes.append("It uses your own boxes; with boxes that the model finds, expect less.")
    if "accuracy" not in results:
        notes.append(
            "There are no test photos of the model's classes, so there are no test figures."
        )
    elif results["data"]["split"] == "made":
        notes.append("The data named no test photos, so some were held out for the test figures.")
    return notes


def accuracy_rows(results: dict[str, Any]) -> list[tuple[str, Rate]]:
    """Each accuracy under its name, the one to go by first."""
    uses_parts, rows = results["finder"] != "none", []
    if folds := results.get("cross_validated"):
        rows.append((_CROSS_VALIDATED[folds["boxes"]], folds["accuracy"]))
        if folds["boxes"] != "none":
            rows.append((_CROSS_VALIDATED["none"], folds["whole_photo"]))
    accuracy = results.get("accuracy", {})
    if uses_parts:
        rows += [(name, accuracy[key]) for key, name in CONDITIONS.items() if key in accuracy]
    elif accuracy:
        rows.append(("Whole photo (the model's answer)", accuracy["box_unknown"]))
    return rows


def describe_gain(results: dict[str, Any]) -> str:
    """What parts added on the test photos; empty when that was not measured."""
    if results["finder"] == "none" or not (gain := results.get("parts_gain")):
        return ""
    doubt = " A difference this small may be chance." if gain["low"] <= 0 <= gain["high"] else ""
    return (
        f"Against the whole photo, parts changed test accuracy by {points(gain['value'])} points "
        f"(95% interval {points(gain['low'])} to {points(gain['high'])}): they corrected "
        f"{counted(gain['gained'], 'answer')} and spoiled {gain['lost']:,}.{doubt}"
    )


def describe_trust(results: dict[str, Any]) -> list[str]:
    """How far the probabilities and the statuses can be believed."""
    lines = []
    if "accuracy" in results:
        counts = ", ".join(f"{n:,} {STATUSES[key]}" for key, n in results["status"].items() if n)
        when_ok = results["accuracy_when_ok"]["value"]
        right = "" if when_ok is None else f" Of those marked ok, {percent(when_ok)} were right."
        lines.append(f"Answers: {counts}.{right}")
        lines.append(
            f"Calibration error: probabilities are off by {100 * results['calibration_error']:.1f} "
            "points on average."
        )
    if (unknown := results.get("unknown_species")) and unknown["count"]:
        lines.append(
            f"Of {counted(unknown['count'], 'photo')} of species that the model does not know, "
            f"{percent(unknown['value'])} were not marked ok."
        )
    return lines


def box_tables(results: dict[str, Any]) -> list[Table]:
    """PCP and proposal recall, as far as they were measured."""
    pcp, recall = results.get("pcp", {}), results.get("recall", {})
    by_slot: dict[str, dict[str, Rate]] = {}
    for condition, rates in pcp.items():
        for slot, rate in rates.items():
            by_slot.setdefault(slot, {})[condition.replace("_", " ").capitalize()] = rate
    by_overlap = {slot: {f"IoU {o}": r for o, r in rates.items()} for slot, rates in recall.items()}
    titled = {"Boxes found (PCP, IoU 0.5 or more)": by_slot, "Proposal recall": by_overlap}
    return [_part_table(title, rates) for title, rates in titled.items() if rates]


def _part_table(title: str, rates: dict[str, dict[str, Rate]]) -> Table:
    rows = []
    for slot, row in rates.items():
        photos = max(rate["count"] for rate in row.values())
        rows.append((slot, *(percent(rate["value"]) for rate in row.values()), f"{photos:,}"))
    return Table(title, ("Part", *next(iter(rates.values())), "Photos"), rows)
