"""DINOv2's vision transformer, at any input size."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from prcnn_jax.nets.vit.layers import Blocks, layer_norm, linear, resize_positions

PATCH = 14
_DEVIATION = (58.395, 57.12, 57.375)

type Maps = Float[Array, "b rows columns c"]


class ViT(nn.Module):
    width: int
    depth: int
    heads: int
    position_side: int = 37
    """Patches a side in the stored position embedding."""
    dtype: Any = jnp.dtype("float32")

    mean_colour = (123.675, 116.28, 103.53)
    grid = (PATCH / 2, float(PATCH))

    @classmethod
    def for_weights(cls, weights: Mapping[str, np.ndarray], positions: int, **sizes: Any) -> Self:
        module = cls(position_side=positions, **sizes)
        if {name: array.shape for name, array in weights.items()} != module.shapes():
            raise ValueError("the weights do not fit the network's architecture")
        return module

    def setup(self) -> None:
        first, shapes = nn.initializers.normal(0.02), self.shapes()
        self.patch = linear(self.width, self.dtype)
        self.class_token = self.param("class_token", first, shapes["class_token"])
        self.positions = self.param("positions", first, shapes["positions"])
        self.blocks = Blocks(self.depth, self.heads, self.dtype)
        self.norm = layer_norm()

    def __call__(self, crops: Float[Array, "b s s 3"]) -> Float[Array, "b d"]:
        """The normalised class token."""
        return self._encode(self._patches(crops), class_only=True)[:, 0]

    def feature_map(self, pixels: Float[Array, "b h w 3"]) -> Maps:
        """The normalised patch tokens. Pixels past the last whole patch are left out."""
        patches = self._patches(pixels)
        return self._encode(patches, class_only=False)[:, 1:].reshape(*patches.shape[:3], -1)

    def from_pooled(self, pooled: Float[Array, "n s s c"]) -> Float[Array, "n d"]:
        return pooled.reshape(len(pooled), -1).astype(jnp.float32)

    def _patches(self, pixels: Float[Array, "b h w 3"]) -> Maps:
        count, height, width, _ = pixels.shape
        rows, columns = max(1, height // PATCH), max(1, width // PATCH)
        values = jnp.asarray(pixels, jnp.float32) - jnp.array(self.mean_colour)
        edges = [(0, 0, 0), (0, rows * PATCH - height, 0), (0, columns * PATCH - width, 0)]
        values = jax.lax.pad(values / jnp.array(_DEVIATION), 0.0, [*edges, (0, 0, 0)])
        values = values.reshape(count, rows, PATCH, columns, PATCH * 3).swapaxes(2, 3)
        return values.reshape(count, rows, columns, -1)

    def _encode(self, patches: Maps, class_only: bool) -> Float[Array, "b tokens c"]:
        count, rows, columns, _ = patches.shape
        tokens = self.patch(patches) + resize_positions(self.positions[1:], rows, columns)
        first = jnp.tile(self.class_token + self.positions[0], (count, 1, 1))
        tokens = jnp.concatenate([first, tokens.reshape(count, rows * columns, -1)], axis=1)
        return self.norm(self.blocks(tokens, class_only))

    def pooled_side(self, crop_size: int) -> int:
        return 3

    def for_pooling(self, maps: Maps) -> Maps:
        return maps

    def without_fc6(self) -> Self:
        return self

    def architecture(self) -> dict[str, Any]:
        sizes = {"width": self.width, "depth": self.depth, "heads": self.heads}
        return {"family": "dinov2", "positions": self.position_side} | sizes

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every parameter's shape by name. Tracing `init` for them would slow each start."""
        w = self.width
        products = {"qkv": (w, 3 * w), "mix": (w, w), "up": (w, 4 * w), "down": (4 * w, w)}
        vectors = ["mix.gain", "down.gain"]
        vectors += [f"norm{i}.{kind}" for i in (1, 2) for kind in ("scale", "bias")]
        return (
            {"patch.kernel": (PATCH * PATCH * 3, w), "patch.bias": (w,)}
            | {"class_token": (w,), "positions": (1 + self.position_side**2, w)}
            | {"norm.scale": (w,), "norm.bias": (w,)}
            | {f"blocks.{name}.kernel": (self.depth, *io) for name, io in products.items()}
            | {f"blocks.{name}.bias": (self.depth, io[1]) for name, io in products.items()}
            | {f"blocks.{name}": (self.depth, w) for name in vectors}
        )


VARIANTS = {
    "dinov2-small": ViT(384, 12, 6),
    "dinov2-base": ViT(768, 12, 12),
    "dinov2-large": ViT(1024, 24, 16),
}
