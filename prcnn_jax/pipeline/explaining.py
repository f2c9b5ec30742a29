"""Why a photo got its name: each part's share of the margin between the two likeliest species."""

import numpy as np

from prcnn_jax.core.records import Prediction
from prcnn_jax.model.model import Model
from prcnn_jax.pipeline.looking import Look
from prcnn_jax.pipeline.record import THUMBNAIL_SIDE, Record, close_up
from prcnn_jax.report.explain import Explanation, PartEvidence

_NEAREST = 3


def explain(
    model: Model, record: Record | None, prediction: Prediction, look: Look | None
) -> Explanation:
    if look is None or prediction.status == "no_animal":
        return Explanation(prediction, look.view if look else None, "", "", 0.0, ())
    verdict = look.answer.verdict
    first, second = np.argsort(-(verdict.contributions.sum(0) + verdict.bias), kind="stable")[:2]
    found = look.found if model.finder else np.array([look.view.region], np.float32)

    def evidence(slot: int, name: str) -> PartEvidence:
        crop = close_up(look.view, found[slot], 2 * THUMBNAIL_SIDE)
        nearest = [
            record.nearest(label, slot, look.answer.features[slot], _NEAREST)
            if record and crop is not None
            else ()
            for label in (first, second)
        ]
        margin = verdict.contributions[slot, first] - verdict.contributions[slot, second]
        return PartEvidence(name, float(margin), crop, *nearest)

    return Explanation(
        prediction,
        look.view,
        model.classes[first],
        model.classes[second],
        float(verdict.bias[first] - verdict.bias[second]),
        tuple(map(evidence, range(len(found)), model.slots if model.finder else ["whole photo"])),
    )
