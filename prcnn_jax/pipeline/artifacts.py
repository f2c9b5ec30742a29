"""The results of an evaluation, and their two files: `results.json` and the report."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from prcnn_jax.core import boxes
from prcnn_jax.core.files import write_text
from prcnn_jax.detect import priors
from prcnn_jax.model.model import Model
from prcnn_jax.pipeline.context import Context
from prcnn_jax.pipeline.record import RunRecord
from prcnn_jax.report.page import Case, write_report
from prcnn_jax.storage.run_folder import RunFolder


@dataclass
class Results:
    figures: dict[str, Any]
    """The content of `results.json`."""
    cases: list[Case] = field(default_factory=list)

    def pack(self) -> dict[str, Any]:
        cases = [vars(case) | {"photo": str(case.photo)} for case in self.cases]
        return {"figures": self.figures, "cases": cases}

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> "Results":
        cases = [Case(**case | {"photo": Path(case["photo"])}) for case in packed["cases"]]
        return cls(packed["figures"], cases)

    def note(self, text: str) -> None:
        self.figures["data"]["notes"].append(text)


def write_results(
    context: Context, run: RunFolder, results: Results, model: Model, record: RunRecord | None
) -> None:
    results.figures["stages"] = [dataclasses.asdict(stage) for stage in context.progress.times]
    if not context.devices.is_writer:
        return
    write_text(run.results, json.dumps(results.figures, indent=1, allow_nan=False) + "\n")
    geometry, mixtures = _geometry(model, record.boxes) if record and model.parts else ({}, {})
    with context.progress.stage("report"):
        write_report(
            run.report,
            results.figures,
            curves=record.curves if record else {},
            geometry=geometry,
            priors=mixtures,
            cases=results.cases,
        )


def _geometry(model: Model, true: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Where the training parts lay in their objects, and where each prior expects them."""
    geometry = {}
    for slot, part in enumerate(model.parts, 1):
        shown = true[boxes.present(true[:, slot])]
        geometry[part] = np.asarray(priors.relative_geometry(shown[:, slot], shown[:, 0]))
    config, prior = model.config, model.finder.geometry.prior
    if isinstance(prior, priors.MixturePrior):
        return geometry, {"mg": prior}
    mixtures = {"mg": priors.fit_mixture_prior(true, config.search.components, config.seed)}
    if prior is not None:
        near = priors.neighbour_prior(prior, prior.descriptors[0], model.finder.geometry.neighbours)
        mixtures["np, one photo"] = jax.device_get(near)
    return geometry, mixtures
