"""The SVM of `svm.py` for few rows: ADMM on the dual, with the Gram matrix.

With w = X'a, G = XX' + 1 and a cost s for each row, the dual is

    minimise  a'Ga / 2  +  sum over rows of (a^2 / 4s - y a)   with y a >= 0.

ADMM takes the two terms in turn. The first is one product with an inverse that all columns
share, and the second is solved row by row. Nesterov's momentum, dropped whenever the residual
grows, cuts the steps to a third.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

_MARGIN_TOLERANCE = 1e-4
_MAX_STEPS = 5000
_ROUNDING = 1e-6


class _State(NamedTuple):
    steps: Array
    point: Float[Array, "n k"]
    landed: Float[Array, "n k"]
    """The last step's point before momentum."""
    streak: Float[Array, " k"]
    residual: Float[Array, " k"]
    dual: Float[Array, "n k"]
    converged: Bool[Array, " k"]


@jax.jit
@jax.default_matmul_precision("highest")
def solve_dual(
    features: Float[Array, "n d"], costs: Float[Array, "n k"]
) -> tuple[Float[Array, "d+1 k"], Bool[Array, " k"]]:
    """Weights with the bias as their last row, and which columns converged.

    `costs` is each row's sign times its cost.
    """
    features = features.astype(jnp.float32)
    gram = features @ features.T + 1
    signs, ridge = jnp.sign(costs), 1 / (2 * jnp.abs(costs))
    # ADMM is quickest with a penalty amid the spectrum, leaving aside the rows' common mean.
    variance = jnp.maximum(jnp.diag(gram).mean() - gram.mean(), 1e-4 * gram.mean())
    penalty = 0.2 * variance + jnp.minimum(ridge.min(), gram.mean())
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    smoother = cho_solve(cho_factor(gram / penalty + identity), identity)

    def step(state: _State) -> _State:
        feasible = signs * jnp.maximum(penalty * signs * state.point + 1, 0) / (penalty + ridge)
        dual = smoother @ (2 * feasible - state.point)
        move = dual - feasible
        landed, residual = state.point + move, jnp.square(move).sum(axis=0)
        streak = jnp.where(residual > state.residual, 0, state.streak + 1)
        point = landed + streak / (streak + 3) * (landed - state.landed)
        # Copies of a row under two labels have large duals, whose rounding never dies away.
        enough = _MARGIN_TOLERANCE / penalty + _ROUNDING * jnp.abs(dual).max(axis=0)
        converged = ~(jnp.abs(move) > enough).any(axis=0)
        dual = jnp.where(state.converged, state.dual, dual)
        converged |= state.converged
        return _State(state.steps + 1, point, landed, streak, residual, dual, converged)

    zeros, each = jnp.zeros_like(costs), jnp.zeros_like(costs[0])
    *_, dual, converged = jax.lax.while_loop(
        lambda state: (state.steps < _MAX_STEPS) & ~state.converged.all(),
        step,
        _State(jnp.int32(0), zeros, zeros, each, each, zeros, each > 0),
    )
    return jnp.vstack([(dual.T @ features).T, dual.sum(axis=0)]), converged
