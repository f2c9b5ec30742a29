"""`evaluate`: a trained model's figures on a data set."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import Dataset
from prcnn_jax.data.loader import Feed, tf_batches
from prcnn_jax.model.model import Model
from prcnn_jax.pipeline.job import open_job
from prcnn_jax.pipeline.record import Record, dataset_key
from prcnn_jax.pipeline.results import Results, assess, write_results
from prcnn_jax.storage.run_folder import RunFolder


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
        job = stack.enter_context(open_job(run.root, devices, progress, feed))
        record = Record.of(RunFolder(Path(trained_in or run.root)), model)
        if all(example.photo.digest in model.seen for example in examples):
            if record is None or record.facts["dataset"] != dataset_key(dataset):
                raise InputError(
                    f"{dataset.source}: the model learned from every one of these photos, so they "
                    "cannot test it. Give other photos, or evaluate its run on its training data."
                )
            job.progress.say("The model learned from all these photos. Its held-out figures were:")
            results = Results.unpack(record.facts["held_out"])
        else:
            results = assess(job, model, dataset, examples)
            results.figures |= record.facts["made"] if record else {}
        if out is not None:
            write_results(job, run, results, model, record)
        return results.figures
