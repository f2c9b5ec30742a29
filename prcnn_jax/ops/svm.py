"""Linear SVMs with the squared hinge loss, many columns at once.

For each column, with signs y and row weights u, the objective is liblinear's:

    (|w|^2 + b^2) / 2 + c * sum over rows of u * max(0, 1 - y (w.x + b))^2
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Real

from prcnn_jax.core.errors import InputError
from prcnn_jax.ops.svm_dual import solve_dual
from prcnn_jax.ops.svm_primal import solve_primal

# Past this, making the Gram matrix costs more than all the primal solver's passes.
_GRAM_ROWS_PER_COLUMN = 1000
# With few rows a feature the primal problem is badly conditioned, so the dual takes those too,
# while its matrices stay under 2 GB.
_GRAM_ROWS_PER_FEATURE, _GRAM_ROWS = 4, 12_000


class LinearSVM(NamedTuple):
    weights: Float[Array | np.ndarray, "d k"]
    bias: Float[Array | np.ndarray, " k"]
    converged: Bool[Array | np.ndarray, " k"]


def fit_svm(
    features: Float[Array | np.ndarray, "n d"],
    targets: Real[Array | np.ndarray, "_ k"],
    c: float | int,
) -> LinearSVM:
    """Fit one SVM for each column of `targets`; the result holds NumPy arrays.

    A target is the row's sign times its weight, so 0 leaves the row out of that column.
    `features` may be float16.
    """
    (rows, width), columns = features.shape, targets.shape[1]
    if len(targets) != rows or rows == 0:
        raise InputError(
            f"An SVM needs one row of targets for each row of features, and at least one: "
            f"got {len(targets)} and {rows}."
        )
    costs = np.asarray(targets, np.float32) * np.float32(c)
    few_rows = rows < max(width, min(_GRAM_ROWS_PER_FEATURE * width, _GRAM_ROWS))
    few_rows &= rows <= _GRAM_ROWS_PER_COLUMN * columns
    solution, converged = jax.device_get(
        (solve_dual if few_rows else solve_primal)(features, costs)
    )
    if not np.isfinite(solution).all():
        raise InputError(
            "The SVM's features hold NaN or infinite values. If a network was fine-tuned, "
            "lower its learning rate."
        )
    return LinearSVM(solution[:-1], solution[-1], converged)


def decision(
    svm: LinearSVM, features: Float[Array | np.ndarray, "*rows d"]
) -> Float[Array, "*rows k"]:
    """w.x + b for all rows and columns, in one product."""
    return jnp.matmul(features, svm.weights, precision="highest") + svm.bias
