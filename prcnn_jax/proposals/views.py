"""The augmented views that the proposal head learns from.

Photos seldom show an animal that is far off, lacks a part or is not there at all, so the views do.
"""

from typing import Literal, NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from prcnn_jax.core import boxes as geometry
from prcnn_jax.core.settings.learned import LearnedSettings
from prcnn_jax.proposals import scenery
from prcnn_jax.proposals.scenery import Picture

MAX_OBJECTS = 16
"""Animals in a view. A photo's smaller ones, past this many, are painted out."""

Animals = Float[np.ndarray, "animals slots 4"]
Kind = Literal["whole", "zoomed", "painted", "cut", "distant", "empty"]

# Views take these in turn. The count is prime, so that photos get different runs of them.
KINDS: tuple[Kind, ...] = (
    *("whole", "zoomed", "painted", "whole", "distant", "zoomed", "empty", "whole", "painted"),
    *("zoomed", "whole", "cut", "distant", "whole", "painted", "zoomed", "whole", "empty", "whole"),
)
_VIEWS_A_PHOTO = 12
_LEAST_VIEWS = 200
_LEAST_PART = 0.5
"""The share of a part's box that must show for it to count as present."""
_LEAST_ANIMAL = 0.2


class _Scene(NamedTuple):
    pixels: Picture
    animals: Animals

    @property
    def frame(self) -> Float[np.ndarray, "4"]:
        return np.array([0.0, 0.0, self.pixels.shape[1], self.pixels.shape[0]])


def view_count(photos: int, settings: LearnedSettings) -> int:
    return min(settings.views, max(_VIEWS_A_PHOTO * photos, _LEAST_VIEWS))


def training_view(
    pixels: Picture, objects: Animals, index: int, seed: int, settings: LearnedSettings
) -> tuple[UInt8[np.ndarray, "size size 3"], Float[np.ndarray, "max_objects slots 4"]]:
    """View number `index` of the training set, made from this photo, and the boxes in it.

    Animals come largest first; a missing animal or part is zeros.
    """
    rng = np.random.default_rng([seed, index])
    size, strength, kind = settings.input_size, settings.augmentation, KINDS[index % len(KINDS)]
    animals = _largest_first(objects.astype(np.float64))
    backdrop = scenery.empty_scene(pixels, animals[:, 0], size, rng)
    if kind == "empty" or len(animals) == 0:
        view = _Scene(backdrop, animals[:0])
    else:
        photo = _Scene(pixels.copy(), animals[:MAX_OBJECTS])
        for surplus in animals[MAX_OBJECTS:, 0]:
            scenery.paint_out(photo.pixels, surplus, backdrop, rng)
        if kind == "painted":
            photo = _hide_part(photo, backdrop, rng)
        elif rng.random() < 0.15:
            _paint_decoy(photo, backdrop, rng)
        if rng.random() < strength**2 * 0.6:
            photo = _reproportion(photo, strength, rng)
        view = _shoot(photo, kind, backdrop, strength, rng)

    view = _turn(view, strength, rng)
    coloured = np.ascontiguousarray(view.pixels)
    if rng.random() < 0.8 * strength:
        coloured = scenery.recolour(coloured, strength, rng)
    shown = _largest_first(view.animals)
    return coloured, np.pad(shown, ((0, MAX_OBJECTS - len(shown)), (0, 0), (0, 0))).astype("f4")


def _largest_first(animals: Animals) -> Animals:
    area = geometry.area(animals[:, 0])
    return animals[np.argsort(-area, kind="stable")[: np.count_nonzero(area)]]


def _share_inside(boxes: np.ndarray, region: np.ndarray) -> np.ndarray:
    return geometry.area(geometry.intersect(boxes, region)) / np.maximum(geometry.area(boxes), 1e-9)


def _any_part(animal: Float[np.ndarray, "slots 4"], rng: np.random.Generator) -> int | None:
    """One of the parts that the animal shows. Small ones are more often hidden."""
    area = geometry.area(animal)
    slots = 1 + np.flatnonzero(area[1:])
    chances = area[slots] ** -0.5
    return int(rng.choice(slots, p=chances / chances.sum())) if len(slots) else None


def _hide_part(photo: _Scene, backdrop: Picture, rng: np.random.Generator) -> _Scene:
    """Paint over one part of every animal, sparing its smaller parts."""
    slot = _any_part(photo.animals[0], rng)
    if slot is None:
        return photo
    pixels, animals = photo.pixels.copy(), photo.animals.copy()
    for part in photo.animals[:, slot]:
        cover = geometry.grow(part, max(1, rng.uniform(0.8, 1.6)))
        scenery.paint_out(pixels, cover, backdrop, rng)
        spared = geometry.area(animals) < geometry.area(part) / 2
        for box in animals[spared]:
            pixels[scenery.window(box)] = photo.pixels[scenery.window(box)]
        hidden = ~spared & (_share_inside(animals, cover) > 1 - _LEAST_PART)
        animals[:, 1:][hidden[:, 1:]] = 0
    return _Scene(pixels, animals)


def _paint_decoy(photo: _Scene, backdrop: Picture, rng: np.random.Generator) -> None:
    """Paint that hides little, so that paint alone does not come to mean a missing part."""
    animal = photo.animals[0, 0]
    centre = geometry.centres(animal) + geometry.sides(animal) * rng.uniform(-0.6, 0.6, 2)
    cover = geometry.from_centres(centre, geometry.sides(animal) * rng.uniform(0.15, 0.4, 2))
    if _share_inside(photo.animals, cover).max() < 0.25:
        scenery.paint_out(photo.pixels, cover, backdrop, rng)


def _reproportion(photo: _Scene, strength: float, rng: np.random.Generator) -> _Scene:
    """Stretch bands of rows and of columns unevenly: another build of animal, with exact boxes."""
    animals, sources = photo.animals.copy(), []
    for axis, length in enumerate(photo.frame[2:]):
        before = np.linspace(0, length, 7)
        after = np.cumsum([0, *1.8 ** (rng.uniform(-1, 1, 6) * strength)])
        after *= length / after[-1]
        animals[..., axis::2] = np.interp(animals[..., axis::2], before, after)
        sources.append(np.interp(np.arange(length) + 0.5, after, before).astype("f4") - 0.5)
    across, down = np.meshgrid(*sources)
    pixels = cv2.remap(photo.pixels, across, down, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return _Scene(pixels, animals)


def _region(photo: _Scene, kind: Kind, strength: float, rng: np.random.Generator) -> np.ndarray:
    """What a view shows of the photo's plane. It may reach far outside the photo."""
    frame, animal = photo.frame, photo.animals[rng.integers(len(photo.animals))]
    box = animal[0]
    if kind == "distant":
        sides = geometry.sides(box).max() * 3 * 4 ** rng.random() * 1.3 ** rng.uniform(-1, 1, 2)
        return _around(box, sides, rng)
    if kind == "cut" and (slot := _any_part(animal, rng)) is not None:
        # The photo to the left of the part, above, to the right and below it.
        beside = np.where(np.eye(4, dtype=bool)[[2, 3, 0, 1]], animal[slot][:, None], frame)
        kept = _share_inside(box, beside)
        if kept.max() > 2 * _LEAST_ANIMAL and rng.random() < 0.7:
            return beside[kept.argmax()]
        close_up = geometry.sides(animal[slot]).max() * rng.uniform(1.8, 3, 2)
        return geometry.intersect(_around(geometry.grow(animal[slot], 1.3), close_up, rng), frame)
    if kind in ("zoomed", "cut") or rng.random() < 0.3:
        squarer = geometry.sides(box) ** 0.5 * geometry.sides(box).max() ** 0.5
        sides = squarer * 2.4 ** rng.uniform(0.1, 1) * 1.5 ** (rng.uniform(-1, 1, 2) * strength)
        region = _around(box, sides, rng)
        return region if rng.random() < 0.3 * strength else geometry.intersect(region, frame)
    return frame + (box - frame) * rng.uniform(0, 0.6 * strength, 4)


def _around(box: np.ndarray, sides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A region with these sides that has `box` anywhere inside it."""
    slack = sides - geometry.sides(box)
    return geometry.from_centres(geometry.centres(box) + slack * rng.uniform(-0.5, 0.5, 2), sides)


def _shoot(
    photo: _Scene, kind: Kind, backdrop: Picture, strength: float, rng: np.random.Generator
) -> _Scene:
    """Stretch a region of the photo, perhaps tilted, over the backdrop."""
    size, region = len(backdrop), _region(photo, kind, strength, rng)
    region_sides = np.maximum(geometry.sides(region), 1)
    tilt = rng.uniform(-35, 35) * strength * (rng.random() < 0.5 * strength)
    rotation = cv2.getRotationMatrix2D((0, 0), tilt, 1)[:, :2]
    linear = (size / region_sides)[:, None] * rotation
    shift = size / 2 - linear @ geometry.centres(region)

    shrunk = scenery.resize(photo.pixels, *photo.frame[2:] * np.minimum(size / region_sides, 1))
    from_shrunk = linear * photo.frame[2:] / shrunk.shape[1::-1]
    # OpenCV puts a pixel's centre at a whole number, where boxes put its corner.
    matrix = np.column_stack([from_shrunk, shift + from_shrunk.sum(axis=1) / 2 - 0.5])
    front = cv2.warpAffine(shrunk, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE)
    opacity = cv2.warpAffine(np.ones(shrunk.shape[:2], "f4"), matrix, (size, size), flags=0)

    # A tilted box is taken round the ellipse inside it, as an animal leaves the corners empty.
    boxes = geometry.from_centres(
        geometry.centres(photo.animals) @ linear.T + shift,
        np.sqrt(geometry.sides(photo.animals) ** 2 @ linear.T**2),
    )
    if kind == "distant" and rng.random() < 0.5:
        opacity *= _halo(boxes[:, 0], size)
    pixels = cv2.blendLinear(front, backdrop, opacity, 1 - opacity)
    return _Scene(pixels, _clip(boxes, np.array([0.0, 0.0, size, size])))


def _halo(animals: Float[np.ndarray, "m 4"], size: int) -> Float[np.ndarray, "size size"]:
    """An opacity that fades away from the animals, so that no photo's edge gives them away."""
    mask = np.zeros((size, size), np.float32)
    for box in geometry.grow(animals, 1.3):
        mask[scenery.window(box)] = 1
    reach = 1 + 2 * int(geometry.sides(animals).min() * 0.15)
    return cv2.blur(mask, (reach, reach))


def _clip(animals: Animals, frame: Float[np.ndarray, "4"]) -> Animals:
    share = _share_inside(animals, frame)
    shown = share >= _LEAST_PART
    shown[:, 0] = shown.any(axis=1) | (share[:, 0] >= _LEAST_ANIMAL)
    return geometry.intersect(animals, frame) * shown[..., None]


def _turn(view: _Scene, strength: float, rng: np.random.Generator) -> _Scene:
    """Mirror half of the views, and lay a few on their side, like an animal that dives or flies."""
    pixels, animals = view
    if rng.random() < 0.15 * strength**2:
        pixels, animals = pixels.swapaxes(0, 1), animals[..., [1, 0, 3, 2]]
    if rng.random() < 0.5:
        mirrored = animals[..., [2, 1, 0, 3]] * (-1, 1, -1, 1) + (len(pixels), 0, len(pixels), 0)
        pixels, animals = pixels[:, ::-1], mirrored * geometry.present(animals)[..., None]
    return _Scene(pixels, animals)
