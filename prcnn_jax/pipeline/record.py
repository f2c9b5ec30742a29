"""What a run remembers of its training, beside the model: curves, boxes and thumbnails."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError

from prcnn_jax.classify.linear import unit
from prcnn_jax.core.batches import CORES, prefetch
from prcnn_jax.core.images import encode_jpeg
from prcnn_jax.core.records import Dataset
from prcnn_jax.inference.explain import THUMBNAIL_SIDE, close_up
from prcnn_jax.inference.predictor import Detections
from prcnn_jax.model.model import Model
from prcnn_jax.pipeline.context import Context
from prcnn_jax.pipeline.train_classifier import TrainingSet
from prcnn_jax.storage.bundle import Bundle, join, read_bundle
from prcnn_jax.storage.cache import Columns, fingerprint
from prcnn_jax.storage.run_folder import RunFolder

_THUMBNAILS_A_CLASS = 40
_NEAREST = 3


@dataclass(frozen=True)
class RunRecord:
    bundle: Bundle

    @classmethod
    def new(
        cls,
        model: Model,
        facts: dict[str, Any],
        boxes: np.ndarray,
        gallery: Columns,
        curves: dict[str, Columns],
    ) -> Self:
        numbered = {str(i): Bundle({}, curve) for i, curve in enumerate(curves.values())}
        pieces = {"gallery": Bundle({}, gallery), "curves": join({"names": list(curves)}, numbered)}
        facts, arrays = join(facts | {"model": model_key(model)}, pieces)
        return cls(Bundle(facts, arrays | {"boxes": boxes}))

    @classmethod
    def of(cls, run: RunFolder, model: Model) -> Self | None:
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
        self, label: int, crop: int, features: Float[np.ndarray, " d"]
    ) -> tuple[bytes, ...]:
        """JPEGs of a class's training examples of one crop, nearest first by cosine."""
        gallery = self.bundle.piece("gallery").arrays
        spans = gallery["spans"][:, crop]
        rows = np.flatnonzero((gallery["labels"] == label) & (spans[:, 1] > spans[:, 0]))
        similarity = gallery["directions"][rows, crop].astype(np.float32) @ features
        nearest = rows[np.argsort(-similarity, kind="stable")[:_NEAREST]]
        return tuple(gallery["jpegs"][start:end].tobytes() for start, end in spans[nearest])


def model_key(model: Model) -> str:
    return fingerprint(model.classifier)


def dataset_key(dataset: Dataset) -> str:
    return fingerprint(
        [(e.photo.digest, dataset.classes[e.label], e.boxes) for e in dataset.examples]
    )


def gallery(context: Context, model: Model, detections: Detections, data: TrainingSet) -> Columns:
    """Thumbnails of some training crops of each class, with the directions of their features."""
    name, labels = "thumbnails", data.labels
    rows = np.concatenate([np.flatnonzero(labels == c)[:_THUMBNAILS_A_CLASS] for c in set(labels)])
    regions, found = (
        [detections.regions[i] for i in rows],
        detections.crop_boxes(model.embedder)[rows],
    )

    def thumbnails(i: int) -> list[bytes]:
        view = regions[i].read()
        crops = (close_up(view, box, THUMBNAIL_SIDE) for box in found[i])
        return [b"" if crop is None else encode_jpeg(crop) for crop in crops]

    def draw() -> Bundle:
        jpegs = []
        with context.progress.stage(name, len(rows), "photos") as meter:
            for crops in prefetch(thumbnails, range(len(rows)), 2 * CORES):
                jpegs += crops
                meter.advance()
        ends = np.cumsum([len(jpeg) for jpeg in jpegs])
        spans = np.stack([np.append(0, ends[:-1]), ends], axis=-1).reshape(len(rows), -1, 2)
        return Bundle({}, {"jpegs": np.frombuffer(b"".join(jpegs), np.uint8), "spans": spans})

    pictures = context.cache.value(name, (name, [r.key for r in regions], found), draw).arrays
    directions = unit(data.features["parts"][0, rows]).astype(np.float16)
    return pictures | {"labels": labels[rows], "directions": directions}
