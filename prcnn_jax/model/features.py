"""Features of boxes in one photo: for the detectors' many windows, and for the classifier's few."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.hardware import for_platform
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.nets.network import Network
from prcnn_jax.ops.pool import pool
from prcnn_jax.ops.warp import with_context

# Settings may be passed to a compiled function; a change compiles it again.
jax.tree_util.register_static(Config)

_PHOTOS = "photos"


def for_each_photo(function: Callable[..., Any]) -> Callable[..., Any]:
    """`vmap` over a batch of photos, for a function that may use `if_any_photo`."""
    return jax.vmap(function, axis_name=_PHOTOS)


def if_any_photo(needed: Bool[Array, ""], compute: Callable[[], Any], otherwise: Any) -> Any:
    """One test for the whole batch: under `vmap`, a test for each photo would skip no work."""
    return jax.lax.cond(jax.lax.psum(needed, _PHOTOS) > 0, compute, lambda: otherwise)


@dataclass
class WindowFeatures:
    """One photo under the part finder's network. Its maps are computed once, when first used.

    It works under `for_each_photo`.
    """

    network: Network
    config: Config
    canvas: Canvas

    @cached_property
    def square(self) -> Float[Array, "4"]:
        """The frame of the stretched photo that the proposal head sees."""
        return jnp.array([0.0, 0.0, 1.0, 1.0]) * self.config.learned.input_size

    @cached_property
    def square_map(self) -> Float[Array, "rows columns c"]:
        return self.map_of(self.canvas.frame, self.config.learned.input_size)

    @cached_property
    def pyramid(self) -> tuple[list[Array], list[float]]:
        size = self.config.working_size
        sides = [max(round(scale * size), 64) for scale in self.config.features.scales]
        whole = jnp.array([0.0, 0.0, size, size])
        return [self.map_of(whole, side) for side in sides], [side / size for side in sides]

    def of(
        self, windows: Float[Array, "n 4"], network: Network | None = None
    ) -> Float[Array, "n d"]:
        settings = self.config.features
        network = network or self.network
        regions = with_context(windows, settings.crop_size, settings.context)
        if settings.pooling == "warp":
            return self._warped(regions, network)
        if self.config.proposals.method == "learned":
            maps, scales = [self.square_map], [1.0]
            regions = boxes.reframe(regions, self.canvas.frame, self.square)
        else:
            maps, scales = self.pyramid
        maps = [self.network.module.for_pooling(one[None])[0] for one in maps]
        cells = self.network.module.pooled_side(settings.crop_size)
        pooled = pool(maps, scales, self.network.module.grid, regions, cells, settings.crop_size)
        return network.from_pooled(pooled)

    def descriptors(self, windows: Float[Array, "n 4"]) -> Float[Array, "n d"]:
        """What the `np` prior compares photos by: pool5, where the network has it."""
        return self.of(windows, self.network.without_fc6()).astype(jnp.float16)

    def map_of(self, region: Float[Array, "4"], side: int) -> Float[Array, "rows columns c"]:
        """The feature map of a region that is stretched to a square."""
        return self.network.feature_map(self.canvas.cut(region[None], side, self.network))[0]

    def _warped(self, regions: Float[Array, "n 4"], network: Network) -> Float[Array, "n d"]:
        def embed(chunk: Float[Array, "k 4"]) -> Float[Array, "k d"]:
            side = self.config.features.crop_size
            return network.embed(self.canvas.cut(chunk, side, network, False))

        def unless_padding(chunk: Float[Array, "k 4"]) -> Float[Array, "k d"]:
            blank = jnp.zeros_like(jax.eval_shape(embed, chunk))
            return if_any_photo(boxes.present(chunk).any(), lambda: embed(chunk), blank)

        count = len(regions)
        at_once = min(count, for_platform(cpu=16, accelerator=256))
        chunks = jnp.pad(regions, ((0, -count % at_once), (0, 0))).reshape(-1, at_once, 4)
        features = jax.lax.map(unless_padding, chunks)
        return features.reshape(-1, features.shape[-1])[:count]


def crops(
    network: Network, config: Config, canvases: Canvas, regions: Float[Array, "b k 4"]
) -> Float[Array, "b k side side 3"]:
    """The classifier's view of regions, for a batch of photos."""
    side, smooth = config.features.crop_size, config.classifier.crops == "square"
    return jax.vmap(lambda canvas, cut: canvas.cut(cut, side, network, smooth))(canvases, regions)


def crop_features(
    networks: Sequence[Network],
    config: Config,
    canvases: Canvas,
    regions: Float[Array, "b k 4"],
    mirror: Bool[Array, ""] | None = None,
) -> Float[Array, "b k d"]:
    """Each region through its own network, or all through one. A missing region gives zeros."""
    pixels = crops(networks[0], config, canvases, regions)
    if mirror is not None:
        pixels = jnp.where(mirror, pixels[..., ::-1, :], pixels)

    def embed(network: Network, own: Float[Array, "b j s s 3"]) -> Float[Array, "b j d"]:
        flat = network.embed(own.reshape(-1, *own.shape[2:]))
        return flat.reshape(*own.shape[:2], -1)

    features = map(embed, networks, jnp.split(pixels, len(networks), axis=1))
    return jnp.concatenate(list(features), axis=1) * boxes.present(regions)[..., None]
