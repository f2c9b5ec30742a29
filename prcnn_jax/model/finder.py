"""The part finder: a scorer's candidates, and the geometric search among them."""

import math
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from prcnn_jax.core import boxes
from prcnn_jax.core.records import OBJECT
from prcnn_jax.detect.priors import MixturePrior, NeighbourIndex, neighbour_prior
from prcnn_jax.detect.search import search
from prcnn_jax.model.scorers.protocol import Scorer
from prcnn_jax.model.scorers.whole_photo import WholePhotoScorer
from prcnn_jax.model.types import STATIC, Candidates, Canvas, Instances, TrainingRecord
from prcnn_jax.model.windows import for_each_photo


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Geometry:
    """Where parts may lie in the object. The fields are the `search` settings of the same names."""

    prior: MixturePrior | NeighbourIndex | None
    alpha: float = field(metadata=STATIC)
    epsilon: float = field(metadata=STATIC)
    neighbours: int = field(metadata=STATIC)

    @property
    def needs_descriptors(self) -> bool:
        return isinstance(self.prior, NeighbourIndex)

    def mixture(self, descriptors: Float[Array, "b d"]) -> MixturePrior | None:
        """The prior for a batch of photos, given their roots' descriptors."""
        if not isinstance(index := self.prior, NeighbourIndex):
            return index
        return jax.vmap(lambda one: neighbour_prior(index, one, self.neighbours))(descriptors)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Finder:
    scorer: Scorer
    geometry: Geometry
    parts: tuple[str, ...] = field(metadata=STATIC)
    working_size: int = field(metadata=STATIC)
    record: TrainingRecord = field(metadata=STATIC)

    @classmethod
    def whole_photo(cls, working_size: int, record: TrainingRecord) -> Self:
        return cls(WholePhotoScorer(), Geometry(None, 0.0, math.inf, 0), (), working_size, record)

    @property
    def slots(self) -> tuple[str, ...]:
        return (OBJECT, *self.parts)


def score(scorer: Scorer, canvases: Canvas) -> Candidates:
    return for_each_photo(scorer.score)(canvases)


def choose(scorer: Scorer, geometry: Geometry, candidates: Candidates) -> Instances:
    """The best root and parts of each photo in a batch."""
    chosen = search(
        candidates.boxes,
        candidates.log_scores,
        geometry.mixture(candidates.descriptor),
        geometry.alpha,
        geometry.epsilon,
        valid=boxes.present(candidates.boxes),
        absent=candidates.log_absent,
    ).index
    refined, found = for_each_photo(scorer.refine)(candidates, chosen), chosen >= 0
    scores = candidates.animal_score * found[:, 0]
    return Instances(jnp.where(found[..., None], refined, 0.0)[:, None], scores[:, None])


def with_root(candidates: Candidates, roots: Float[Array, "b 4"]) -> Candidates:
    """The objects' boxes are given: each becomes the only root, and only parts are searched."""
    log_scores = jnp.pad(candidates.log_scores, ((0, 0), (0, 0), (0, 1)), constant_values=-jnp.inf)
    return candidates._replace(
        boxes=jnp.concatenate([candidates.boxes, roots[:, None]], axis=1),
        log_scores=log_scores.at[:, 0].set(-jnp.inf).at[:, 0, -1].set(0),
        animal_score=jnp.ones(len(roots)),
    )
