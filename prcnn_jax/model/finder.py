"""The part finder: scored windows, then the geometric search among them."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.detect.priors import MixturePrior, NeighbourIndex, neighbour_prior
from prcnn_jax.detect.search import search
from prcnn_jax.detect.windows import Detectors, margins
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.model.features import WindowFeatures, for_each_photo, if_any_photo
from prcnn_jax.nets.network import Network
from prcnn_jax.proposals.learned import ProposalHead, Proposals, propose, refine

PRESENT = 0.5
"""The least `presence` at which a photo holds an animal."""

# Below any window's score: under detectors a part is absent only when nothing fits in the root.
_LAST_RESORT = -1e3
_CLOSER = 1.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Finder:
    config: Config = field(metadata={"static": True})
    parts: tuple[str, ...] = field(metadata={"static": True})
    seen: frozenset[str] = field(metadata={"static": True})
    """Hashes of the photos that it learned from."""
    network: Network
    scorer: Detectors | ProposalHead
    prior: MixturePrior | NeighbourIndex | None

    def with_dtype(self, dtype: Any) -> "Finder":
        return dataclasses.replace(self, network=self.network.with_dtype(dtype))


class Windows(NamedTuple):
    """All that the search needs of a photo, under any prior."""

    boxes: Any
    """[n, 4]"""
    log_scores: Any
    """[slots, n]; -inf where a window is no candidate"""
    log_absent: Any
    """[parts]"""
    presence: Any
    """How likely it is that there is an animal."""
    descriptor: Any
    """[d], of the top-scoring root"""


class Located(NamedTuple):
    boxes: Any
    """[slots, 4]"""
    presence: Any


def score_windows(finder: Finder, photo: WindowFeatures) -> Windows:
    if isinstance(finder.scorer, Detectors):
        scored = _detect(finder.scorer, photo)
    else:
        scored = _propose(finder.scorer, photo)
    log_scores = jnp.where(boxes.present(scored.boxes), scored.log_scores, -jnp.inf)
    top_root = scored.boxes[jnp.argmax(log_scores[0])]
    return scored._replace(log_scores=log_scores, descriptor=photo.descriptors(top_root[None])[0])


def _detect(detectors: Detectors, photo: WindowFeatures) -> Windows:
    windows = photo.canvas.proposals
    margin = margins(detectors, photo.of(windows)).T
    best_root = jnp.max(margin[0], where=boxes.present(windows), initial=-jnp.inf)
    presence = jax.nn.sigmoid(best_root - detectors.thresholds[0])
    absent = jnp.full(len(margin) - 1, _LAST_RESORT)
    return Windows(windows, jax.nn.log_sigmoid(margin), absent, presence, None)


def _propose(head: ProposalHead, photo: WindowFeatures) -> Windows:
    frame, config = photo.canvas.frame, photo.config

    def within(region: Float[Array, "4"], feature_map: Array) -> Proposals:
        found = propose(head, feature_map, photo.network.module.grid, config.proposals.limit)
        moved = boxes.reframe(found.boxes, photo.square, region)
        return found._replace(boxes=boxes.intersect(moved, frame))

    first = within(frame, photo.square_map)
    best, shown = first.boxes[:, 0], first.presence >= PRESENT
    tiny = boxes.area(best[1:]) < config.proposals.tiny_part**2 * boxes.area(frame)
    again = shown[0] & tiny.any() & boxes.present(best[0])

    def closer() -> Proposals:
        region = jnp.where(again, boxes.intersect(boxes.grow(best[0], _CLOSER), frame), frame)
        second = within(region, photo.map_of(region, config.learned.input_size))
        better = again & (second.presence[0] >= PRESENT)
        return jax.tree.map(lambda new, old: jnp.where(better, new, old), second, first)

    found = if_any_photo(again, closer, first)
    windows, slots = found.boxes.reshape(-1, 4), len(found.boxes)
    # The search takes one pool of windows; each of these is a candidate for its own slot only.
    own = jnp.eye(slots, dtype=bool)[:, :, None]
    log_scores = jnp.where(own, found.log_scores, -jnp.inf).reshape(slots, -1)
    return Windows(windows, log_scores, found.log_absent[1:], found.presence[0], None)


def with_root(windows: Windows, root: np.ndarray, descriptor: np.ndarray) -> Windows:
    """The object's box is given: it becomes the only root, and only parts are searched.

    This is host code. Compiled together with the `box` search, JAX 0.10's CPU backend got it wrong.
    """
    log_scores = np.pad(windows.log_scores, ((0, 0), (0, 1)), constant_values=-np.inf)
    log_scores[0, :-1], log_scores[0, -1] = -np.inf, 0
    candidates = np.concatenate([windows.boxes, root[None]])
    return Windows(candidates, log_scores, windows.log_absent, np.float32(1), descriptor)


def choose(finder: Finder, windows: Windows) -> Located:
    """The best root and parts, for a batch of photos."""
    settings, prior = finder.config.search, finder.prior
    if isinstance(prior, NeighbourIndex):
        index = prior
        prior = jax.vmap(lambda d: neighbour_prior(index, d, settings.neighbours))(
            windows.descriptor
        )
    found = search(
        windows.boxes,
        windows.log_scores,
        prior,
        alpha=settings.alpha,
        epsilon=math.inf if settings.prior == "null" else settings.epsilon,
        valid=boxes.present(windows.boxes),
        absent=windows.log_absent,
    )
    chosen = jnp.take_along_axis(windows.boxes, found.index[..., None], axis=1)
    keep = found.index >= 0
    if isinstance(finder.scorer, Detectors):
        log_scores = jnp.take_along_axis(windows.log_scores, found.index[..., None], axis=2)[..., 0]
        keep &= (log_scores >= jax.nn.log_sigmoid(finder.scorer.thresholds)).at[:, 0].set(True)
    else:
        each_slot = jax.vmap(refine, (0, None, 0))
        chosen = jax.vmap(each_slot)(chosen, windows.boxes, windows.log_scores)
    return Located(jnp.where(keep[..., None], chosen, 0.0), windows.presence * keep[:, 0])


def locate(finder: Finder, canvases: Canvas) -> Located:
    """From a batch of pixels to boxes."""

    def score(canvas: Canvas) -> Windows:
        return score_windows(finder, WindowFeatures(finder.network, finder.config, canvas))

    return choose(finder, for_each_photo(score)(canvases))
