"""What a run remembers of its training, beside the model: curves, boxes and thumbnails."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from safetensors import SafetensorError

from prcnn_jax.core import boxes
from prcnn_jax.core.images import View, encode_jpeg, read_view
from prcnn_jax.core.records import Dataset
from prcnn_jax.model.model import Model
from prcnn_jax.storage.bundle import Bundle, read_bundle
from prcnn_jax.storage.cache import Columns, fingerprint
from prcnn_jax.storage.run_folder import RunFolder

THUMBNAIL_SIDE = 112
_THUMBNAIL_MARGIN = 1.2


@dataclass(frozen=True)
class Record:
    bundle: Bundle

    @classmethod
    def of(cls, run: RunFolder, model: Model) -> "Record | None":
        """The run's record, if it has one and that is of this very model."""
        try:
            bundle = read_bundle(run.record)
        except (OSError, ValueError, SafetensorError):
            return None
        return cls(bundle) if bundle.facts["model"] == model_key(model) else None

    @property
    def facts(self) -> dict[str, Any]:
        return self.bundle.facts

    @property
    def boxes(self) -> Float[np.ndarray, "n slots 4"]:
        return self.bundle.arrays["boxes"]

    @property
    def curves(self) -> dict[str, Columns]:
        curves = self.bundle.piece("curves")
        return {name: curves.piece(str(i)).arrays for i, name in enumerate(curves.facts["names"])}

    def nearest(
        self, label: int, slot: int, features: Float[np.ndarray, " d"], count: int
    ) -> tuple[bytes, ...]:
        """JPEGs of a class's training crops of one slot, nearest first by cosine."""
        gallery = self.bundle.piece("gallery").arrays
        spans = gallery["spans"][:, slot]
        rows = np.flatnonzero((gallery["labels"] == label) & (spans[:, 1] > spans[:, 0]))
        likeness = gallery["directions"][rows, slot].astype(np.float32) @ features
        nearest = rows[np.argsort(-likeness, kind="stable")[:count]]
        return tuple(gallery["jpegs"][start:end].tobytes() for start, end in spans[nearest])


def model_key(model: Model) -> str:
    return fingerprint(model.classifier)


def dataset_key(dataset: Dataset) -> str:
    return fingerprint(
        [(e.photo.digest, dataset.classes[e.label], e.boxes) for e in dataset.examples]
    )


def close_up(
    view: View, box: Float[np.ndarray, "4"], side: int
) -> UInt8[np.ndarray, "h w 3"] | None:
    """A square round a box of the original, for people to look at; None for a missing box."""
    within = boxes.reframe(box, np.array(view.region, np.float32), view.frame)
    square = boxes.from_centres(
        boxes.centres(within), boxes.sides(within).max() * _THUMBNAIL_MARGIN
    )
    region = boxes.unstack(boxes.intersect(square, view.frame)[None])[0]
    return None if region is None else read_view(view.pixels, side, region).pixels


def thumbnails(view: View, found: Float[np.ndarray, "slots 4"]) -> list[bytes]:
    crops = (close_up(view, box, THUMBNAIL_SIDE) for box in found)
    return [b"" if crop is None else encode_jpeg(crop) for crop in crops]
