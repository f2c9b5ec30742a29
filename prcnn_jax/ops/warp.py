"""Cutting boxes out of a photo and resampling them to squares, on the device."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from prcnn_jax.core.boxes import Boxes, grow


def with_context(boxes: Boxes, side: int, context: int) -> Boxes:
    """Grow boxes so that, warped to `side`, `context` pixels on every side are surroundings."""
    return grow(boxes, side / (side - 2 * context))


@functools.partial(jax.jit, static_argnames=("side", "antialias"))
def warp(
    image: UInt8[Array, "H W 3"],
    frame: Float[Array, "4"],
    boxes: Float[Array, "n 4"],
    side: int,
    fill: tuple | Float[Array, "3"],
    antialias: bool = False,
) -> Float[Array, "n side side 3"]:
    """Each box resampled bilinearly, as float32 from 0 to 255.

    `image` is a canvas and `frame` the photo within it; all else has the colour `fill`.
    `antialias` widens the filter where a box shrinks. It reads the whole canvas for each box,
    so it suits a few boxes.
    """
    colour = jnp.asarray(fill, jnp.float32)
    inside = _within(frame[1::2], image.shape[0])[:, None] & _within(frame[::2], image.shape[1])
    # With the fill colour as zero, whatever lies outside adds nothing to a weighted sum.
    centred = jnp.where(inside[..., None], image - colour, 0)
    resample = _filter if antialias else _interpolate
    return jax.vmap(lambda box: resample(centred, box, side))(boxes) + colour


def cell_centres(span: Float[Array, "2"], cells: int) -> Float[Array, " cells"]:
    """The centres of `cells` equal steps from span[0] to span[1]."""
    return span[0] + (jnp.arange(cells) + 0.5) * ((span[1] - span[0]) / cells)


def linear_taps(
    positions: Float[Array, " n"], length: int | Int[Array, ""]
) -> list[tuple[Int[Array, " n"], Float[Array, " n"]]]:
    """The two samples around each position, and their weights: zero beyond 0..length - 1."""
    before = jnp.floor(positions)
    share = positions - before
    return [
        (
            jnp.clip(index, 0, length - 1).astype(jnp.int32),
            jnp.where((index >= 0) & (index < length), weight, 0),
        )
        for index, weight in ((before, 1 - share), (before + 1, share))
    ]


def _within(span: Array, length: int) -> Array:
    centres = jnp.arange(length) + 0.5
    return (centres > span[0]) & (centres < span[1])


def _interpolate(image: Array, box: Array, side: int) -> Array:
    rows = linear_taps(cell_centres(box[1::2], side) - 0.5, image.shape[0])
    columns = linear_taps(cell_centres(box[::2], side) - 0.5, image.shape[1])
    terms = [
        image[y[:, None], x] * (down[:, None] * across)[..., None]
        for y, down in rows
        for x, across in columns
    ]
    return functools.reduce(jnp.add, terms)


def _filter(image: Array, box: Array, side: int) -> Array:
    down = _triangle_weights(box[1::2], side, image.shape[0])
    across = _triangle_weights(box[::2], side, image.shape[1])
    return jnp.einsum("jw,iwc->ijc", across, jnp.tensordot(down, image, 1))


def _triangle_weights(span: Array, side: int, length: int) -> Array:
    positions = cell_centres(span, side)[:, None] - 0.5
    radius = jnp.maximum((span[1] - span[0]) / side, 1)

    def one_flank(nearest: Array) -> Array:
        taps = jnp.ceil(radius - nearest)
        return taps * (1 - (nearest + (taps - 1) / 2) / radius)

    # The total is in closed form, as it must count the taps beyond the canvas too.
    total = one_flank(positions % 1) + one_flank(1 - positions % 1)
    return jnp.maximum(1 - jnp.abs(jnp.arange(length) - positions) / radius, 0) / total
