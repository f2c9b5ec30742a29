"""Learned proposals: a small head turns one feature map into scored boxes for every part.

Each cell of the map gives, for each slot (the object, then its parts), a score, a box, and how
far each edge of that box is to be trusted. The scores of a slot are one softmax over the cells
and "absent".
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from prcnn_jax.core import boxes as geometry

_CELL_OUTPUTS = 9
_HYPOTHESES = 5
"""Boxes proposed for a cell: its own, and others near it."""
_SCATTER = 0.11
"""How far those others' edges stray, as a share of the box's side."""
_AGREEMENT = 3.0
"""A cell's say in another's box grows with this power of their IoU."""
_REFINE_OVERLAP = 0.5


class Cells(NamedTuple):
    """What every cell of one map says of every slot."""

    logits: Float[Array, "slots cells"]
    """Against 0 for "absent"."""
    boxes: Float[Array, "slots cells 4"]
    trust: Float[Array, "slots cells 4"]
    """Each edge's log weight in a vote."""


class Proposals(NamedTuple):
    boxes: Float[Array, "slots limit 4"]
    """Best first, in the pixels of the backbone's input."""
    log_scores: Float[Array, "slots limit"]
    """A slot's best is the log of its `presence`."""
    log_absent: Float[Array, "slots"]
    presence: Float[Array, "slots"]


_dense = functools.partial(nn.Dense, precision="highest")


class _Block(nn.Module):
    """A residual 1 x 3 and 3 x 1 convolution, as products: XLA trains those far faster on a CPU."""

    dilation: int

    @nn.compact
    def __call__(self, x: Float[Array, "b rows columns w"]) -> Float[Array, "b rows columns w"]:
        hidden = nn.relu(_dense(x.shape[-1], name="across")(self._with_neighbours(x, axis=2)))
        return x + _dense(x.shape[-1], name="down")(self._with_neighbours(hidden, axis=1))

    def _with_neighbours(self, x: Array, axis: int) -> Array:
        def shifted(step: int) -> Array:
            padding = [(step, -step, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
            return jax.lax.pad(x, jnp.zeros((), x.dtype), padding)

        step = min(self.dilation, x.shape[axis])
        return jnp.concatenate([shifted(step), x, shifted(-step)], axis=-1)


class _Layers(nn.Module):
    width: int
    outputs: int
    dilations: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "b rows columns c"]) -> Float[Array, "b rows columns o"]:
        x = _dense(self.width, name="embed")(x)
        for i, dilation in enumerate(self.dilations):
            x = _Block(dilation, name=f"blocks.{i}")(x)
        return _dense(self.outputs, name="output")(nn.relu(x))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProposalHead:
    dilations: tuple[int, ...] = field(metadata={"static": True})
    params: dict[str, Any]
    mean: Float[Array | np.ndarray, " c"]
    """Of each channel of the training maps; likewise the deviation."""
    deviation: Float[Array | np.ndarray, " c"]

    @classmethod
    def untrained(
        cls,
        mean: Float[np.ndarray, "c"],
        deviation: Float[np.ndarray, "c"],
        slots: int,
        width: int,
        dilations: tuple[int, ...],
        rng: np.random.Generator,
    ) -> Self:
        """A head for features whose channels have this mean and deviation."""
        layers = {"embed": (len(mean), width, 1.0), "output": (width, slots * _CELL_OUTPUTS, 0.05)}
        for i in range(len(dilations)):
            layers[f"blocks.{i}.across"] = (3 * width, width, 1.0)
            layers[f"blocks.{i}.down"] = (3 * width, width, 0.5)
        arrays = {"mean": mean, "deviation": deviation}
        for name, (inputs, outputs, gain) in layers.items():
            arrays[f"{name}.kernel"] = rng.normal(0, gain / inputs**0.5, (inputs, outputs))
            arrays[f"{name}.bias"] = np.zeros(outputs)
        return cls.restore({"dilations": dilations}, arrays)

    @classmethod
    def restore(cls, architecture: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `export`. The arrays may have been stored as float16."""
        floats = {name: np.asarray(array, np.float32) for name, array in arrays.items()}
        mean, deviation = floats.pop("mean"), floats.pop("deviation")
        # A block's own name, such as "blocks.0", holds a dot.
        params = unflatten_dict({tuple(name.rsplit(".", 2)): x for name, x in floats.items()})
        return cls(tuple(architecture["dilations"]), params, mean, deviation)

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The architecture as JSON, and the float32 weights by stable names."""
        arrays = flatten_dict(self.params, sep=".") | {
            "mean": self.mean,
            "deviation": self.deviation,
        }
        return {"dilations": list(self.dilations)}, jax.device_get(arrays)

    def __call__(
        self,
        maps: Float[Array, "b rows columns c"],
        grid: tuple[float, float],
        dropout: Float[Array, "b 1 1 c"] | float = 1.0,
    ) -> Cells:
        """`Cells` with a leading batch axis."""
        batch, rows, columns, _ = maps.shape
        x = (maps.astype(jnp.float32) - self.mean) * (dropout / self.deviation)
        width, outputs = self.params["output"]["kernel"].shape
        raw: Any = _Layers(width, outputs, self.dilations).apply({"params": self.params}, x)
        raw = raw.reshape(batch, rows * columns, -1, _CELL_OUTPUTS).swapaxes(1, 2)
        # sinh is linear near zero and exponential far off: fine steps close by, and a long reach.
        reach = jnp.sinh(jnp.clip(raw[..., 1:5] + 1, -6, 6)) * grid[1]
        centres = cell_centres(rows, columns, grid)
        near, far = centres - reach[..., :2], centres + reach[..., 2:]
        boxes = jnp.concatenate([near, far], axis=-1)
        return Cells(raw[..., 0] - np.log(rows * columns), boxes, raw[..., 5:])


def cell_centres(rows: int, columns: int, grid: tuple[float, float]) -> Float[np.ndarray, "n 2"]:
    """(x, y) of each cell, row by row."""
    first, stride = grid
    return (first + stride * np.indices((rows, columns))[::-1].reshape(2, -1).T).astype(np.float32)


def vote_on_edges(
    queries: Float[Array, "q 4"], boxes: Float[Array, "n 4"], trust: Float[Array, "n 4"]
) -> Float[Array, "q 4"]:
    """Take each edge of each query from the cells that agree with the query and see that edge.

    A cell on the breast knows which bird it is on; one on the tail knows where that bird ends.
    """
    overlap = jax.lax.stop_gradient(geometry.pairwise_iou(queries, boxes))
    weights = jax.nn.softmax(_AGREEMENT * jnp.log(overlap + 1e-4)[:, None] + trust.T)
    return (weights * boxes.T).sum(axis=-1)


def propose(
    head: ProposalHead,
    feature_map: Float[Array, "rows columns c"],
    grid: tuple[float, float],
    limit: int,
) -> Proposals:
    """The best `limit` boxes for each slot of one image, or fewer if its map is small."""
    cells = Cells(*(rows[0] for rows in head(feature_map[None], grid)))
    count = min(-(-limit // _HYPOTHESES), cells.logits.shape[1])
    logits, best = jax.lax.top_k(cells.logits, count)
    own = jnp.take_along_axis(cells.boxes, best[..., None], axis=1)
    voted = jax.vmap(vote_on_edges)(own, cells.boxes, cells.trust)

    strays = _strays(count)
    sides = jnp.tile(geometry.sides(voted), 2)
    boxes = (voted[:, :, None] + _SCATTER * strays * sides[:, :, None]).reshape(len(best), -1, 4)
    boxes = geometry.from_centres(geometry.centres(boxes), jnp.maximum(geometry.sides(boxes), 1))

    log_odds = jax.nn.logsumexp(cells.logits, axis=1)
    peaked = logits - logits[:, :1] + jax.nn.log_sigmoid(log_odds)[:, None]
    scores = (peaked[..., None] - (strays**2).sum(axis=-1) / 2).reshape(len(best), -1)
    scores, order = jax.lax.top_k(scores, min(limit, scores.shape[1]))
    return Proposals(
        jnp.take_along_axis(boxes, order[..., None], axis=1),
        scores,
        jax.nn.log_sigmoid(-log_odds),
        jax.nn.sigmoid(log_odds),
    )


def refine(
    chosen: Float[Array, "4"], boxes: Float[Array, "n 4"], log_scores: Float[Array, "n"]
) -> Float[Array, "4"]:
    """The mean of the boxes that overlap the chosen one, weighted by their scores."""
    votes = jnp.where(geometry.iou(chosen, boxes) >= _REFINE_OVERLAP, log_scores, -jnp.inf)
    voted = (jax.nn.softmax(votes)[:, None] * boxes).sum(axis=0)
    return jnp.where(jnp.isfinite(votes.max()), voted, chosen)


def _strays(count: int) -> Float[np.ndarray, "count hypotheses 4"]:
    """Fixed normal draws: none, then opposite pairs, so that their vote moves nothing."""
    # RandomState's stream, unlike a Generator's, is the same in every NumPy release.
    draws = np.random.RandomState(0).standard_normal((count, _HYPOTHESES // 2, 4))
    return np.concatenate([np.zeros((count, 1, 4)), draws, -draws], axis=1, dtype=np.float32)
