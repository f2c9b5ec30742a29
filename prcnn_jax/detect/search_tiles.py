"""Every root's best score, visiting only tiles of (root, part) pairs in which a part can fit.

Windows are put in Z-order of their corners and cut into runs, so that a run's windows are
alike. One comparison of two runs' extremes then rules out all their pairs.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from prcnn_jax.detect.search_pairs import Problem, fits, pair_scores

RUN = 32


def root_totals(problem: Problem, tiles_per_step: int) -> Float[Array, " n"]:
    """For each window, the best log score of a solution that has it as root."""
    corners, scores, absent, prior, alpha, epsilon = problem
    windows, parts = corners.shape[1], len(absent)
    order = _z_order(corners, (scores > -jnp.inf).any(axis=0))
    corners, scores = _in_runs(corners[:, order], 1), _in_runs(scores[:, order], -jnp.inf)
    runs = corners.shape[1]

    live = _live_tiles(corners, scores > -jnp.inf, epsilon)
    step = min(tiles_per_step, live.size)
    # The list's filler is tile 0. Visiting a tile needlessly, or twice, changes no maximum.
    tiles = jnp.nonzero(live.ravel(), size=live.size)[0]

    def visit(i: Array, best: Array) -> Array:
        some = jax.lax.dynamic_slice_in_dim(tiles, i * step, step)
        part, root_run, part_run = jnp.unravel_index(some, live.shape)
        values = pair_scores(
            corners[:, part_run, :, None],
            scores[1 + part, part_run, :, None],
            corners[:, root_run, None, :],
            jax.tree.map(lambda leaf: leaf[part, None, None], prior),
            alpha,
            epsilon,
        )
        return best.at[part, root_run].max(values.max(axis=1))

    best = jnp.broadcast_to(absent[:, None, None], (parts, runs, RUN))
    best = jax.lax.fori_loop(0, -(-live.sum() // step), visit, best)
    totals = (scores[0] + best.sum(axis=0)).ravel()[:windows]
    return jnp.zeros_like(totals).at[order].set(jnp.where(totals > -jnp.inf, totals, -jnp.inf))


def _z_order(corners: Array, wanted: Array) -> Array:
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
    code = jnp.where(wanted, code, 1 << 4 * levels)
    keys = jnp.sort(code << index_bits | jnp.arange(windows, dtype=jnp.uint32), stable=False)
    return keys & (2**index_bits - 1)


def _in_runs(rows: Array, filler: float | int) -> Array:
    padded = jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % RUN)), constant_values=filler)
    return padded.reshape(len(rows), -1, RUN)


def _live_tiles(corners: Array, candidate: Array, epsilon: Array) -> Array:
    """[part, root run, part run]: False where no candidate of the part fits any of the roots."""
    lowest = jnp.where(candidate, corners[:, None], jnp.inf).min(axis=-1)
    highest = jnp.where(candidate, corners[:, None], -jnp.inf).max(axis=-1)
    outer = jnp.concatenate([lowest[:2, 0], highest[2:, 0]])
    inner = jnp.concatenate([highest[:2, 1:], lowest[2:, 1:]])
    used = candidate.any(axis=-1)
    can_fit = fits(inner[:, :, None, :], outer[:, None, :, None], epsilon)
    return can_fit & used[0, :, None] & used[1:, None, :]
