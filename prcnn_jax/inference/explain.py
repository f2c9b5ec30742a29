"""Why a photo got its name: each crop's share of the margin between the two likeliest species."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, UInt8

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import take
from prcnn_jax.core.images import View, read_view
from prcnn_jax.core.records import Prediction
from prcnn_jax.inference.predictions import Evidence
from prcnn_jax.model.model import Model
from prcnn_jax.report.explain import Explanation, PartEvidence

THUMBNAIL_SIDE = 112
_THUMBNAIL_MARGIN = 1.2

type Nearest = Callable[[int, int, np.ndarray], tuple[bytes, ...]]
"""Given a class, a crop's number and its features, JPEGs of the nearest training crops."""


def explain(
    model: Model, nearest: Nearest | None, prediction: Prediction, evidence: Evidence | None
) -> Explanation:
    if evidence is None:
        return Explanation(prediction, None, "", "", 0.0, ())
    (detections, embeddings, answers), row = evidence
    view = detections.regions[row].read()
    if prediction.status == "no_animal":
        return Explanation(prediction, view, "", "", 0.0, ())
    _, contributions, bias, _ = take(answers, (row, 0))
    first, second = np.argsort(-(contributions.sum(0) + bias), kind="stable")[:2]
    parts = []
    for i, box in enumerate(detections.crop_boxes(model.embedder)[row]):
        pixels = close_up(view, box, 2 * THUMBNAIL_SIDE)
        similar = [
            nearest(label, i, embeddings.features[row, 0, i])
            if nearest and pixels is not None
            else ()
            for label in (first, second)
        ]
        margin = float(contributions[i, first] - contributions[i, second])
        parts.append(PartEvidence(model.embedder.crops[i].name, margin, pixels, *similar))
    names, baseline = (model.classes[first], model.classes[second]), bias[first] - bias[second]
    return Explanation(prediction, view, *names, float(baseline), tuple(parts))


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
