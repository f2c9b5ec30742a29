"""Which regions of a photo the classifier sees."""

import numpy as np
from jaxtyping import Float

from prcnn_jax.core import boxes as geometry
from prcnn_jax.core.boxes import Boxes
from prcnn_jax.core.config import Config
from prcnn_jax.ops.warp import with_context

_SHIFT = 0.06
_STRETCH = 0.12


def crop_boxes(boxes: Boxes, config: Config) -> Boxes:
    """The regions to warp for boxes [..., slots, 4], the object first. Missing ones stay zeros."""
    if config.classifier.crops == "warp":
        return with_context(boxes, config.features.crop_size, config.features.context)
    longer = geometry.sides(boxes).max(axis=-1, keepdims=True)
    # The margin is the same for every box of an animal, so a small part gets the most context.
    side = longer + config.classifier.margin * longer[..., :1, :]
    return geometry.from_centres(geometry.centres(boxes), side) * geometry.present(boxes)[..., None]


def training_view(
    boxes: Float[np.ndarray, "n slots 4"], view: int, seed: int
) -> tuple[Float[np.ndarray, "n slots 4"], bool]:
    """The boxes of a view, and whether to mirror it: plain, mirrored, then jittered ones."""
    if view >= 2:
        shift, stretch = np.random.default_rng([seed, view]).normal(size=(2, *boxes.shape[:-1], 2))
        sides = geometry.sides(boxes)
        centres = geometry.centres(boxes) + _SHIFT * shift * sides
        boxes = geometry.from_centres(centres, sides * np.exp(_STRETCH * stretch))
    return boxes.astype(np.float32), view % 2 == 1
