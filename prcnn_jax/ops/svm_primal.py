"""The SVM of `svm.py` for many rows: Newton's method, with conjugate gradients.

Only rows inside the margin have a gradient or curvature, so most passes read only those. Rows
are widened to float32 a block at a time, and no copy of the features is made.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from prcnn_jax.core.hardware import for_platform

_TOLERANCE = 3e-3
_MAX_NEWTON_STEPS = 200
_MAX_CG_STEPS = 100
_CG_REDUCTION = 0.3
_LINE_SEARCH_STEPS = 12
_CPU_BLOCK_VALUES = 1 << 20
_ACCELERATOR_BLOCK_VALUES = 1 << 26


@jax.jit
@jax.default_matmul_precision("highest")
def solve_primal(
    features: Float[Array, "n d"], costs: Float[Array, "n k"]
) -> tuple[Float[Array, "d+1 k"], Bool[Array, " k"]]:
    """Weights with the bias as their last row, and which columns converged.

    `costs` is each row's sign times its cost.
    """
    values = for_platform(cpu=_CPU_BLOCK_VALUES, accelerator=_ACCELERATOR_BLOCK_VALUES)
    block = min(len(features), max(values // features.shape[1], costs.shape[1], 16))
    signs = jnp.sign(costs)

    def curvature_at(scores: Array) -> Array:
        return jnp.where(signs * scores < 1, 2 * jnp.abs(costs), 0)

    def step(state: tuple) -> tuple:
        count, weights, scores, converged = state
        curvature = jnp.where(converged, 0, curvature_at(scores))
        pull = curvature * (scores - signs)
        weighted_sum = _summing_over(features, (curvature > 0).any(axis=1), block)
        gradient = weights + weighted_sum(lambda _, index: pull[index], weights)
        # The objective is 1-strongly convex, so |gradient| bounds the distance to the optimum.
        twice_objective = _dot(weights, weights) + _dot(pull, scores - signs)
        enough = _TOLERANCE**2 * twice_objective
        converged |= _dot(gradient, gradient) <= enough
        direction = _conjugate_gradients(
            lambda v: v + weighted_sum(lambda rows, index: curvature[index] * _apply(rows, v), v),
            jnp.where(converged, 0, -gradient),
            jnp.maximum(_CG_REDUCTION**2 * _dot(gradient, gradient), enough / 4),
        )
        direction = jnp.where(jnp.isfinite(gradient), direction, jnp.nan)  # ends the loop
        change = _scores(features, direction, block)

        def refine(_: Array, length: Array) -> Array:
            moved = scores + length * change
            bend = curvature_at(moved) * change
            slope = _dot(weights + length * direction, direction) + _dot(bend, moved - signs)
            return length - _ratio(slope, _dot(direction, direction) + _dot(bend, change))

        length = jax.lax.fori_loop(0, _LINE_SEARCH_STEPS, refine, jnp.ones_like(weights[0]))
        return count + 1, weights + length * direction, scores + length * change, converged

    start = jnp.zeros((features.shape[1] + 1, costs.shape[1]))
    _, weights, scores, converged = jax.lax.while_loop(
        lambda s: (s[0] < _MAX_NEWTON_STEPS) & ~s[3].all() & jnp.isfinite(s[2]).all(),
        step,
        (0, start, jnp.zeros_like(costs), jnp.zeros(costs.shape[1], bool)),
    )
    return jnp.where(jnp.isfinite(scores).all(), weights, jnp.nan), converged


def _conjugate_gradients(product: Callable[[Array], Array], target: Array, goal: Array) -> Array:
    """Solve product(x) = target for each column, until its squared residual is under `goal`."""

    def step(state: tuple) -> tuple:
        count, solution, residual, direction, size = state
        image = product(direction)
        length = jnp.where(size > goal, _ratio(size, _dot(direction, image)), 0)
        residual -= length * image
        new_size = _dot(residual, residual)
        turned = jnp.where(new_size > goal, residual + _ratio(new_size, size) * direction, 0)
        return count + 1, solution + length * direction, residual, turned, new_size

    return jax.lax.while_loop(
        lambda state: (state[0] < _MAX_CG_STEPS) & (state[4] > goal).any(),
        step,
        (0, jnp.zeros_like(target), target, target, _dot(target, target)),
    )[1]


def _summing_over(features: Array, chosen: Array, block: int) -> Callable[..., Array]:
    """A function that gives [X 1]' f(X, index) over the chosen rows X, in one pass."""
    count = chosen.sum()
    order = jnp.nonzero(chosen, size=len(chosen) + block)[0]

    def weighted_sum(coefficients: Callable[[Array, Array], Array], like: Array) -> Array:
        def add(i: Array, total: tuple[Array, Array]) -> tuple[Array, Array]:
            index = jax.lax.dynamic_slice_in_dim(order, i * block, block)
            rows = features[index].astype(jnp.float32)
            real = (i * block + jnp.arange(block) < count)[:, None]
            factors = jnp.where(real, coefficients(rows, index), 0)
            return total[0] + factors.T @ rows, total[1] + factors.sum(axis=0)

        zeros = jnp.zeros_like(like[:-1].T), jnp.zeros_like(like[-1])
        weights, bias = jax.lax.fori_loop(0, -(-count // block), add, zeros)
        return jnp.vstack([weights.T, bias])

    return weighted_sum


def _scores(features: Array, weights: Array, block: int) -> Array:
    def fill(i: Array, scores: Array) -> Array:
        # Both slices shift back alike at the end, so the last block overlaps the one before.
        rows = jax.lax.dynamic_slice_in_dim(features, i * block, block).astype(jnp.float32)
        return jax.lax.dynamic_update_slice_in_dim(scores, _apply(rows, weights), i * block, 0)

    blocks = jnp.where(weights.any(), -(-len(features) // block), 0)
    zeros = jnp.zeros((len(features), weights.shape[1]), weights.dtype)
    return jax.lax.fori_loop(0, blocks, fill, zeros)


def _apply(rows: Array, weights: Array) -> Array:
    return rows @ weights[:-1] + weights[-1]


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=0)


def _ratio(a: Array, b: Array) -> Array:
    return jnp.where(b == 0, 0, a / b)
