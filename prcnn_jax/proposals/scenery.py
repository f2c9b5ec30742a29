"""Pixels for the training views: scenes with no animal, paint, and changes of colour."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from prcnn_jax.core import boxes as geometry

Picture = UInt8[np.ndarray, "height width 3"]

_LEAST_BACKGROUND = 12
"""The narrowest strip of a photo, in pixels, that serves as a scene."""
_PLAIN_COLOURS = np.array([[0, 0, 0], [128, 128, 128], [124, 116, 104], [255, 255, 255]])


def resize(pixels: Picture, width: float, height: float) -> Picture:
    """Antialiased along each axis that shrinks."""
    width, height = max(1, round(width)), max(1, round(height))
    smaller = min(width, pixels.shape[1]), min(height, pixels.shape[0])
    shrunk = cv2.resize(pixels, smaller, interpolation=cv2.INTER_AREA)
    return cv2.resize(shrunk, (width, height), interpolation=cv2.INTER_CUBIC)


def window(box: Float[np.ndarray, "4"]) -> tuple[slice, slice]:
    """The rows and columns that a box touches."""
    x0, y0, x1, y1 = np.maximum(np.concatenate([np.floor(box[:2]), np.ceil(box[2:])]), 0)
    return slice(int(y0), int(y1)), slice(int(x0), int(x1))


def empty_scene(
    pixels: Picture, animals: Float[np.ndarray, "m 4"], size: int, rng: np.random.Generator
) -> Picture:
    """A square with no animal in it: mostly the photo's own background, enlarged or tiled."""
    patch = _background(pixels, animals, rng)
    if patch is None or rng.random() < 0.15:
        return _artificial(size, size, rng)
    if rng.random() < 0.65:
        return resize(patch, size, size)
    tile = resize(patch, *np.array(patch.shape[1::-1]) * rng.uniform(0.3, 1.2))[:size, :size]
    margins = (0, size - tile.shape[0]), (0, size - tile.shape[1]), (0, 0)
    return np.pad(tile, margins, mode="symmetric")


def paint_out(
    pixels: Picture, box: Float[np.ndarray, "4"], scene: Picture, rng: np.random.Generator
) -> None:
    """Cover a box, in place, with a colour, noise, a piece of `scene` or a smear of itself."""
    covered = pixels[window(box)]
    if covered.size == 0:
        return
    height, width, _ = covered.shape
    way = rng.random()
    if way < 0.5:
        covered[:] = _artificial(width, height, rng)
    elif way < 0.65:
        covered[:] = cv2.mean(pixels if rng.random() < 0.6 else covered)[:3]
    elif way < 0.9:
        covered[:] = resize(scene[: 2 * height, : 2 * width], width, height)
    else:
        covered[:] = resize(resize(covered, 2, 2), width, height)


def recolour(pixels: Picture, strength: float, rng: np.random.Generator) -> Picture:
    """Other plumage, light and lens: hue, saturation, tone and sharpness."""
    grey = np.full((3, 3), 1 / 3)
    turn, _ = cv2.Rodrigues(np.full(3, rng.uniform(-np.pi, np.pi) * strength**2 / 3**0.5))
    saturation = 0 if rng.random() < 0.15 * strength else 2 ** (rng.uniform(-1, 1) * strength)
    mixed = cv2.transform(pixels, turn @ (grey + saturation * (np.eye(3) - grey)))

    tone = np.linspace(0, 1, 256) ** (2.5 ** (rng.uniform(-1, 1) * strength))
    tone = 0.5 + (tone - 0.5) * 1.6 ** (rng.uniform(-1, 1) * strength)
    if rng.random() < 0.15 * strength**2:  # A crow's negative is a white bird.
        tone = 1 - tone
    toned = cv2.LUT(mixed, (tone.clip(0, 1) * 255).round().astype(np.uint8))
    if rng.random() < 0.25 * strength:
        return cv2.GaussianBlur(toned, (0, 0), rng.uniform(0.002, 0.006) * len(pixels))
    return toned


def _background(
    pixels: Picture, animals: Float[np.ndarray, "m 4"], rng: np.random.Generator
) -> Picture | None:
    """A large rectangle of the photo that touches no animal, if one turns up."""
    height, width, _ = pixels.shape
    corners = np.sort(rng.uniform(-0.2, 1.2, (64, 2, 2)).clip(0, 1), axis=1).reshape(-1, 4)
    tries = (corners * (width, height, width, height)).round()
    clear = ~geometry.present(geometry.intersect(tries[:, None], animals)).any(axis=1)
    narrow_side = geometry.sides(tries).min(axis=1) * clear
    if narrow_side.max() < _LEAST_BACKGROUND:
        return None
    return pixels[window(tries[(narrow_side * rng.uniform(0.5, 1, len(tries))).argmax()])]


def _artificial(width: int, height: int, rng: np.random.Generator) -> Picture:
    """A flat colour, or noise from cloudy to fine."""
    if rng.random() < 0.7:
        colour = rng.choice(_PLAIN_COLOURS) if rng.random() < 0.7 else rng.integers(0, 256, 3)
        return np.full((height, width, 3), colour, np.uint8)
    grain = rng.choice([1, 1, 4, 16, 64])
    noise = rng.integers(0, 256, (-(-height // grain), -(-width // grain), 3), np.uint8)
    return resize(noise, width, height)
