"""The trained classifier: linear in each part's features, so that the parts' shares add up."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

AnyArray = Array | np.ndarray


class Classifier(NamedTuple):
    power: Float[AnyArray, ""]
    """Features are raised to this signed power."""
    weights: Float[AnyArray, "slots d classes"]
    offsets: Float[AnyArray, "slots classes"]
    """Added for each slot that is present."""
    bias: Float[AnyArray, " classes"]
    sharpness: Float[AnyArray, " slots+1"]
    """The inverse temperature, by the number of slots present."""
    prototypes: Float[AnyArray, "slots d classes"]
    """The direction of each class's mean features."""
    least_likeness: Float[AnyArray, " slots"]
    """The cosine with the nearest prototype under which a slot looks strange."""
    least_probability: Float[AnyArray, ""]


class Verdict(NamedTuple):
    probabilities: Float[Array, "b classes"]
    """The softmax of `contributions.sum(1) + bias`."""
    contributions: Float[Array, "b slots classes"]
    bias: Float[Array, "b classes"]
    sure: Bool[Array, " b"]
    """False when no class is likely enough, or the photo is unlike those trained on."""


def classify(
    classifier: Classifier, features: Float[Array, "b slots d"], present: Bool[Array, "b slots"]
) -> Verdict:
    shown = jnp.asarray(present)[..., None]
    values = signed_power(jnp.where(shown, jnp.asarray(features, jnp.float32), 0), classifier.power)
    sharpness = jnp.asarray(classifier.sharpness)[shown.sum(axis=1)]
    scores = _per_slot(values, classifier.weights) + classifier.offsets
    contributions = jnp.where(shown, sharpness[..., None] * scores, 0)
    bias = sharpness * classifier.bias
    probabilities = jax.nn.softmax(contributions.sum(axis=1) + bias)

    likeness = _per_slot(unit(values), classifier.prototypes).max(axis=-1)
    familiar = jnp.where(present, likeness - classifier.least_likeness, 0).sum(axis=1) > 0
    likely = probabilities.max(axis=1) >= classifier.least_probability
    return Verdict(probabilities, contributions, bias, familiar & likely)


def signed_power(values: Any, power: Any) -> Any:
    xp = values.__array_namespace__()
    return xp.copysign(abs(values) ** power, values)


def unit(values: Any) -> Any:
    """Rows scaled to length 1, in NumPy or JAX. Zeros stay zeros."""
    return values / ((values * values).sum(axis=-1, keepdims=True) ** 0.5 + 1e-12)


def _per_slot(values: Array, matrices: AnyArray) -> Float[Array, "b slots classes"]:
    return jnp.einsum("bsd,sdc->bsc", values, matrices, precision="highest")
