"""Where a part is expected within its root: one mixture for all photos, or one from neighbours."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from prcnn_jax.core.boxes import Boxes, centres, present, sides
from prcnn_jax.ops.gaussians import fit_gaussian, fit_mixture

# In units of the root's sides: no prior is surer than the first, and a guess is the second.
_LEAST_DEVIATION = 0.01
_GUESSED_DEVIATION = 0.3
_GUESSED_MEAN = 0.5


class MixturePrior(NamedTuple):
    """For each part, Gaussians over its `relative_geometry`. A leading axis gives one an image."""

    weights: Float[Array | np.ndarray, "*images parts k"]
    means: Float[Array | np.ndarray, "*images parts k 4"]
    covariances: Float[Array | np.ndarray, "*images parts k 4 4"]


class NeighbourIndex(NamedTuple):
    descriptors: Float[Array | np.ndarray, "n d"]
    """Of unit length, in float16."""
    geometry: Float[Array | np.ndarray, "n parts 4"]
    present: Bool[Array | np.ndarray, "n parts"]


def relative_geometry(part: Boxes, root: Boxes) -> Boxes:
    """The part's centre and size, in units of the root's sides and from its near corner."""
    both = [(centres(part) - root[..., :2]) / sides(root), sides(part) / sides(root)]
    return both[0].__array_namespace__().concatenate(both, axis=-1)


def fit_mixture_prior(
    true_boxes: Float[np.ndarray, "n slots 4"], components: int, seed: int
) -> MixturePrior:
    """The `mg` prior, from each example's root and parts. A missing box is all zeros."""
    geometry, seen = _true_geometry(true_boxes)
    # One masked row more keeps an empty set of examples from being a case of its own.
    geometry, seen = np.pad(geometry, ((0, 1), (0, 0), (0, 0))), np.pad(seen, ((0, 1), (0, 0)))

    def fit(rows: Array, mask: Array) -> MixturePrior:
        ridge = _ridge(mask.sum() / components)
        mixture, _ = fit_mixture(
            rows - _GUESSED_MEAN, mask, components, ridge, jax.random.key(seed)
        )
        return MixturePrior(mixture.weights, mixture.means + _GUESSED_MEAN, mixture.covariances)

    return jax.device_get(jax.jit(jax.vmap(fit, in_axes=1))(geometry, seen))


def build_neighbour_index(
    descriptors: Float[Array | np.ndarray, "n d"], true_boxes: Float[np.ndarray, "n slots 4"]
) -> NeighbourIndex:
    unit = np.array(descriptors, np.float32)
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-12)
    return NeighbourIndex(unit.astype(np.float16), *_true_geometry(true_boxes))


def neighbour_prior(
    index: NeighbourIndex, query: Float[Array | np.ndarray, " d"], neighbours: int
) -> MixturePrior:
    """The `np` prior of one image: for each part, a Gaussian over the nearest examples with it."""
    similarity = jnp.matmul(index.descriptors, jnp.asarray(query, jnp.float32), precision="highest")

    def fit(rows: Array | np.ndarray, seen: Array | np.ndarray) -> MixturePrior:
        ranked = jnp.where(seen, similarity, -jnp.inf)
        _, nearest = jax.lax.top_k(ranked, min(neighbours, len(ranked)))
        mask = jnp.asarray(seen)[nearest]
        mean, covariance = fit_gaussian(
            jnp.asarray(rows)[nearest] - _GUESSED_MEAN, mask, _ridge(mask.sum())
        )
        return MixturePrior(jnp.ones(1), mean[None] + _GUESSED_MEAN, covariance[None])

    return jax.vmap(fit, in_axes=1)(index.geometry, index.present)


def _true_geometry(true_boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    roots, parts = true_boxes[:, :1], true_boxes[:, 1:]
    seen = present(roots) & present(parts)
    with np.errstate(divide="ignore", invalid="ignore"):
        geometry = np.where(seen[..., None], relative_geometry(parts, roots), 0)
    return geometry.astype(np.float32), seen


def _ridge(examples_each: Array) -> Array:
    """Widen a Gaussian that has few examples, so that it cannot overrule the detectors."""
    return _LEAST_DEVIATION**2 + (_GUESSED_DEVIATION / jnp.maximum(examples_each, 1)) ** 2
