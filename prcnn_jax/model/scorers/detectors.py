"""The paper's scorer: selective search's windows, each scored by a linear SVM for each slot."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import take
from prcnn_jax.core.config import Config
from prcnn_jax.core.images import read_view
from prcnn_jax.core.records import Dataset
from prcnn_jax.core.settings.finder import DetectorSettings
from prcnn_jax.detect import mining, windows
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.model.scorers.protocol import Fit, Memoize, Scorer, TrainingData
from prcnn_jax.model.types import STATIC, Candidates, Canvas
from prcnn_jax.model.windows import Pyramid, WindowFeatures, for_each_photo
from prcnn_jax.nets.network import Network
from prcnn_jax.proposals.selective_search import keep_best, selective_search
from prcnn_jax.storage.bundle import Bundle
from prcnn_jax.storage.cache import Cache, Columns

# Below any window's score, so that a part is absent only when nothing fits in the root.
_LOG_ABSENT = -1e3


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class DetectorScorer(Scorer):
    network: Network
    detectors: Any
    """`Detectors`; None before the first round of training"""
    features: WindowFeatures = field(metadata=STATIC)
    working_size: int = field(metadata=STATIC)
    segment_size: int = field(metadata=STATIC)
    limit: int = field(metadata=STATIC)
    scales: tuple[float, ...] = field(metadata=STATIC)

    kind: ClassVar = "detectors"

    @staticmethod
    def suits(dataset: Dataset, config: Config) -> bool:
        return dataset.has_boxes and config.proposals.method == "selective_search"

    @classmethod
    def fit(cls, data: TrainingData, config: Config) -> Fit:
        proposals, scales = config.proposals, config.features.scales
        own = (config.working_size, proposals.segment_size, proposals.limit, scales)
        scorer = cls(data.network, None, WindowFeatures.of(config.features), *own)
        train = functools.partial(_train, scorer, data, config.detectors)
        trained = data.cached("detectors", (scorer, config.detectors), train)
        scorer = replace(scorer, detectors=Detectors(**trained.arrays))
        return Fit(scorer, data.parts, data.boxes[:, 0], {})

    @property
    def cost(self) -> float:
        return 256 if self.features.pooling == "warp" else 32

    def propose(self, pixels: np.ndarray, memoize: Memoize) -> np.ndarray:
        small = read_view(pixels, self.working_size).pixels
        found = memoize(selective_search)(small, self.segment_size)
        return keep_best(found, self.limit)

    def score(self, canvas: Canvas) -> Candidates:
        photo, proposals = self.photo(canvas), canvas.proposals
        margins = windows.margins(self.detectors, self.features(*photo, proposals)).T
        margins = jnp.where(boxes.present(proposals), margins, -jnp.inf)
        return Candidates(
            proposals,
            jax.nn.log_sigmoid(margins),
            jnp.full(len(margins) - 1, _LOG_ABSENT),
            jax.nn.sigmoid(margins[0].max() - self.detectors.thresholds[0]),
            self.features.descriptor(*photo, proposals[margins[0].argmax()]),
        )

    def describe(self, canvas: Canvas, root: Array) -> Array:
        return self.features.descriptor(*self.photo(canvas), root)

    def refine(self, candidates: Candidates, chosen: Array) -> Array:
        """A part that scores under its detector's threshold is missing."""
        log_scores = candidates.log_scores[jnp.arange(len(chosen)), chosen]
        passes = log_scores >= jax.nn.log_sigmoid(self.detectors.thresholds)
        return candidates.boxes[chosen] * passes.at[0].set(True)[:, None]

    def photo(self, canvas: Canvas) -> tuple[Network, Canvas, Pyramid]:
        """The first arguments of `features`."""
        size = self.working_size
        scales = self.scales if self.features.pooling == "shared" else ()
        sides = [max(round(scale * size), 64) for scale in scales]
        whole = jnp.array([0.0, 0.0, size, size])
        return self.network, canvas, Pyramid.of(self.network, canvas, whole, sides)


def _train(
    scorer: DetectorScorer, data: TrainingData, settings: DetectorSettings, scratch: Cache
) -> Bundle:
    """Fit on positives and easy negatives, then again after each round of hard negatives."""
    memory = (settings.memory_mb << 20) // (1 + settings.mining_rounds)

    def mine(name: str, scorer: DetectorScorer) -> Bundle:
        def photos() -> Iterator[mining.Rows]:
            for batch in data.over_photos(name, Mine(settings), scorer):
                yield from (mining.Rows(**take(batch, i)) for i in range(len(batch["targets"])))

        return Bundle({}, mining.keep_best(photos(), memory)._asdict())

    rounds = []
    for turn in range(1 + settings.mining_rounds):
        name = f"hard negatives {turn}" if turn else "proposals and examples"
        mined = scratch.value(name, name, functools.partial(mine, name, scorer))
        rounds.append(mining.Rows(**mined.arrays))
        with data.progress.stage(f"detector SVMs {turn}"):
            last = turn == settings.mining_rounds
            detectors, converged = mining.fit_detectors(rounds, settings, last)
        scorer = replace(scorer, detectors=detectors)
    if not converged:
        data.progress.say(
            "The detectors' solver stopped before it converged; try a lower detectors.c."
        )
    return Bundle({}, detectors._asdict())


@dataclass(frozen=True)
class Mine:
    """The step that picks each photo's training rows."""

    settings: DetectorSettings

    def __call__(self, pieces: tuple[DetectorScorer], batch: tuple[Canvas, Array]) -> Columns:
        return for_each_photo(functools.partial(self._rows, *pieces))(*batch)._asdict()

    def _rows(self, scorer: DetectorScorer, canvas: Canvas, true: Array) -> mining.Rows:
        candidates, photo = jnp.concatenate([true[0], canvas.proposals]), scorer.photo(canvas)
        targets = windows.targets(candidates, true, self.settings)
        if scorer.detectors is None:
            picked, priority = mining.pick_first(windows.overlaps(candidates, true), targets)
            features = scorer.features(*photo, candidates[picked])
        else:
            every = scorer.features(*photo, candidates)
            picked, priority = mining.pick_hard(windows.margins(scorer.detectors, every), targets)
            features = every[picked]
        return mining.Rows(features.astype(jnp.float16), targets[picked], priority, picked)
