"""Results: the figures of an evaluation with what produced them, and their two files."""

import dataclasses
import importlib.metadata
import json
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from prcnn_jax import __version__, metrics
from prcnn_jax.core import boxes
from prcnn_jax.core.files import write_text
from prcnn_jax.core.records import Dataset, Example
from prcnn_jax.detect import priors
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import Model
from prcnn_jax.pipeline.job import Job
from prcnn_jax.pipeline.record import Record
from prcnn_jax.pipeline.testing import answer
from prcnn_jax.report.page import Case, write_report
from prcnn_jax.storage.run_folder import RunFolder

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "pillow")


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


def assess(
    job: Job, model: Model, dataset: Dataset, examples: Sequence[Example], boxes_given: bool = True
) -> Results:
    """Score the model on those of `examples` that it did not learn from."""
    unseen = [example for example in examples if example.photo.digest not in model.seen]
    data = {
        "source": dataset.source.resolve().name,
        "classes": len(model.classes),
        "parts": list(model.parts),
        "train_photos": len(model.seen),
        "test_photos": len({example.photo for example in unseen}),
        "split": "given" if dataset.split_given else "made",
        "notes": list(dataset.notes),
    }
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    results = Results(
        {
            "data": data,
            "finder": "trained" if model.finder else "none",
            "classifier": {},
            "settings": model.config.flat(),
            "versions": {"prcnn_jax": __version__, "python": platform.python_version()} | versions,
            "device": job.devices.name,
        }
    )
    if left_out := len({example.photo for example in examples}) - data["test_photos"]:  # type: ignore[operator]
        results.note(f"{left_out} photo(s) that the model learned from are left out of the test.")
    if not unseen:
        return results
    matched, outcome = answer(job, model, dataset, unseen, boxes_given)
    taught = np.array([bool(model.finder and e.photo.digest in model.finder.seen) for e in matched])
    if boxes.present(outcome.true_boxes[taught]).any():
        # Without true boxes a photo counts towards no PCP or recall.
        outcome.true_boxes[taught] = 0
        results.note(
            f"The reused finder learned from {taught.sum()} test photo(s); PCP leaves them out."
        )
    known = np.flatnonzero(outcome.labels >= 0)
    results.figures = metrics.summarise(_rows(outcome, known)) | results.figures
    results.cases = [_case(matched[i], outcome, i) for i in known.tolist()]
    if len(known) < len(matched):
        strangers = np.array(outcome.status)[outcome.labels < 0]
        results.figures["unknown_species"] = metrics.rate(strangers != "ok")
        names = {dataset.classes[example.label] for example in matched} - set(model.classes)
        results.note(
            f"{len(strangers)} photo(s) of {len(names)} class(es) that the model does not know, "
            f"such as {min(names)}, count towards no accuracy."
        )
    return results


def write_results(
    job: Job, run: RunFolder, results: Results, model: Model, record: Record | None
) -> None:
    results.figures["stages"] = [dataclasses.asdict(stage) for stage in job.progress.times]
    if not job.devices.is_writer:
        return
    write_text(run.results, json.dumps(results.figures, indent=1, allow_nan=False) + "\n")
    geometry, mixtures = (
        _geometry(model.finder, record.boxes) if model.finder and record else ({}, {})
    )
    with job.progress.stage("report"):
        write_report(
            run.report,
            results.figures,
            curves=record.curves if record else {},
            geometry=geometry,
            priors=mixtures,
            cases=results.cases,
        )


def _rows(outcome: metrics.Outcome, rows: np.ndarray) -> metrics.Outcome:
    arrays = ("labels", "true_boxes", "probabilities", "found", "best_overlap")
    picked = {name: jax.tree.map(lambda x: x[rows], getattr(outcome, name)) for name in arrays}
    return dataclasses.replace(outcome, status=[outcome.status[i] for i in rows], **picked)


def _case(example: Example, outcome: metrics.Outcome, row: int) -> Case:
    def named(rows: np.ndarray | None) -> Any:
        return (
            {} if rows is None else dict(zip(outcome.slots, boxes.unstack(rows[row]), strict=True))
        )

    probabilities = outcome.probabilities["box_unknown"][row]
    return Case(
        example.photo.path,
        outcome.classes[outcome.labels[row]],
        outcome.classes[int(probabilities.argmax())],
        float(probabilities.max()),
        named(outcome.found.get("box_unknown")),
        named(outcome.true_boxes),
    )


def _geometry(finder: Finder, true: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Where the training parts lay in their objects, and where each prior expects them."""
    if not finder.parts:
        return {}, {}
    geometry = {}
    for slot, part in enumerate(finder.parts, 1):
        shown = true[boxes.present(true[:, slot])]
        geometry[part] = np.asarray(priors.relative_geometry(shown[:, slot], shown[:, 0]))
    settings, prior = finder.config.search, finder.prior
    if isinstance(prior, priors.MixturePrior):
        return geometry, {"mg": prior}
    mixtures = {"mg": priors.fit_mixture_prior(true, settings.components, finder.config.seed)}
    if prior is not None:
        near = priors.neighbour_prior(prior, prior.descriptors[0], settings.neighbours)
        mixtures["np, one photo"] = jax.device_get(near)
    return geometry, mixtures
