"""`evaluate`: a trained model's figures on a data set."""

import dataclasses
import importlib.metadata
import platform
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax import __version__, metrics
from prcnn_jax.core import boxes
from prcnn_jax.core.batches import take
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import Dataset, Example
from prcnn_jax.data.loader import Feed, tf_batches
from prcnn_jax.model.model import Model
from prcnn_jax.pipeline.artifacts import Results, write_results
from prcnn_jax.pipeline.conditions import answer
from prcnn_jax.pipeline.context import Context, open_run
from prcnn_jax.pipeline.record import RunRecord, dataset_key
from prcnn_jax.report.page import Case
from prcnn_jax.storage.run_folder import RunFolder

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "pillow")


def evaluate(
    model: Model,
    dataset: Dataset,
    out: str | Path | None = None,
    *,
    trained_in: str | Path | None = None,
    devices: Devices | None = None,
    progress: Progress | None = None,
    feed: Feed = tf_batches,
) -> dict[str, Any]:
    """The content of `results.json`, which is written with its report if `out` names a run.

    The test split is scored, or every photo if the data names none. Photos that the model
    learned from never are. `trained_in` is the model's own run, if that is not `out`.
    """
    examples = (dataset.split_given and dataset.split("test")) or dataset.examples
    with ExitStack() as stack:
        run = RunFolder(Path(out or stack.enter_context(tempfile.TemporaryDirectory())))
        context = stack.enter_context(open_run(run.root, devices, progress, feed))
        record = RunRecord.of(RunFolder(Path(trained_in or run.root)), model)
        if all(example.photo.digest in model.record.photos for example in examples):
            if record is None or record.facts["dataset"] != dataset_key(dataset):
                raise InputError(
                    f"{dataset.source}: the model learned from every one of these photos, so they "
                    "cannot test it. Give other photos, or evaluate its run on its training data."
                )
            context.progress.say(
                "The model learned from all these photos. Its held-out figures were:"
            )
            results = Results.unpack(record.facts["held_out"])
        else:
            results = assess(context, model, dataset, examples)
            results.figures |= record.facts["made"] if record else {}
        if out is not None:
            write_results(context, run, results, model, record)
        return results.figures


def assess(
    context: Context,
    model: Model,
    dataset: Dataset,
    examples: Sequence[Example],
    boxes_given: bool = True,
) -> Results:
    """Score the model on those of `examples` that it did not learn from."""
    unseen = [example for example in examples if example.photo.digest not in model.record.photos]
    data = {
        "source": dataset.source.resolve().name,
        "classes": len(model.classes),
        "parts": list(model.parts),
        "train_photos": len(model.record.photos),
        "test_photos": len({example.photo for example in unseen}),
        "split": "given" if dataset.split_given else "made",
        "notes": list(dataset.notes),
    }
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    results = Results(
        {
            "data": data,
            "finder": "trained" if model.uses_boxes else "none",
            "classifier": {},
            "settings": dict(model.record.settings),
            "versions": {"prcnn_jax": __version__, "python": platform.python_version()} | versions,
            "device": context.devices.name,
        }
    )
    if left_out := len({example.photo for example in examples}) - data["test_photos"]:  # type: ignore[operator]
        results.note(f"{left_out} photo(s) that the model learned from are left out of the test.")
    if not unseen:
        return results
    matched, outcome = answer(context.runner(model.precision), model, dataset, unseen, boxes_given)
    reused = np.array([example.photo.digest in model.finder.record.photos for example in matched])
    if boxes.present(outcome.true_boxes[reused]).any():
        # Without true boxes a photo counts towards no PCP or recall.
        outcome.true_boxes[reused] = 0
        results.note(
            f"The reused finder learned from {reused.sum()} test photo(s); PCP leaves them out."
        )
    known = np.flatnonzero(outcome.labels >= 0)
    results.figures = metrics.summarise(_rows(outcome, known)) | results.figures
    results.cases = [_case(matched[i], outcome, i) for i in known.tolist()]
    if len(known) < len(matched):
        unknown = np.array(outcome.status)[outcome.labels < 0]
        results.figures["unknown_species"] = metrics.rate(unknown != "ok")
        names = {dataset.classes[example.label] for example in matched} - set(model.classes)
        results.note(
            f"{len(unknown)} photo(s) of {len(names)} class(es) that the model does not know, "
            f"such as {min(names)}, count towards no accuracy."
        )
    return results


def _rows(outcome: metrics.Outcome, rows: np.ndarray) -> metrics.Outcome:
    arrays = ("labels", "true_boxes", "probabilities", "found", "best_overlap")
    picked = {name: take(getattr(outcome, name), rows) for name in arrays}
    return dataclasses.replace(outcome, status=[outcome.status[i] for i in rows], **picked)


def _case(example: Example, outcome: metrics.Outcome, row: int) -> Case:
    def named(rows: np.ndarray) -> Any:
        return dict(zip(outcome.slots, boxes.unstack(rows[row]), strict=True))

    probabilities = outcome.probabilities["box_unknown"][row]
    return Case(
        example.photo.path,
        outcome.classes[outcome.labels[row]],
        outcome.classes[int(probabilities.argmax())],
        float(probabilities.max()),
        named(outcome.found["box_unknown"]),
        named(outcome.true_boxes),
    )
