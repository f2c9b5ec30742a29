"""Many variations on one data set, sharing one cache and saving no model."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prcnn_jax import metrics
from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import Dataset
from prcnn_jax.inference.predictor import locate
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import Model
from prcnn_jax.pipeline.conditions import match, photos_of
from prcnn_jax.pipeline.context import Context, open_run
from prcnn_jax.pipeline.evaluate import assess
from prcnn_jax.pipeline.reuse_finder import FinderSource
from prcnn_jax.pipeline.train import fit, hold_out, prepare
from prcnn_jax.pipeline.train_classifier import fit_classifiers
from prcnn_jax.pipeline.train_finder import train_finder


@dataclasses.dataclass(frozen=True)
class Study:
    """Only the stages that a variation changes are run again."""

    context: Context

    @classmethod
    @contextmanager
    def open(
        cls, out: str | Path, devices: Devices | None = None, progress: Progress | None = None
    ) -> Iterator["Study"]:
        """Use the cache of the run folder `out`, leaving its model and results as they are."""
        with open_run(out, devices, progress) as context:
            yield cls(context)

    def check(self, config: Config) -> None:
        """Load the weights that `config` needs, so that a mistake shows before any long work."""
        prepare(self.context, config, None)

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
        parts_from: FinderSource | None = None,
        boxes_given: bool = True,
    ) -> tuple[Model, dict[str, Any]]:
        """A model of the training split, and its results on the test split.

        Without `boxes_given` the box-given and oracle conditions, and their crops, are left out.
        """
        config, reused = prepare(self.context, config, parts_from)
        trained, results = hold_out(self.context, dataset, config, reused, boxes_given)
        return trained.model, results.figures

    def finder(self, dataset: Dataset, config: Config) -> Finder:
        """The part finder alone, of the training split. It may be given as `parts_from`."""
        self.require_boxes(dataset)
        return train_finder(self.context, dataset, dataset.split("train"), config)[0]

    def pcp(self, dataset: Dataset, config: Config) -> dict[str, metrics.Rate]:
        """That finder's PCP on the test split, with the box unknown."""
        finder, examples = self.finder(dataset, config), dataset.split("test")
        found = locate(self.context.runner(config.precision), finder, photos_of(examples, finder))
        return metrics.pcp(found.reported, match(finder, dataset, examples, found)[1], finder.slots)

    def subsets(
        self,
        dataset: Dataset,
        config: Config,
        subsets: Iterable[Sequence[int]],
        parts_from: FinderSource | None = None,
    ) -> list[dict[str, Any]]:
        """Results with the classifier trained on each subset of the training examples.

        The part finder stays as it is, and networks are not fine-tuned. A class with no example
        in a subset is unknown to that model.
        """
        config, reused = prepare(self.context, config.set({"finetune.steps": 0}), parts_from)
        trained = fit(self.context, dataset, dataset.split("train"), config, reused)
        quiet = Progress(quiet=True)
        cache = dataclasses.replace(self.context.cache, progress=quiet)
        context = dataclasses.replace(self.context, progress=quiet, cache=cache)

        def results(rows: Sequence[int]) -> dict[str, Any]:
            data, labels = trained.data.subset(rows)
            classifier, others, _ = fit_classifiers(context, config, len(labels), data)
            classes = tuple(dataset.classes[label] for label in labels)
            model = dataclasses.replace(
                trained.model, classes=classes, classifier=classifier, comparisons=others
            )
            return assess(context, model, dataset, dataset.split("test"), boxes_given=False).figures

        return list(map(results, subsets))
