"""A photo as the device sees it."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float

from prcnn_jax.core.hardware import precision_of
from prcnn_jax.nets.network import Network
from prcnn_jax.ops.warp import warp


class Canvas(NamedTuple):
    """Boxes on the device are in working pixels: the photo's longer side is `working_size`."""

    pixels: Any
    """[side, side, 3], uint8, with the photo at the top left"""
    frame: Any
    """[4]: the photo's extent"""
    detail: Any
    """Pixels to a working pixel: 2 for a large photo, so that small parts stay sharp."""
    proposals: Any
    """[n, 4] from selective search, padded with missing boxes; n is 0 for a learned finder"""

    def cut(
        self, boxes: Float[Array, "n 4"], side: int, network: Network, antialias: bool = True
    ) -> Float[Array, "n side side 3"]:
        """Warp boxes to squares; what lies outside the photo is the network's mean colour."""
        frame, boxes = self.frame * self.detail, boxes * self.detail
        fill, precision = network.module.mean_colour, precision_of(network.module.dtype)
        return warp(self.pixels, frame, boxes, side, fill, antialias, precision)
