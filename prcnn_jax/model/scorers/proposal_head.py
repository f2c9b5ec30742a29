"""The scorer of `fast` and `accurate`: a learned head on one feature map of the photo."""

import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.records import Dataset
from prcnn_jax.model.scorers.protocol import Fit, Scorer, TrainingData
from prcnn_jax.model.types import MIN_ANIMAL_SCORE, STATIC, Candidates, Canvas
from prcnn_jax.model.windows import Pyramid, WindowFeatures, if_any_photo
from prcnn_jax.nets.network import Network
from prcnn_jax.proposals import learned
from prcnn_jax.proposals.learned import ProposalHead, Proposals
from prcnn_jax.storage.bundle import Bundle, join
from prcnn_jax.storage.cache import Cache

_SECOND_PASS_GROWTH = 1.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class HeadScorer(Scorer):
    network: Network
    head: ProposalHead
    features: WindowFeatures = field(metadata=STATIC)
    input_size: int = field(metadata=STATIC)
    limit: int = field(metadata=STATIC)
    tiny_part: float = field(metadata=STATIC)

    kind: ClassVar = "proposal_head"
    cost = 4

    @staticmethod
    def suits(dataset: Dataset, config: Config) -> bool:
        return dataset.has_boxes and config.proposals.method == "learned"

    @classmethod
    def fit(cls, data: TrainingData, config: Config) -> Fit:
        name, proposals = "proposal head", config.proposals
        train = functools.partial(_train, data, config)
        trained = data.cached(name, (config.learned, config.seed), train)
        head, features = (
            ProposalHead.restore(*trained.piece("head")),
            WindowFeatures.of(config.features),
        )
        own = (config.learned.input_size, proposals.limit, proposals.tiny_part)
        scorer = cls(data.network, head, features, *own)
        return Fit(scorer, data.parts, data.boxes[:, 0], {name: trained.piece("curves").arrays})

    def score(self, canvas: Canvas) -> Candidates:
        whole = self._map(canvas, canvas.frame)
        found = self._with_second_pass(canvas, self._proposals(canvas, whole))
        windows, slots = found.boxes.reshape(-1, 4), len(found.boxes)
        # The search takes one pool of windows; each of these is a candidate for its own slot only.
        own = jnp.eye(slots, dtype=bool)[:, :, None] & boxes.present(found.boxes)
        log_scores = jnp.where(own, found.log_scores, -jnp.inf).reshape(slots, -1)
        root = windows[log_scores[0].argmax()]
        descriptor = self.features.descriptor(self.network, canvas, whole, root)
        return Candidates(windows, log_scores, found.log_absent[1:], found.presence[0], descriptor)

    def describe(self, canvas: Canvas, root: Array) -> Array:
        return self.features.descriptor(self.network, canvas, self._map(canvas, canvas.frame), root)

    def refine(self, candidates: Candidates, chosen: Array) -> Array:
        windows = candidates.boxes
        vote = jax.vmap(learned.refine, (0, None, 0))
        return vote(windows[chosen], windows, candidates.log_scores)

    def _map(self, canvas: Canvas, region: Array) -> Pyramid:
        return Pyramid.of(self.network, canvas, region, [self.input_size])

    def _proposals(self, canvas: Canvas, pyramid: Pyramid) -> Proposals:
        grid = self.network.module.grid
        found = learned.propose(self.head, pyramid.maps[0], grid, self.limit)
        moved = boxes.reframe(found.boxes, pyramid.square, pyramid.region)
        return found._replace(boxes=boxes.intersect(moved, canvas.frame))

    def _with_second_pass(self, canvas: Canvas, first: Proposals) -> Proposals:
        """Tiny parts are the commonest misses, so the region round such an object is run again."""
        frame, best = canvas.frame, first.boxes[:, 0]
        tiny = boxes.area(best[1:]) < self.tiny_part**2 * boxes.area(frame)
        again = (first.presence[0] >= MIN_ANIMAL_SCORE) & tiny.any() & boxes.present(best[0])

        def second_pass() -> Proposals:
            around = boxes.intersect(boxes.grow(best[0], _SECOND_PASS_GROWTH), frame)
            second = self._proposals(canvas, self._map(canvas, jnp.where(again, around, frame)))
            better = again & (second.presence[0] >= MIN_ANIMAL_SCORE)
            return jax.tree.map(lambda new, old: jnp.where(better, new, old), second, first)

        return if_any_photo(again, second_pass, first)


def _train(data: TrainingData, config: Config, scratch: Cache) -> Bundle:
    """Store the feature maps of augmented views, then train the head on those."""
    # Prediction need not wait for OpenCV and Optax.
    from prcnn_jax.proposals.training import train_head
    from prcnn_jax.proposals.views import training_view, view_count

    examples, settings = len(data.boxes), config.learned
    count = view_count(examples, settings)
    order = np.random.default_rng(config.seed).permutation(examples)
    pixels_of = functools.lru_cache(maxsize=32)(data.pixels)

    def load(index: int) -> Any:
        example = int(order[index * examples // count])
        pixels = pixels_of(example)
        true = boxes.intersect(data.boxes[example], np.array([0, 0, *pixels.shape[1::-1]], "f4"))
        return training_view(pixels, true, index, config.seed, settings)

    name, grid = "feature maps", data.network.module.grid
    views = scratch.rows(name, name, lambda: data.over_views(name, _maps, load, count))
    head, curves = train_head(
        views["maps"], views["targets"], grid, settings, config.seed, data.progress
    )
    return join({}, {"head": Bundle(*head.export()), "curves": Bundle({}, curves)})


def _maps(pieces: tuple[Network], batch: Any) -> dict[str, Any]:
    pixels, targets = batch
    return {"maps": pieces[0].feature_map(pixels).astype(jnp.float16), "targets": targets}
