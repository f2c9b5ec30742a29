"""Gaussians and their mixtures in a few dimensions: fits over masked rows, and densities.

Nothing here is a matrix product or a LAPACK call. Coordinates are unrolled, so that a density
fuses into its caller's loop and keeps float32 precision on every device.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, ScalarLike

_RESTARTS = 4
_MAX_STEPS = 300
_TOLERANCE = 1e-5
# Stands for the log of zero, and stays finite when scaled or subtracted from itself.
_LOG_ZERO = -1e30
# A minimax polynomial for the eighth root of log(1 + exp(-x)) from 0 to 13, highest power first.
_SOFTPLUS_RANGE = 13.0
_SOFTPLUS_ROOT = (
    *(-3.11428372e-09, 1.53234836e-07, -3.09718962e-06, 3.28083806e-05, -1.85778190e-04),
    *(4.05876373e-04, 1.22749677e-03, -5.62133221e-03, -8.61309022e-02, 9.55219269e-01),
)


class Mixture(NamedTuple):
    weights: Float[Array, "*batch k"]
    means: Float[Array, "*batch k d"]
    covariances: Float[Array, "*batch k d d"]


class Whitened(NamedTuple):
    """Components as log density = log_peak - |matrix x - offset|^2, with `matrix` triangular."""

    log_peak: Float[Array, "*batch k"]
    matrix: Float[Array, "*batch k d d"]
    offset: Float[Array, "*batch k d"]


def whiten(mixture: Mixture) -> Whitened:
    weights, means, covariances = mixture
    size = means.shape[-1]
    # Eliminating in [covariance | identity] leaves the inverse Cholesky factor on the right.
    rest = jnp.concatenate(
        [covariances, jnp.broadcast_to(jnp.eye(size, dtype=means.dtype), covariances.shape)], -1
    )
    rows = []
    for i in range(size):
        row = rest[..., i, :] * jax.lax.rsqrt(rest[..., i, i, None])
        rest -= row[..., :size, None] * row[..., None, :]
        rows.append(row[..., size:])
    matrix = jnp.stack(rows, axis=-2) / math.sqrt(2)
    log_scale = jnp.log(jnp.diagonal(matrix, axis1=-2, axis2=-1) / math.sqrt(math.pi)).sum(-1)
    log_peak = jnp.maximum(jnp.log(weights), _LOG_ZERO) + log_scale
    return Whitened(log_peak, matrix, (matrix * means[..., None, :]).sum(-1))


def log_density(mixture: Whitened, coordinates: Sequence[Array]) -> Array:
    """The mixture's log density. Its batch axes broadcast against each coordinate's array."""
    return functools.reduce(_log_add_exp, _log_components(mixture, coordinates))


def log_density_bound(mixture: Whitened) -> Array:
    """A value that the log density nowhere exceeds."""
    return jax.nn.logsumexp(mixture.log_peak, axis=-1)


def fit_gaussian(
    rows: Float[Array, "n d"], mask: Bool[Array, " n"], ridge: ScalarLike
) -> tuple[Float[Array, " d"], Float[Array, "d d"]]:
    """The mean and covariance of the rows in `mask`, with `ridge` added to each variance."""
    _, means, covariances = _maximise(jnp.where(mask[:, None], rows, 0), mask[None] * 1.0, ridge)
    return means[0], covariances[0]


@functools.partial(jax.jit, static_argnames="components")
def fit_mixture(
    rows: Float[Array, "n d"],
    mask: Bool[Array, " n"],
    components: int,
    ridge: ScalarLike,
    key: Array,
) -> tuple[Mixture, Bool[Array, ""]]:
    """The likeliest of a few runs of EM on the rows in `mask`, and whether that run converged.

    A component that gets no rows has a mean of zero and, if any other has rows, next to no weight.
    """
    rows = jnp.where(mask[:, None], rows, 0)

    def step(state: tuple) -> tuple:
        count, shares, likelihood, _ = state
        fitted = whiten(_maximise(rows, shares, ridge))
        each = jax.tree.map(lambda leaf: leaf[:, None, None], fitted)
        (terms,) = _log_components(each, list(rows.T))
        total = jax.nn.logsumexp(terms, axis=0)
        mean = jnp.where(mask, total, 0).sum() / jnp.maximum(mask.sum(), 1)
        return count + 1, jnp.exp(terms - total) * mask, mean, jnp.abs(mean - likelihood)

    def run(key: Array) -> tuple:
        return jax.lax.while_loop(
            lambda state: (state[0] < _MAX_STEPS) & (state[3] > _TOLERANCE),
            step,
            (0, _first_shares(rows, mask, components, key), -jnp.inf, jnp.inf),
        )

    _, shares, likelihoods, changes = jax.vmap(run)(jax.random.split(key, _RESTARTS))
    best = likelihoods.argmax()
    return _maximise(rows, shares[best], ridge), changes[best] <= _TOLERANCE


def _log_components(mixture: Whitened, coordinates: Sequence[Array]) -> list[Array]:
    terms = []
    for k in range(mixture.log_peak.shape[-1]):
        term = mixture.log_peak[..., k]
        for i in range(len(coordinates)):
            residual = mixture.offset[..., k, i]
            for j in range(i + 1):
                residual -= mixture.matrix[..., k, i, j] * coordinates[j]
            term -= residual * residual
        terms.append(term)
    return terms


def _log_add_exp(a: Array, b: Array) -> Array:
    """log(exp(a) + exp(b)) to within 2e-6, in a third of the work that exp and log take."""
    # Unlike minimum and maximum, a selection spends no instructions on NaN.
    gap = jnp.abs(a - b)
    gap = jnp.where(gap < _SOFTPLUS_RANGE, gap, _SOFTPLUS_RANGE)
    root = jnp.asarray(_SOFTPLUS_ROOT[0])
    for coefficient in _SOFTPLUS_ROOT[1:]:
        root = root * gap + coefficient
    return jnp.where(a > b, a, b) + root**8


def _maximise(rows: Array, shares: Array, ridge: ScalarLike) -> Mixture:
    """The best mixture when component k holds shares[k, n] of row n."""
    counts = shares.sum(axis=1) + 1e-10
    shares = (shares / counts[:, None])[..., None]
    means = (shares * rows).sum(axis=1)
    centred = rows - means[:, None]
    scatter = (shares[..., None] * (centred[..., None] * centred[..., None, :])).sum(axis=1)
    return Mixture(counts / counts.sum(), means, scatter + ridge * jnp.eye(rows.shape[1]))


def _first_shares(rows: Array, mask: Array, components: int, key: Array) -> Array:
    """Give each row to the nearest of centres drawn as in k-means++."""

    def draw(nearest: Array, noise: Array) -> tuple[Array, Array]:
        centre = rows[jnp.where(mask, jnp.log(nearest + 1e-30) + noise, -jnp.inf).argmax()]
        distances = jnp.square(rows - centre).sum(axis=1)
        return jnp.minimum(nearest, distances), distances

    far = jnp.full(len(rows), 4 * jnp.square(rows).sum(axis=1).max())
    _, distances = jax.lax.scan(draw, far, jax.random.gumbel(key, (components, len(rows))))
    return jax.nn.one_hot(distances.argmin(axis=0), components, axis=0) * mask
