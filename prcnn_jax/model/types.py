"""What passes between a model's steps.

Boxes are in canvas pixels, in which the photo's longer side is `working_size`. A slot is the
place of one box of an animal: slot 0 is the object, and the others are its parts.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float

from prcnn_jax.core.config import Config
from prcnn_jax.core.hardware import precision_of
from prcnn_jax.core.records import Example
from prcnn_jax.nets.network import Network
from prcnn_jax.ops.warp import warp

STATIC = {"static": True}
"""The metadata of a pytree's field that holds no arrays."""
MIN_ANIMAL_SCORE = 0.5


class Canvas(NamedTuple):
    """A photo as the device sees it."""

    pixels: Any
    """[side, side, 3], uint8, with the photo at the top left"""
    frame: Any
    """[4]: the photo's extent"""
    detail: Any
    """Real pixels to a canvas pixel: 2 for a large photo, so that small parts stay sharp."""
    proposals: Any = None
    """[n, 4]: what `Scorer.propose` found on the host"""

    def cut(
        self, boxes: Float[Array, "n 4"], side: int, network: Network, antialias: bool = True
    ) -> Float[Array, "n side side 3"]:
        """Warp boxes to squares; what lies outside the photo is the network's mean colour."""
        frame, boxes = self.frame * self.detail, boxes * self.detail
        fill, precision = network.module.mean_colour, precision_of(network.module.dtype)
        return warp(self.pixels, frame, boxes, side, fill, antialias, precision)


class Candidates(NamedTuple):
    """All that the geometric search needs of one photo, under any prior."""

    boxes: Any
    """[n, 4]; a box with no area is padding"""
    log_scores: Any
    """[slots, n]; -inf where a box is no candidate for a slot"""
    log_absent: Any
    """[parts]: the score of each part being absent"""
    animal_score: Any
    """From 0 to 1, that there is any animal."""
    descriptor: Any
    """[d]: `Scorer.describe` of the top-scoring root"""


class Instances(NamedTuple):
    """The animals in a batch of photos, most prominent first."""

    boxes: Any
    """[batch, animals, slots, 4]; a missing box is all zeros"""
    scores: Any
    """[batch, animals], from 0 to 1"""

    @classmethod
    def given(cls, boxes: Float[np.ndarray, "batch slots 4"]) -> Self:
        """One animal a photo, whose boxes are known."""
        return cls(boxes[:, None], np.ones((len(boxes), 1), np.float32))

    @property
    def mask(self) -> Any:
        """Which count as animals. The boxes of the others are only a best guess."""
        return self.scores >= MIN_ANIMAL_SCORE


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """How a model or a finder was trained. Inference never reads it."""

    settings: dict[str, Any]
    """By dotted name, as the release that trained it named them."""
    photos: frozenset[str]
    """Hashes of the training photos, so that evaluation never scores one."""

    @classmethod
    def of(cls, config: Config, examples: Iterable[Example]) -> Self:
        return cls(config.flat(), frozenset(example.photo.digest for example in examples))
