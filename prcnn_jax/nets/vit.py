"""DINOv2's vision transformer, at any input size.

The blocks' weights are stacked and scanned, so one block is traced and compiled for all.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from prcnn_jax.core.settings.networks import Layer
from prcnn_jax.nets.vit_layers import (
    layer_norm,
    linear,
    packed,
    resize_positions,
    run_blocks,
    unpacked,
)

PATCH = 14
_MEAN = (123.675, 116.28, 103.53)
_DEVIATION = (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class ViTShape:
    width: int
    depth: int
    heads: int
    positions: int = 37
    """Patches a side in the stored position embedding."""

    def arrays(self) -> dict[str, tuple[int, ...]]:
        """Every weight's shape, by name."""
        w = self.width
        products = {"qkv": (w, 3 * w), "mix": (w, w), "up": (w, 4 * w), "down": (4 * w, w)}
        vectors = ["mix.gain", "down.gain"]
        vectors += [f"norm{i}.{kind}" for i in (1, 2) for kind in ("scale", "bias")]
        return (
            {"patch.kernel": (PATCH * PATCH * 3, w), "patch.bias": (w,)}
            | {"class_token": (w,), "positions": (1 + self.positions**2, w)}
            | {"norm.scale": (w,), "norm.bias": (w,)}
            | {f"blocks.{name}.kernel": (self.depth, *io) for name, io in products.items()}
            | {f"blocks.{name}.bias": (self.depth, io[1]) for name, io in products.items()}
            | {f"blocks.{name}": (self.depth, w) for name in vectors}
        )


SHAPES = {
    "dinov2-small": ViTShape(384, 12, 6),
    "dinov2-base": ViTShape(768, 12, 12),
    "dinov2-large": ViTShape(1024, 24, 16),
}


class ViT(nnx.Module):
    mean_colour = _MEAN
    grid = (PATCH / 2, float(PATCH))

    def __init__(self, shape: ViTShape, arrays: Mapping[str, Any], dtype: Any = "float32") -> None:
        self.shape = shape
        self.dtype = jnp.dtype(dtype)
        self.weights = nnx.data({name: nnx.Param(arrays[name]) for name in shape.arrays()})

    @classmethod
    def restore(cls, architecture: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `export`."""
        shape = ViTShape(**{key: value for key, value in architecture.items() if key != "family"})
        if {name: array.shape for name, array in arrays.items()} != shape.arrays():
            raise ValueError("the weights do not fit the network's architecture")
        return cls(shape, arrays)

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {
            name: np.asarray(unpacked(array), np.float32) for name, array in self._arrays().items()
        }
        return {"family": "dinov2"} | dataclasses.asdict(self.shape), arrays

    def with_dtype(self, dtype: Any) -> Self:
        arrays = {
            name: packed(np.asarray(array, dtype)) if name.endswith("kernel") else array
            for name, array in self.export()[1].items()
        }
        return type(self)(self.shape, arrays, dtype)

    def for_training(self, dtype: Any) -> Self:
        """A copy whose weights stay float32 while its products take `dtype`."""
        return type(self)(self.shape, self.export()[1], dtype)

    def pooled_side(self, crop_size: int) -> int:
        return 3

    def feature_map(self, pixels: Float[Array, "b h w 3"]) -> Float[Array, "b rows columns c"]:
        """The normalised patch tokens. Pixels past the last whole patch are left out."""
        patches = self._patches(pixels)
        return self._encode(patches, class_only=False)[:, 1:].reshape(*patches.shape[:3], -1)

    def for_pooling(
        self, maps: Float[Array, "b rows columns c"]
    ) -> Float[Array, "b rows columns c"]:
        return maps

    def from_pooled(self, pooled: Float[Array, "n s s c"], layer: Layer) -> Float[Array, "n d"]:
        return pooled.reshape(len(pooled), -1).astype(jnp.float32)

    def embed(self, crops: Float[Array, "b s s 3"], layer: Layer) -> Float[Array, "b d"]:
        """The normalised class token."""
        return self._encode(self._patches(crops), class_only=True)[:, 0]

    def _arrays(self) -> dict[str, Any]:
        return {name: weight.get_value() for name, weight in self.weights.items()}

    def _patches(self, pixels: Float[Array, "b h w 3"]) -> Float[Array, "b rows columns p"]:
        count, height, width, _ = pixels.shape
        rows, columns = max(1, height // PATCH), max(1, width // PATCH)
        values = (jnp.asarray(pixels, jnp.float32) - jnp.array(_MEAN)) / jnp.array(_DEVIATION)
        edges = [(0, 0, 0), (0, rows * PATCH - height, 0), (0, columns * PATCH - width, 0)]
        values = jax.lax.pad(values, 0.0, [*edges, (0, 0, 0)])
        values = values.reshape(count, rows, PATCH, columns, PATCH * 3).swapaxes(2, 3)
        return values.reshape(count, rows, columns, -1)

    def _encode(
        self, patches: Float[Array, "b rows columns p"], class_only: bool
    ) -> Float[Array, "b tokens c"]:
        weights, (count, rows, columns, _) = self._arrays(), patches.shape
        tokens = linear(patches, weights, "patch", self.dtype)
        tokens += resize_positions(weights["positions"][1:], rows, columns)
        first = jnp.tile(weights["class_token"] + weights["positions"][0], (count, 1, 1))
        tokens = jnp.concatenate([first, tokens.reshape(count, rows * columns, -1)], axis=1)
        blocks = {
            name.removeprefix("blocks."): array
            for name, array in weights.items()
            if name.startswith("blocks.")
        }
        tokens = run_blocks(tokens, blocks, self.shape.heads, self.dtype, class_only)
        return layer_norm(tokens, weights, "norm")
