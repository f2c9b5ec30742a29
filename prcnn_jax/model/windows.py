"""Features of many windows of one photo: warped one by one, or sampled from shared maps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import pad_rows
from prcnn_jax.core.hardware import for_platform
from prcnn_jax.core.settings.networks import FeatureSettings
from prcnn_jax.model.types import Canvas
from prcnn_jax.nets.network import Network
from prcnn_jax.ops.pool import pool
from prcnn_jax.ops.warp import with_context

_PHOTOS = "photos"


def for_each_photo(function: Callable[..., Any]) -> Callable[..., Any]:
    """`vmap` over a batch of photos, for a function that may use `if_any_photo`."""
    return jax.vmap(function, axis_name=_PHOTOS)


def if_any_photo(needed: Bool[Array, ""], compute: Callable[[], Any], otherwise: Any) -> Any:
    """One test for the whole batch: under `vmap`, a test for each photo would skip no work."""
    return jax.lax.cond(jax.lax.psum(needed, _PHOTOS) > 0, compute, lambda: otherwise)


class Pyramid(NamedTuple):
    """Feature maps of one region of a canvas, stretched to a square of each side."""

    region: Float[Array, "4"]
    sides: Sequence[int]
    maps: list[Float[Array, "_ _ c"]]

    @classmethod
    def of(cls, network: Network, canvas: Canvas, region: Array, sides: Sequence[int]) -> Self:
        maps = [network.feature_map(canvas.cut(region[None], side, network))[0] for side in sides]
        return cls(region, sides, maps)

    @property
    def square(self) -> Float[Array, "4"]:
        """The region in the pixels of the first map's input."""
        return jnp.array([0.0, 0.0, 1.0, 1.0]) * self.sides[0]


@dataclass(frozen=True)
class WindowFeatures:
    """How a window is described. The methods work under `for_each_photo`."""

    pooling: str
    crop_size: int
    context: int

    @classmethod
    def of(cls, settings: FeatureSettings) -> Self:
        return cls(settings.pooling, settings.crop_size, settings.context)

    def __call__(
        self, network: Network, canvas: Canvas, pyramid: Pyramid, windows: Float[Array, "n 4"]
    ) -> Float[Array, "n d"]:
        regions = with_context(windows, self.crop_size, self.context)
        if self.pooling == "warp":
            return self._warped(network, canvas, regions)
        module, regions = network.module, boxes.reframe(regions, pyramid.region, pyramid.square)
        maps = [module.for_pooling(one[None])[0] for one in pyramid.maps]
        scales = [side / pyramid.sides[0] for side in pyramid.sides]
        cells = module.pooled_side(self.crop_size)
        return network.from_pooled(pool(maps, scales, module.grid, regions, cells, self.crop_size))

    def descriptor(
        self, network: Network, canvas: Canvas, pyramid: Pyramid, window: Float[Array, "4"]
    ) -> Float[Array, " d"]:
        """What the `np` prior compares photos by: pool5, where the network has it."""
        return self(network.without_fc6(), canvas, pyramid, window[None])[0].astype(jnp.float16)

    def _warped(self, network: Network, canvas: Canvas, regions: Array) -> Float[Array, "n d"]:
        def embed(chunk: Float[Array, "k 4"]) -> Float[Array, "k d"]:
            return network.embed(canvas.cut(chunk, self.crop_size, network, antialias=False))

        def unless_padding(chunk: Float[Array, "k 4"]) -> Float[Array, "k d"]:
            blank = jnp.zeros_like(jax.eval_shape(embed, chunk))
            return if_any_photo(boxes.present(chunk).any(), lambda: embed(chunk), blank)

        at_once = min(len(regions), for_platform(cpu=16, accelerator=256))
        features = jax.lax.map(unless_padding, pad_rows(regions, at_once).reshape(-1, at_once, 4))
        return jax.lax.collapse(features, 0, 2)[: len(regions)]
