"""Training the part finder: the scorer that suits the data, then the geometric prior."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.images import read_view
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.records import Dataset, Example, by_photo
from prcnn_jax.detect import priors
from prcnn_jax.inference.predictor import Detections, describe
from prcnn_jax.inference.regions import Region, to_canvas
from prcnn_jax.inference.runner import Task
from prcnn_jax.model.finder import Finder, Geometry
from prcnn_jax.model.scorers import SCORERS
from prcnn_jax.model.scorers.protocol import Scorer, Step
from prcnn_jax.model.types import Instances, TrainingRecord
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline.context import Context
from prcnn_jax.pipeline.stages import StageRunner
from prcnn_jax.storage.bundle import Bundle
from prcnn_jax.storage.cache import Cache, Columns


def train_finder(
    context: Context, dataset: Dataset, examples: Sequence[Example], config: Config
) -> tuple[Finder, Detections, dict[str, Columns]]:
    """The finder, the boxes that it learned from, and its training curves by name."""
    own, runner = config.for_finder(), context.runner(config.precision)
    regions = regions_around(examples, own.working_size)
    true = to_canvas(regions, _with_neighbours(examples))
    data = _Examples(context.backbone(own), dataset.parts, true, context.progress, regions, runner)
    fit = next(kind for kind in SCORERS if kind.suits(dataset, own)).fit(data, own)
    search = own.search
    prior: Any = None
    if fit.parts and search.prior == "mg":
        prior = priors.fit_mixture_prior(fit.boxes, search.components, own.seed)
    elif fit.parts and search.prior == "np":
        descriptors = describe(runner, fit.scorer, regions, fit.boxes[:, 0])
        prior = priors.build_neighbour_index(descriptors, fit.boxes)
    epsilon = math.inf if search.prior == "null" else search.epsilon
    geometry = Geometry(prior, search.alpha, epsilon, search.neighbours)
    record = TrainingRecord.of(config, examples)
    finder = Finder(fit.scorer, geometry, fit.parts, own.working_size, record)
    return finder, Detections(regions, Instances.given(fit.boxes)), fit.curves


def regions_around(examples: Sequence[Example], working_size: int) -> list[Region]:
    """Where to look when the objects' boxes are known."""
    roots = boxes.stack([example.boxes[0] for example in examples])
    pairs = zip(examples, roots, strict=True)
    return [Region.whole(example.photo, working_size).around(root) for example, root in pairs]


def _with_neighbours(examples: Sequence[Example]) -> np.ndarray:
    true = np.stack([boxes.stack(example.boxes) for example in examples])
    photos = by_photo(examples).values()
    objects = np.zeros((len(true), max(map(len, photos)), *true.shape[1:]), np.float32)
    for animals in photos:
        for turn, i in enumerate(animals):
            objects[i, : len(animals)] = true[np.roll(animals, -turn)]
    return objects


@dataclass
class _Examples:
    """The scorers' `TrainingData`."""

    network: Network
    parts: tuple[str, ...]
    boxes: np.ndarray
    progress: Progress
    regions: list[Region]
    runner: StageRunner

    def pixels(self, example: int) -> np.ndarray:
        region = self.regions[example]
        return read_view(region.source, region.working_size, region.box).pixels

    def over_photos(self, name: str, step: Step, scorer: Scorer) -> Iterator[Columns]:
        task = Task(name, step, (scorer,), scorer.cost, self.regions, self.boxes, scorer)
        return self.runner.stream(task)

    def over_views(
        self, name: str, step: Step, load: Callable[[int], Any], count: int
    ) -> Iterator[Columns]:
        runner = self.runner
        batches = map(runner.devices.shard, runner.feed(load, runner.plan(count, cost=2)))
        return runner.metered(name, step, (self.network,), batches, count, "views")

    def cached(self, name: str, settings: Any, compute: Callable[[Cache], Bundle]) -> Bundle:
        cache, dtype = self.runner.cache, self.runner.devices.dtype(self.runner.precision)
        photos = [region.key for region in self.regions]
        key = (name, self.network, dtype.name, photos, self.boxes, settings)
        with cache.scratch(key) as scratch:
            return cache.value(name, key, lambda: compute(scratch))
