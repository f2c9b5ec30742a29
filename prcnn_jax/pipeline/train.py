"""`train`: fit a model, score it on the test split, and save it with its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import Dataset, Example
from prcnn_jax.data.loader import Feed, tf_batches
from prcnn_jax.inference.predictor import Detections
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import Model
from prcnn_jax.model.serialize import save_model
from prcnn_jax.model.types import TrainingRecord
from prcnn_jax.pipeline.artifacts import Results, write_results
from prcnn_jax.pipeline.context import Context, open_run
from prcnn_jax.pipeline.evaluate import assess
from prcnn_jax.pipeline.record import RunRecord, dataset_key, gallery
from prcnn_jax.pipeline.reuse_finder import FinderSource, locate_examples, reuse_finder
from prcnn_jax.pipeline.train_classifier import (
    TrainingSet,
    cross_validated,
    embed_examples,
    fit_classifiers,
)
from prcnn_jax.pipeline.train_embedder import finetune_embedder, frozen_embedder
from prcnn_jax.pipeline.train_finder import train_finder
from prcnn_jax.storage.bundle import write_bundle
from prcnn_jax.storage.cache import Columns
from prcnn_jax.storage.run_folder import RunFolder

_FEW_EXAMPLES = 500


@dataclass(frozen=True)
class TrainedModel:
    model: Model
    detections: Detections
    """The boxes that the classifier learned from."""
    data: TrainingSet
    curves: dict[str, Columns]
    facts: dict[str, Any]
    """What results say about how the model was made."""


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
    with open_run(out, devices, progress, feed) as context:
        config, reused = prepare(context, config or Config.recipe("fast"), parts_from)
        return train_run(context, RunFolder(Path(out)), dataset, config, reused)[0]


def prepare(
    context: Context, config: Config, parts_from: FinderSource | None
) -> tuple[Config, Finder | None]:
    """Check the settings and load all weights, so that a mistake shows before any long work."""
    config = Config().set(config.flat())
    context.backbone(config)
    if parts_from is not None:
        return reuse_finder(context, config, parts_from)
    context.backbone(config.for_finder())
    return config, None


def train_run(
    context: Context, run: RunFolder, dataset: Dataset, config: Config, reused: Finder | None
) -> tuple[Model, dict[str, Any]]:
    """The saved model, and the content of `results.json`."""
    trained, results = hold_out(context, dataset, config, reused)
    if not dataset.split_given and dataset.split("test"):
        context.progress.say("The split was made here, so the saved model learns from all photos.")
        examples = dataset.split("train") + dataset.split("test")
        trained = fit(context, dataset, examples, config, reused)
        # A fine-tuned network has seen every fold, so they would overstate its accuracy.
        if len(examples) <= _FEW_EXAMPLES and config.finetune.steps == 0:
            used = "true" if dataset.has_boxes else "found" if reused else "none"
            rates = cross_validated(context, config, len(dataset.classes), trained.data)
            results.figures["cross_validated"] = {"boxes": used} | rates
    model, detections = trained.model, trained.detections
    if unseen := np.sum(~detections.instances.mask[:, 0]):
        results.note(
            f"The part finder saw no animal in {unseen} of {len(detections.regions)} training "
            "photos. If that is many, it does not suit these animals: train without --parts-from."
        )
    facts = {"dataset": dataset_key(dataset), "made": trained.facts, "held_out": results.pack()}
    thumbnails = gallery(context, model, detections, trained.data)
    record = RunRecord.new(model, facts, detections.best_guess, thumbnails, trained.curves)
    if context.devices.is_writer:
        save_model(model, run.model)
        write_bundle(run.record, record.bundle)
    write_results(context, run, results, model, record)
    return model, results.figures


def hold_out(
    context: Context,
    dataset: Dataset,
    config: Config,
    reused: Finder | None,
    boxes_given: bool = True,
) -> tuple[TrainedModel, Results]:
    """Learn from the training split and score the test split."""
    trained = fit(context, dataset, dataset.split("train"), config, reused)
    results = assess(context, trained.model, dataset, dataset.split("test"), boxes_given)
    results.figures |= trained.facts
    return trained, results


def fit(
    context: Context,
    dataset: Dataset,
    examples: Sequence[Example],
    config: Config,
    reused: Finder | None,
) -> TrainedModel:
    """The finder, then the crops' networks, then the classifier."""
    labels = np.array([example.label for example in examples])
    _require_classes(dataset, labels)
    curves: dict[str, Columns] = {}
    if reused:
        finder = reused
        detections = locate_examples(context.runner(config.precision), finder, examples)
    else:
        finder, detections, curves = train_finder(context, dataset, examples, config)
    embedder = frozen_embedder(finder, context.backbone(config), config)
    if config.finetune.steps != 0:
        embedder, tuning = finetune_embedder(context, embedder, detections, labels, config)
        curves |= tuning
    data = embed_examples(context, embedder, examples, detections, config)
    classifier, others, choices = fit_classifiers(context, config, len(dataset.classes), data)
    record = TrainingRecord.of(config, examples)
    model = Model(dataset.classes, finder, embedder, classifier, others, config.precision, record)
    facts = {"classifier": choices} | ({"finder": "reused"} if reused else {})
    return TrainedModel(model, detections, data, curves, facts)


def _require_classes(dataset: Dataset, labels: np.ndarray) -> None:
    if not len(labels):
        raise InputError(f"{dataset.source}: every photo is in the test split, so none trains.")
    if len(set(labels.tolist())) < 2:
        raise InputError(
            f"{dataset.source}: all training photos are of {dataset.classes[labels[0]]}. "
            "Telling species apart takes at least two."
        )
