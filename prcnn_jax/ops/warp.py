"""Cutting boxes out of a photo and resampling them to squares, on the device."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from prcnn_jax.core.boxes import Boxes, grow, sides
from prcnn_jax.ops.fusion import materialize

_BORDER = ((1, 2), (1, 2), (0, 0))


def with_context(boxes: Boxes, side: int, context: int) -> Boxes:
    """Grow boxes so that, warped to `side`, `context` pixels on every side are surroundings."""
    return grow(boxes, side / (side - 2 * context))


@functools.partial(jax.jit, static_argnames=("side", "antialias", "precision"))
def warp(
    image: UInt8[Array, "H W 3"],
    frame: Float[Array, "4"],
    boxes: Float[Array, "n 4"],
    side: int,
    fill: tuple | Float[Array, "3"],
    antialias: bool = False,
    precision: str = "highest",
) -> Float[Array, "n side side 3"]:
    """Each box resampled bilinearly, as float32 from 0 to 255.

    `image` is a canvas and `frame` the photo within it; all else has the colour `fill`.
    `antialias` widens the filter where a box shrinks. It reads the whole canvas for each box,
    so it suits a few boxes, and its products take `precision`.
    """
    colour = jnp.asarray(fill, jnp.float32)
    inside = _within(frame[1::2], image.shape[0])[:, None] & _within(frame[::2], image.shape[1])
    photo = jnp.where(inside[..., None], image, colour)
    if antialias:
        # With the fill colour as zero, what lies beyond the canvas adds nothing to a sum.
        with jax.default_matmul_precision(precision):
            return jax.vmap(lambda box: _filter(photo - colour, box, side))(boxes) + colour
    positions = jax.vmap(lambda box: bin_centres(box, side))(boxes) - 0.5
    return sample_bilinear(photo, colour, positions)


def bin_centres(box: Float[Array, "4"], bins: int) -> Float[Array, "2 bins"]:
    """The x and the y coordinates of the centres of a box's `bins` x `bins` equal bins."""
    return box[:2, None] + (jnp.arange(bins) + 0.5) * (sides(box)[:, None] / bins)


def sample_bilinear(
    image: Float[Array, "H W c"], outside: Float[Array, " c"], positions: Float[Array, "n 2 side"]
) -> Float[Array, "n side side c"]:
    """The image on n grids of x and y positions, where whole numbers are its samples."""
    height, width, channels = image.shape
    # With a border, every position has four neighbours, at fixed offsets in one flat table.
    real = jnp.pad(jnp.ones((height, width, 1), bool), _BORDER)
    table = jnp.where(real, jnp.pad(image, _BORDER), outside).reshape(-1, channels)
    pitch = real.shape[1]
    # Materialized first, so that a position's whole part and its share come from one rounding.
    positions = materialize(jnp.clip(positions + 1, 0, jnp.array([[width + 1], [height + 1]])))
    table, before, share = materialize((table, positions.astype(jnp.uint32), positions % 1))
    index = before[:, 1, :, None] * pitch + before[:, 0, None, :]
    across, down = share[:, 0, None, :, None], share[:, 1, :, None, None]

    def between(offset: int) -> Array:
        left, right = (
            jnp.take(table[start : start + len(table) - pitch - 1], index, axis=0, mode="clip")
            for start in (offset, offset + 1)
        )
        return left + (right - left) * across

    above, below = between(0), between(pitch)
    return above + (below - above) * down


def _within(span: Array, length: int) -> Array:
    centres = jnp.arange(length) + 0.5
    return (centres > span[0]) & (centres < span[1])


def _filter(image: Array, box: Array, side: int) -> Array:
    (x, y), (wide, tall) = bin_centres(box, side) - 0.5, jnp.maximum(sides(box) / side, 1)
    across = _triangle_weights(x[:, None], wide, image.shape[1])
    down = _triangle_weights(y[:, None], tall, image.shape[0])
    return jnp.einsum("jw,iwc->ijc", across, jnp.tensordot(down, image, 1))


def _triangle_weights(positions: Array, radius: Array, length: int) -> Array:
    def one_flank(nearest: Array) -> Array:
        taps = jnp.ceil(radius - nearest)
        return taps * (1 - (nearest + (taps - 1) / 2) / radius)

    # The total is in closed form, as it must count the taps beyond the canvas too.
    total = one_flank(positions % 1) + one_flank(1 - positions % 1)
    return jnp.maximum(1 - jnp.abs(jnp.arange(length) - positions) / radius, 0) / total
