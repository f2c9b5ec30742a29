"""Many variations on one data set, sharing one cache and saving no model."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax import metrics
from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import OBJECT, Dataset
from prcnn_jax.data.split import independent_groups
from prcnn_jax.model.model import Model
from prcnn_jax.ops.folds import held_out_masks
from prcnn_jax.pipeline.classifiers import fit_classifiers
from prcnn_jax.pipeline.fitting import fit, fit_finder
from prcnn_jax.pipeline.job import Job, open_job
from prcnn_jax.pipeline.results import assess
from prcnn_jax.pipeline.testing import localise
from prcnn_jax.pipeline.training import hold_out, prepare


@dataclasses.dataclass(frozen=True)
class Study:
    """Only the stages that a variation changes are run again."""

    job: Job

    @classmethod
    @contextmanager
    def open(
        cls, out: str | Path, devices: Devices | None = None, progress: Progress | None = None
    ) -> Iterator["Study"]:
        """Use the cache of the run folder `out`, leaving any model and results there as they are."""
        with open_job(out, devices, progress) as job:
            yield cls(job)

    def check(self, config: Config) -> None:
        """Load the weights that `config` needs, so that a mistake shows before any long work."""
        prepare(self.job, config, None)

    @staticmethod
    def require_boxes(dataset: Dataset) -> None:
        if not (dataset.has_boxes and dataset.split("train") and dataset.split("test")):
            raise InputError(
                f"{dataset.source}: this needs boxes, and both training and test photos."
            )

    def run(
        self,
        dataset: Dataset,
        config: Config,
        parts_from: str | Path | None = None,
        boxes_given: bool = True,
    ) -> tuple[Model, dict[str, Any]]:
        """A model of the training split, and its results on the test split.

        Without `boxes_given` the box-given and oracle conditions, and their crops, are left out.
        """
        config, reused = prepare(self.job, config, parts_from)
        fitted, results = hold_out(self.job, dataset, config, reused, boxes_given)
        return fitted.model, results.figures

    def pcp(self, dataset: Dataset, config: Config) -> dict[str, metrics.Rate]:
        """Train the part finder alone, and score it on the test split with the box unknown."""
        self.require_boxes(dataset)
        finder, _ = fit_finder(self.job, dataset, dataset.split("train"), config)
        located = localise(self.job, finder, dataset, dataset.split("test"))
        return metrics.pcp(located.reported, located.true, (OBJECT, *finder.parts))

    def few_photos(
        self,
        dataset: Dataset,
        config: Config,
        photos_a_class: int,
        draws: int,
        parts_from: str | Path | None = None,
    ) -> list[dict[str, Any]]:
        """Results with the classifier taught by random draws of a few examples of each class.

        The part finder stays as it is, and networks are not fine-tuned.
        """
        config, reused = prepare(self.job, config.set({"finetune.steps": 0}), parts_from)
        fitted = fit(self.job, dataset, [dataset.split("train")], config, reused)
        quiet = Progress(quiet=True)
        cache = dataclasses.replace(self.job.cache, progress=quiet)
        job = dataclasses.replace(self.job, progress=quiet, cache=cache)
        labels, results = fitted.taught.labels, []
        for draw in range(draws):
            order = np.random.default_rng([config.seed, draw]).permutation(len(labels))
            rows = [order[labels[order] == label][:photos_a_class] for label in np.unique(labels)]
            taught = fitted.taught.rows(np.concatenate(rows))
            classifier, others, _ = fit_classifiers(job, config, len(dataset.classes), taught)
            model = dataclasses.replace(fitted.model, classifier=classifier, comparisons=others)
            results.append(
                assess(job, model, dataset, dataset.split("test"), boxes_given=False).figures
            )
        return results


def training_folds(dataset: Dataset, count: int, seed: int) -> list[Dataset]:
    """The training photos alone, with each fold in turn as the test split."""
    examples = dataset.split("train")
    labels = np.array([example.label for example in examples])
    masks = held_out_masks(labels, independent_groups(examples), count, np.random.default_rng(seed))
    return [
        dataclasses.replace(
            dataset,
            examples=tuple(
                dataclasses.replace(example, split="test" if held else "train")
                for example, held in zip(examples, mask, strict=True)
            ),
        )
        for mask in masks
    ]
