"""The crops that the classifier sees: where each is cut, and which network describes it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from prcnn_jax.core import boxes as geometry
from prcnn_jax.core.boxes import Boxes
from prcnn_jax.model.types import STATIC, Canvas
from prcnn_jax.nets.network import Network


@dataclass(frozen=True)
class Crop:
    name: str
    slot: int | None
    """Whose box it is cut from; None is the whole photo."""
    network: int
    size: int
    square: bool
    """Whether it is a square round the box, or the box itself stretched to a square."""
    margin: float
    """What it adds to the box's sides: a share of the object's longer side, or of its own."""
    antialias: bool

    def box(self, boxes: Boxes, frame: Boxes) -> Boxes:
        """[..., 4], of an animal's boxes [..., slots, 4] and its photo's frame."""
        return frame if self.slot is None else boxes[..., self.slot, :]

    def region(self, boxes: Boxes, frame: Boxes) -> Boxes:
        """The box with its margin. A missing box stays all zeros."""
        box = self.box(boxes, frame)
        if not self.square:
            return geometry.grow(box, 1 + self.margin)
        own, whole = (geometry.sides(b).max(-1, keepdims=True) for b in (box, boxes[..., 0, :]))
        # The margin is the same for every box of an animal, so a small part gets the most context.
        square = geometry.from_centres(geometry.centres(box), own + self.margin * whole)
        return square * geometry.present(box)[..., None]

    def of_whole_photo(self) -> Self:
        return replace(self, name="whole photo", slot=None, square=False, margin=0.0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Embedder:
    crops: tuple[Crop, ...] = field(metadata=STATIC)
    networks: tuple[Network, ...]

    @classmethod
    def of(cls, crops: Sequence[Crop], networks: Sequence[Network]) -> Self:
        """With only those of `networks` that the crops use."""
        used = sorted({crop.network for crop in crops})
        renumbered = tuple(replace(crop, network=used.index(crop.network)) for crop in crops)
        return cls(renumbered, tuple(networks[i] for i in used))

    def whole_photo(self) -> Self:
        """The whole photo, through the first crop's network."""
        return self.of([self.crops[0].of_whole_photo()], self.networks)

    def regions(self, boxes: Boxes, frames: Boxes) -> Boxes:
        """[b, animals, crops, 4], for boxes [b, animals, slots, 4] and frames [b, 4]."""
        xp = boxes.__array_namespace__()
        frames = xp.broadcast_to(frames[:, None], (*boxes.shape[:2], 4))
        return xp.stack([crop.region(boxes, frames) for crop in self.crops], axis=2)

    def cut(
        self, crop: Crop, canvases: Canvas, regions: Float[Array, "b *k 4"]
    ) -> Float[Array, "b *k size size 3"]:
        def cut_one(canvas: Canvas, own: Array) -> Array:
            return canvas.cut(own, crop.size, self.networks[crop.network], crop.antialias)

        pixels = jax.vmap(cut_one)(canvases, regions.reshape(len(regions), -1, 4))
        return pixels.reshape(*regions.shape[:-1], *pixels.shape[2:])

    def embed(
        self,
        canvases: Canvas,
        regions: Float[Array, "b animals crops 4"],
        mirror: Bool[Array, " b"] | None = None,
    ) -> Float[Array, "b animals crops d"]:
        """A missing crop gives zeros, and zeros pad a narrower network's features to the widest."""
        features: list[Array] = []
        # Neighbours that are cut and described alike share one pass.
        for _, group in itertools.groupby(self.crops, lambda c: (c.network, c.size, c.antialias)):
            alike = list(group)
            pixels = self.cut(
                alike[0], canvases, regions[:, :, len(features) :][:, :, : len(alike)]
            )
            if mirror is not None:
                pixels = jnp.where(mirror.reshape(-1, 1, 1, 1, 1, 1), pixels[..., ::-1, :], pixels)
            rows = self.networks[alike[0].network].embed(jax.lax.collapse(pixels, 0, 3))
            features += jnp.unstack(rows.reshape(*pixels.shape[:3], -1), axis=2)
        width = max(own.shape[-1] for own in features)
        padded = [jnp.pad(own, ((0, 0), (0, 0), (0, width - own.shape[-1]))) for own in features]
        return jnp.stack(padded, axis=2) * geometry.present(regions)[..., None]
