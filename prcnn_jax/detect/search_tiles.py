"""Every root's best score, visiting only the tiles of (root, part) pairs that can matter.

Windows are put in Z-order of their corners and cut into runs, so that a run's windows are
alike. A tile is one root with one run, and one comparison with the run's extremes rules it out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from prcnn_jax.detect.search_pairs import Problem, fits, pair_scores

RUN = 16
_WORD = 32


class Budget(NamedTuple):
    """A pair is skipped if the part's `cost` is over the root's `spare`."""

    spare: Float[Array, " n"]
    cost: Float[Array, " n"]


def root_totals(problem: Problem, budget: Budget, tiles_per_step: int) -> Float[Array, " n"]:
    """For each window as root, the best log score of the solutions within `budget`."""
    corners, scores, absent, prior, alpha, epsilon = problem
    windows = corners.shape[1]
    order = _z_order(corners, budget.cost <= budget.spare.max())
    run_corners = _in_runs(corners[:, order], 0)
    run_scores = _in_runs(scores[1:, order], -jnp.inf)
    words = _live_tiles(problem, budget.spare, run_corners, _in_runs(budget.cost[order], jnp.inf))
    ends = jnp.cumsum(jax.lax.population_count(words).astype(jnp.int32))
    step = min(tiles_per_step, windows * run_scores.shape[1])
    prior = jax.tree.map(lambda leaf: leaf[:, None, None], prior)

    def visit(i: Array, best: Array) -> Array:
        # The last tile fills the last step: a second visit changes no maximum.
        word, bit = _set_bits(words, ends, jnp.minimum(i * step + jnp.arange(step), ends[-1] - 1))
        root, run = word % windows, word // windows * _WORD + bit
        values = pair_scores(
            run_corners[:, run], run_scores[:, run], corners[:, root, None], prior, alpha, epsilon
        )
        return best.at[:, root].max(values.max(axis=-1))

    best = jnp.broadcast_to(absent[:, None], (len(absent), windows))
    totals = scores[0] + jax.lax.fori_loop(0, -(-ends[-1] // step), visit, best).sum(axis=0)
    return jnp.where(totals > -jnp.inf, totals, -jnp.inf)


def _z_order(corners: Array, wanted: Array) -> Array:
    """Indices along a Z-curve through the four corners, with unwanted windows last."""
    windows = corners.shape[1]
    index_bits = (windows - 1).bit_length()
    levels = min((31 - index_bits) // 4, 5)
    low, high = corners.min(axis=1, keepdims=True), corners.max(axis=1, keepdims=True)
    cells = ((corners - low) / (high - low + 1e-9) * (2**levels - 0.5)).astype(jnp.uint32)
    code = sum(
        (cells[axis] >> level & 1) << (4 * level + axis)
        for level in range(levels)
        for axis in range(4)
    )
    # One key that holds the index too sorts several times faster than a key and a value.
    keys = jnp.where(wanted, code, 1 << 4 * levels) << index_bits | jnp.arange(windows, dtype="u4")
    return jnp.sort(keys, stable=False) & (2**index_bits - 1)


def _in_runs(values: Array, filler: float | int, length: int = RUN) -> Array:
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % length)]
    return jnp.pad(values, padding, constant_values=filler).reshape(*values.shape[:-1], -1, length)


def _live_tiles(problem: Problem, spare: Array, corners: Array, cost: Array) -> Array:
    """A bit for each tile, flat. Bit b of word [w, root] is for run 32 w + b."""
    wanted = cost <= spare.max()
    near = jnp.where(wanted, corners[:2], -jnp.inf).max(axis=-1)
    far = jnp.where(wanted, corners[2:], jnp.inf).min(axis=-1)
    innermost = _in_runs(jnp.concatenate([near, far]), 0, _WORD)[..., None]
    cheapest = _in_runs(cost.min(axis=-1), jnp.inf, _WORD)[..., None]
    live = fits(innermost, problem.corners, problem.epsilon) & (cheapest <= spare)
    bits = jnp.uint32(1) << jnp.arange(_WORD, dtype=jnp.uint32)[:, None]
    return jnp.where(live, bits, 0).sum(axis=1, dtype=jnp.uint32).ravel()


def _set_bits(words: Array, ends: Array, ranks: Array) -> tuple[Array, Array]:
    """The word and place of set bits, by rank. `ends` counts those up to each word's end."""
    word = jnp.searchsorted(ends, ranks, side="right")
    bits, from_top = words[word], (ends[word] - ranks).astype(jnp.uint32)
    place = jnp.zeros_like(bits)
    for stride in (16, 8, 4, 2, 1):
        place += jnp.where(
            jax.lax.population_count(bits >> place + stride) >= from_top, stride, 0
        ).astype(jnp.uint32)
    return word.astype(jnp.uint32), place
