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
    inverse_temperature: Float[AnyArray, " slots+1"]
    """By the number of slots present."""
    prototypes: Float[AnyArray, "slots d classes"]
    """The direction of each class's mean features."""
    min_similarity: Float[AnyArray, " slots"]
    """The cosine with the nearest prototype under which a crop counts as novel."""
    min_probability: Float[AnyArray, ""]


class Classification(NamedTuple):
    probabilities: Float[Array, "*b classes"]
    """The softmax of the sum of `contributions` and `bias`."""
    contributions: Float[Array, "*b slots classes"]
    bias: Float[Array, "*b classes"]
    likely: Bool[Array, " *b"]
    """Whether the first class reaches `min_probability`."""
    familiar: Bool[Array, " *b"]
    """False for a novel photo, one that is unlike every class."""


def classify(
    classifier: Classifier, features: Float[Array, "*b slots d"], present: Bool[Array, "*b slots"]
) -> Classification:
    shown = jnp.asarray(present)[..., None]
    values = signed_power(jnp.where(shown, jnp.asarray(features, jnp.float32), 0), classifier.power)
    beta = jnp.asarray(classifier.inverse_temperature)[shown.sum(axis=-2)]
    scores = _per_slot(values, classifier.weights) + classifier.offsets
    contributions = jnp.where(shown, beta[..., None] * scores, 0)
    bias = beta * classifier.bias
    probabilities = jax.nn.softmax(contributions.sum(axis=-2) + bias)

    similarity = _per_slot(unit(values), classifier.prototypes).max(axis=-1)
    familiar = jnp.where(present, similarity - classifier.min_similarity, 0).sum(axis=-1) > 0
    likely = probabilities.max(axis=-1) >= classifier.min_probability
    return Classification(probabilities, contributions, bias, likely, familiar)


def signed_power(values: Any, power: Any) -> Any:
    xp = values.__array_namespace__()
    return xp.copysign(abs(values) ** power, values)


def unit(values: Any) -> Any:
    """Rows scaled to length 1, in NumPy or JAX. Zeros stay zeros."""
    return values / ((values * values).sum(axis=-1, keepdims=True) ** 0.5 + 1e-12)


def _per_slot(values: Array, matrices: AnyArray) -> Float[Array, "*b slots classes"]:
    return jnp.einsum("...sd,sdc->...sc", values, matrices, precision="highest")
