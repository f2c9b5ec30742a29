"""`report.html`: one offline file of a run's figures, charts and example photos."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from prcnn_jax.core import boxes
from prcnn_jax.core.errors import PhotoError
from prcnn_jax.core.files import write_text
from prcnn_jax.core.images import encode_jpeg, read_view
from prcnn_jax.core.records import Box
from prcnn_jax.report import plots, wording
from prcnn_jax.report.drawing import overlay
from prcnn_jax.report.templates import environment

GALLERY_PHOTOS = 12
MOST_PARTS_DRAWN = 12

_PHOTO_SIDE = 560
_TILE_SHAPE = np.array([4, 3])
_CURVE_POINTS = 200

Chart = tuple[str, bytes]
"""A title and an SVG."""


@dataclass(frozen=True)
class Case:
    """The answer for one test photo, beside the truth."""

    photo: Path
    true_class: str
    predicted_class: str
    probability: float
    found: dict[str, Box | None]
    true: dict[str, Box | None]


def write_report(
    path: Path,
    results: dict[str, Any],
    *,
    curves: Mapping[str, Mapping[str, np.ndarray]],
    geometry: Mapping[str, Float[np.ndarray, "n 4"]],
    priors: Mapping[str, plots.Mixture],
    cases: Sequence[Case],
) -> None:
    """Write the page, atomically.

    `curves` gives each network's `loss`, and maybe `accuracy`, by step. `geometry` gives each
    part's training (cx, cy, w, h) relative to the root; `priors` has its parts in that order.
    """
    classes = results.get("per_class", {})
    tested = [(name, rate) for name, rate in classes.items() if rate["count"]]
    page = environment.get_template("report.html").render(
        results=results,
        name=Path(results["data"]["source"]).name,
        accuracies=[row for row in wording.accuracy_rows(results) if row[1]["count"]],
        calibration="calibration" in results and plots.calibration_svg(results["calibration"]),
        per_class=sorted(tested, key=lambda row: row[1]["value"]),
        untested=[name for name, rate in classes.items() if not rate["count"]],
        wrong=_pictures(_surest_mistakes(cases)),
        right=_pictures(_sample_of_right(cases)),
        box_tables=wording.box_tables(results),
        recall=_recall_chart(results.get("recall_curves", {})),
        priors=_prior_charts(geometry, priors),
        parts_left_out=list(geometry)[MOST_PARTS_DRAWN:],
        curves=_training_charts(curves),
    )
    write_text(path, page)


def _surest_mistakes(cases: Sequence[Case]) -> list[Case]:
    """Every species' surest mistake comes before any species' second."""
    wrong = [case for case in cases if case.predicted_class != case.true_class]
    seen: Counter[str] = Counter()
    ranked = []
    for case in sorted(wrong, key=lambda case: -case.probability):
        seen[case.true_class] += 1
        ranked.append((seen[case.true_class], case))
    return [case for _, case in sorted(ranked, key=lambda pair: pair[0])[:GALLERY_PHOTOS]]


def _sample_of_right(cases: Sequence[Case]) -> list[Case]:
    right = [case for case in cases if case.predicted_class == case.true_class]
    right.sort(key=lambda case: -case.probability)
    return [right[round(i)] for i in np.linspace(0, len(right) - 1, len(right[:GALLERY_PHOTOS]))]


def _pictures(cases: Sequence[Case]) -> list[tuple[Case, bytes]]:
    pictures = []
    for case in cases:
        # A photo moved since it was scored must not cost a long run its report.
        with suppress(PhotoError):
            view = read_view(case.photo, _PHOTO_SIDE, _around_boxes(case))
            pictures.append((case, encode_jpeg(overlay(view, case.found, case.true))))
    return pictures


def _around_boxes(case: Case) -> Box | None:
    """The region of a gallery tile's shape that holds every box, so that a far animal shows."""
    if not any(case.found.values()):
        return None
    shown = boxes.stack([box for box in (*case.found.values(), *case.true.values()) if box])
    photo = np.array(read_view(case.photo, 1).photo_size)
    extent = boxes.grow(np.concatenate([shown[:, :2].min(axis=0), shown[:, 2:].max(axis=0)]), 1.3)
    size = np.minimum(_TILE_SHAPE * (boxes.sides(extent) / _TILE_SHAPE).max(), photo)
    near = (boxes.centres(extent) - size / 2).clip(0, photo - size)
    return boxes.unstack(np.concatenate([near, near + size])[None])[0]


def _recall_chart(curves: Mapping[str, Mapping[str, list[Any]]]) -> bytes | None:
    series = {
        slot: (curve["overlap"], 100 * np.array(curve["recall"]))
        for slot, curve in curves.items()
        if None not in curve["recall"]
    }
    panel = plots.Panel("Proposal recall", "Overlap asked for (IoU)", "Parts covered (%)", series)
    return plots.panel_svg(panel) if series else None


def _prior_charts(
    geometry: Mapping[str, Float[np.ndarray, "n 4"]], priors: Mapping[str, plots.Mixture]
) -> list[list[Chart]]:
    rows = []
    for index, (part, seen) in enumerate(list(geometry.items())[:MOST_PARTS_DRAWN]):
        mixtures: dict[str, plots.Mixture | None] = {"box": None}
        for name, prior in priors.items():
            weights, means, covariances = map(np.asarray, prior)
            mixtures[name] = (weights[index], means[index], covariances[index])
        titled = {f"{part}: {name}": mixture for name, mixture in mixtures.items()}
        rows.append([(title, plots.prior_svg(title, seen, m)) for title, m in titled.items()])
    return rows


def _training_charts(curves: Mapping[str, Mapping[str, np.ndarray]]) -> list[Chart]:
    panels = [
        plots.Panel(name, "Step", "Loss", {"": _smoothed(curve["loss"])})
        for name, curve in curves.items()
        if len(curve["loss"])
    ]
    accuracies = {
        name: _smoothed(100 * np.asarray(curve["accuracy"]))
        for name, curve in curves.items()
        if len(curve.get("accuracy", ()))
    }
    if accuracies:
        panels.append(plots.Panel("On training crops", "Step", "Named rightly (%)", accuracies))
    return [(panel.title, plots.panel_svg(panel)) for panel in panels]


def _smoothed(values: Float[np.ndarray, " steps"]) -> tuple[list[float], list[float]]:
    """Means over runs of steps, so that a long training makes no larger a page."""
    runs = np.array_split(np.arange(len(values)), min(len(values), _CURVE_POINTS))
    values = np.asarray(values)
    return [float(run.mean()) + 1 for run in runs], [float(values[run].mean()) for run in runs]
