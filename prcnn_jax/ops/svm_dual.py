"""The SVM of `svm.py` for fewer rows than features: ADMM on the dual, with the Gram matrix.

With w = X'a, G = XX' + 1 and a cost s for each row, the dual is

    minimise  a'Ga / 2  +  sum over rows of (a^2 / 4s - y a)   with y a >= 0.

ADMM takes the two terms in turn. The first is one product with an inverse that all columns
share, and the second is solved row by row.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Bool, Float

_MARGIN_TOLERANCE = 1e-4
_MAX_STEPS = 5000
_RELAXATION = 1.7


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
    penalty = 0.3 * variance + jnp.minimum(ridge.min(), gram.mean())
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    smoother = cho_solve(cho_factor(gram / penalty + identity), identity)

    def step(state: tuple) -> tuple:
        count, point, _, _ = state
        feasible = signs * jnp.maximum(penalty * signs * point + 1, 0) / (penalty + ridge)
        smooth = smoother @ (2 * feasible - point)
        error = penalty * jnp.abs(smooth - feasible).max(axis=0)
        return count + 1, point + _RELAXATION * (smooth - feasible), smooth, error

    zeros = jnp.zeros_like(costs)
    _, _, dual, error = jax.lax.while_loop(
        lambda state: (state[0] < _MAX_STEPS) & (state[3] > _MARGIN_TOLERANCE).any(),
        step,
        (0, zeros, zeros, jnp.full_like(costs[0], jnp.inf)),
    )
    return jnp.vstack([(dual.T @ features).T, dual.sum(axis=0)]), error <= _MARGIN_TOLERANCE
