"""What the rest of the package asks of a network."""

from typing import Any, Protocol, Self

import numpy as np
from jaxtyping import Array, Float

from prcnn_jax.core.settings.networks import Layer


class Backbone(Protocol):
    """A Flax module, and so a pytree. Pixels are RGB from 0 to 255; features are float32."""

    @property
    def mean_colour(self) -> tuple[float, float, float]:
        """The colour that normalises to zero."""

    @property
    def grid(self) -> tuple[float, float]:
        """(first, stride): the map's cell `i` is centred on pixel coordinate first + i * stride."""

    def pooled_side(self, crop_size: int) -> int:
        """How many cells a side shared pooling samples from the map for one box."""

    def feature_map(self, pixels: Float[Array, "b h w 3"]) -> Float[Array, "b rows columns c"]:
        """The last spatial layer, for input of any size: conv5, or the patch tokens."""

    def for_pooling(
        self, maps: Float[Array, "b rows columns c"]
    ) -> Float[Array, "b rows columns c"]:
        """The map that shared pooling samples, on the same grid."""

    def from_pooled(self, pooled: Float[Array, "n s s c"], layer: Layer) -> Float[Array, "n d"]:
        """`layer` for cells that were sampled from the map."""

    def embed(self, crops: Float[Array, "b s s 3"], layer: Layer) -> Float[Array, "b d"]:
        """`layer` for whole crops."""

    def with_dtype(self, dtype: Any) -> Self:
        """A copy for inference whose products take `dtype`, with its weights already cast."""

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The architecture as JSON, with its "family", and the float32 weights by stable names."""
