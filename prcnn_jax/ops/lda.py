"""Linear discriminant analysis with a shrunk covariance, for several shrinkages at once.

With m a class's mean less the mean of all classes, and C the covariance within classes:

    w = (C + shrinkage * variance * I)^-1 m,    score = w.(x - centre) / sqrt(w.m)

`variance` is that of an average feature. The score is a cosine in whitened space, up to a factor
that all classes share. The textbook's offset of -w.m / 2 would count against a class with few
examples, because noise lengthens its mean.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import cho_factor, cho_solve


def class_means(
    features: Float[np.ndarray, "n d"], labels: Int[np.ndarray, " n"], classes: int
) -> Float[np.ndarray, "classes d"]:
    """Zeros for a class without examples."""
    members = (labels == np.arange(classes)[:, None]).astype(np.float32)
    return members @ features / np.maximum(members.sum(axis=1, keepdims=True), 1)


def fit_lda(
    features: Float[np.ndarray, "n d"],
    labels: Int[np.ndarray, " n"],
    classes: int,
    shrinkages: Sequence[float],
) -> tuple[Float[np.ndarray, "fits d classes"], Float[np.ndarray, "fits classes"]]:
    """Weights and offsets for each shrinkage. A class without examples scores 0."""
    count, width = features.shape
    weights = np.zeros((len(shrinkages), width, classes), np.float32)
    seen = np.bincount(labels, minlength=classes) > 0
    if seen.sum() < 2 or (features == features[0]).all():
        return weights, np.zeros_like(weights[:, 0])
    means = class_means(features, labels, classes)
    centre = means[seen].mean(axis=0)
    targets = ((means - centre) * seen[:, None]).T
    residuals = means[labels]
    residuals -= features
    residuals /= np.sqrt(np.float32(count))
    # With fewer rows than features, Woodbury's identity solves among the rows.
    few = count < width
    moments = residuals @ residuals.T if few else residuals.T @ residuals
    variance = (np.trace(moments) + np.square(targets).sum() / seen.sum()) / width
    right = residuals @ targets if few else targets
    for fit, shrinkage in zip(weights, shrinkages, strict=True):
        ridge = np.float32(shrinkage * variance)
        solved = _solve_ridge(moments, ridge, right)
        directions = (targets - residuals.T @ solved) / ridge if few else solved
        lengths = np.sqrt(np.maximum((directions * targets).sum(axis=0), 1e-12))
        fit[:] = directions * (lengths[seen].mean() / lengths)
    return weights, -centre @ weights


def _solve_ridge(matrix: np.ndarray, ridge: np.floating, right: np.ndarray) -> np.ndarray:
    shifted = matrix.copy()
    shifted[np.diag_indices_from(shifted)] += ridge
    factor = cho_factor(shifted.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, right, check_finite=False)
