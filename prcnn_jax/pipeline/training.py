"""`train`: fit, score on the test split, and save the model with its results."""

from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax.core.batches import prefetch
from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import Dataset
from prcnn_jax.data.loader import Feed, tf_batches
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import Model
from prcnn_jax.pipeline.classifiers import cross_validated
from prcnn_jax.pipeline.fitting import Fitted, fit
from prcnn_jax.pipeline.job import Job, open_job
from prcnn_jax.pipeline.record import Record, dataset_key, model_key, thumbnails
from prcnn_jax.pipeline.results import Results, assess, write_results
from prcnn_jax.pipeline.sights import keys
from prcnn_jax.pipeline.stored import FinderSource, reuse_finder, save_model
from prcnn_jax.storage.bundle import Bundle, join, write_bundle
from prcnn_jax.storage.run_folder import RunFolder

_FEW_EXAMPLES = 500
_THUMBNAILS_A_CLASS = 40


def train(
    dataset: Dataset,
    out: str | Path,
    config: Config | None = None,
    *,
    parts_from: FinderSource | None = None,
    devices: Devices | None = None,
    progress: Progress | None = None,
    feed: Feed = tf_batches,
) -> Model:
    """Train on `dataset` into the run folder `out`; a second call resumes from its cache.

    `config` defaults to the `fast` recipe. `parts_from` is a run or model whose part finder is
    reused, or "birds" for the one in the package.
    """
    with open_job(out, devices, progress, feed) as job:
        config, reused = prepare(job, config or Config.recipe("fast"), parts_from)
        return train_run(job, RunFolder(Path(out)), dataset, config, reused)[0]


def prepare(
    job: Job, config: Config, parts_from: FinderSource | None
) -> tuple[Config, Finder | None]:
    """Check the settings and load all weights, so that a mistake shows before any long work."""
    config = Config().set(config.flat())
    if parts_from is not None:
        return reuse_finder(job, config, parts_from)
    job.backbone(config)
    job.backbone(config.for_finder())
    return config, None


def train_run(
    job: Job, run: RunFolder, dataset: Dataset, config: Config, reused: Finder | None
) -> tuple[Model, dict[str, Any]]:
    """The saved model, and the content of `results.json`."""
    fitted, results = hold_out(job, dataset, config, reused)
    if not dataset.split_given and dataset.split("test"):
        job.progress.say("The split was made here, so the saved model learns from all photos.")
        fitted = fit(job, dataset, [dataset.split("train"), dataset.split("test")], config, reused)
        # A fine-tuned network has seen every fold, so its folds would flatter it.
        if len(fitted.taught.examples) <= _FEW_EXAMPLES and config.finetune.steps == 0:
            used = "true" if dataset.has_boxes else "found" if reused else "none"
            rates = cross_validated(job, config, len(dataset.classes), fitted.taught)
            results.figures["cross_validated"] = {"boxes": used} | rates
    if unseen := fitted.placed.unseen:
        results.note(
            f"The part finder saw no animal in {unseen} of {len(fitted.taught.examples)} "
            "training photos. If that is many, it does not suit these animals: train without "
            "--parts-from."
        )
    record = _record(job, fitted, dataset, results)
    if job.devices.is_writer:
        save_model(fitted.model, run.model)
        write_bundle(run.record, record.bundle)
    write_results(job, run, results, fitted.model, record)
    return fitted.model, results.figures


def hold_out(
    job: Job, dataset: Dataset, config: Config, reused: Finder | None, boxes_given: bool = True
) -> tuple[Fitted, Results]:
    """Learn from the training split and score the test split."""
    fitted = fit(job, dataset, [dataset.split("train")], config, reused)
    results = assess(job, fitted.model, dataset, dataset.split("test"), boxes_given)
    results.figures |= fitted.facts
    return fitted, results


def _record(job: Job, fitted: Fitted, dataset: Dataset, results: Results) -> Record:
    name, labels, (sights, found, _) = "thumbnails", fitted.taught.labels, fitted.placed
    rows = np.concatenate([np.flatnonzero(labels == c)[:_THUMBNAILS_A_CLASS] for c in set(labels)])

    def draw() -> Bundle:
        jpegs = []
        with job.progress.stage(name, len(rows), "photos") as meter:
            config = fitted.model.config
            for crops in prefetch(lambda i: thumbnails(sights[i].view(config), found[i]), rows, 4):
                jpegs += crops
                meter.advance()
        ends = np.cumsum([len(jpeg) for jpeg in jpegs])
        spans = np.stack([np.append(0, ends[:-1]), ends], axis=-1).reshape(len(rows), -1, 2)
        return Bundle({}, {"jpegs": np.frombuffer(b"".join(jpegs), np.uint8), "spans": spans})

    gallery = job.cache.value(name, (name, keys(sights), found, rows), draw).arrays
    features = fitted.taught.features["parts"][0, rows]
    features /= np.linalg.norm(features, axis=-1, keepdims=True) + 1e-12
    gallery |= {"labels": labels[rows], "directions": features.astype(np.float16)}
    curves = {str(i): Bundle({}, curve) for i, curve in enumerate(fitted.curves.values())}
    facts = {"model": model_key(fitted.model), "dataset": dataset_key(dataset)}
    bundle = join(
        facts | {"made": fitted.facts, "held_out": results.pack()},
        {"gallery": Bundle({}, gallery), "curves": join({"names": list(fitted.curves)}, curves)},
    )
    return Record(Bundle(bundle.facts, bundle.arrays | {"boxes": found}))
