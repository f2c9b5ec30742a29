"""Checking the search's arguments, and putting them in the form that its kernels take."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from prcnn_jax.core.boxes import present
from prcnn_jax.core.errors import InputError
from prcnn_jax.detect.priors import MixturePrior
from prcnn_jax.detect.search_pairs import Problem
from prcnn_jax.ops.gaussians import Mixture, whiten

MAX_WINDOWS = 100_000


class Inputs(NamedTuple):
    boxes: Any
    log_scores: Any
    prior: Mixture | None
    alpha: Any
    epsilon: Any
    valid: Any
    absent: Any


def checked(
    boxes: Any, log_scores: Any, prior: Any, alpha: Any, epsilon: Any, valid: Any, absent: Any
) -> Inputs:
    """Refuse wrong shapes, and wrong values where they are on the host."""
    boxes, log_scores = _array(boxes), _array(log_scores)
    images, windows, _ = _shape("boxes", boxes, "images", "windows", 4)
    _, slots, _ = _shape("log_scores", log_scores, images, "1 + parts", windows)
    if slots == 0:
        raise InputError("search: log_scores needs a first row of scores for the root.")
    if windows > MAX_WINDOWS:
        raise InputError(f"search: {windows:,} windows an image; keep at most {MAX_WINDOWS:,}.")
    constant = np.full if isinstance(boxes, jax.core.Tracer) else _kept_on_device
    valid = constant((images, windows), True, bool) if valid is None else _array(valid, bool)
    _shape("valid", valid, images, windows)
    absent = constant((images, slots - 1), -np.inf, "f4") if absent is None else _array(absent)
    _shape("absent", absent, images, slots - 1)
    alpha, epsilon = _array(alpha), _array(epsilon)
    _shape("alpha", alpha)
    _shape("epsilon", epsilon)
    if isinstance(alpha, np.ndarray) and not 0 <= alpha < np.inf:
        raise InputError(f"search: alpha is {alpha:g}; it must be finite, and zero or more.")
    if isinstance(epsilon, np.ndarray) and np.isnan(epsilon):
        raise InputError("search: epsilon must be a distance, or inf for no constraint.")
    mixture = None if prior is None else _checked_prior(prior, images, slots - 1)
    alpha, epsilon = (
        constant((), float(x), "f4") if isinstance(x, np.ndarray) else x for x in (alpha, epsilon)
    )
    return Inputs(boxes, log_scores, mixture, alpha, epsilon, valid, absent)


def problems(inputs: Inputs) -> Problem:
    """A `Problem` for each image, stacked, with nothing left in it that could make a NaN."""
    boxes, scores, mixture, alpha, epsilon, valid, absent = inputs
    valid &= jnp.isfinite(boxes).all(axis=-1)
    usable = valid[:, None] & jnp.isfinite(scores)
    if mixture is not None:  # Geometry relative to a root with no area is undefined.
        usable = usable.at[:, 0].set(usable[:, 0] & present(boxes))
    corners = jnp.where(valid[..., None], boxes, 0).mT
    scores = jnp.where(usable, scores, -jnp.inf)
    if boxes.shape[1] == 0:
        corners = jnp.zeros((len(boxes), 4, 1))
        scores = jnp.full((*scores.shape[:2], 1), -jnp.inf)

    def for_each_image(tree: Any) -> Any:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(boxes), *x.shape)), tree)

    prior = None if mixture is None else whiten(mixture)
    if mixture is not None and mixture.weights.ndim == 2:
        prior = for_each_image(prior)
    absent = jnp.where(jnp.isfinite(absent), absent, -jnp.inf)
    return Problem(corners, scores, absent, prior, *for_each_image((alpha, epsilon)))


def _checked_prior(prior: Any, images: int, parts: int) -> Mixture:
    if not isinstance(prior, MixturePrior):
        raise InputError("search: prior must be None or MixturePrior(weights, means, covariances).")
    weights, means, covariances = map(_array, prior)
    leading = (images,) if weights.ndim == 3 else ()
    shape = _shape("prior.weights", weights, *leading, parts, "components")
    _shape("prior.means", means, *shape, 4)
    _shape("prior.covariances", covariances, *shape, 4, 4)
    if shape[-1] == 0:
        raise InputError("search: the prior has no components. Pass prior=None for no prior.")
    if all(isinstance(leaf, np.ndarray) for leaf in (weights, means, covariances)):
        if not all(np.isfinite(leaf).all() for leaf in (weights, means, covariances)):
            raise InputError("search: the prior holds NaN or infinite values.")
        if (weights < 0).any() or (np.linalg.eigvalsh(covariances) <= 0).any():
            raise InputError(
                "search: the prior's weights must be zero or more and its covariances positive "
                "definite. Add a little to their diagonals."
            )
    return Mixture(weights, means, covariances)


@functools.lru_cache(maxsize=32)
def _kept_on_device(shape: tuple[int, ...], value: float | bool, dtype: Any) -> jax.Array:
    """Sending them anew would be much of a small search's time."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.full(shape, value, dtype))


def _array(value: Any, dtype: Any = np.float32) -> Any:
    if not isinstance(value, jax.Array):
        return np.asarray(value, dtype)
    return value if value.dtype == dtype else value.astype(dtype)


def _shape(name: str, array: Any, *expected: int | str) -> tuple[int, ...]:
    """The array's shape, if it is as expected. A word stands for any length."""
    if array.ndim != len(expected) or any(
        isinstance(want, int) and want != got
        for want, got in zip(expected, array.shape, strict=True)
    ):
        wanted = f"have shape [{', '.join(map(str, expected))}]" if expected else "be one number"
        raise InputError(f"search: {name} must {wanted}, but its shape is {list(array.shape)}.")
    return tuple(array.shape)
