"""A model's answers on test photos: as prediction gives them, and with true boxes put in."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import take
from prcnn_jax.core.records import OBJECT, Dataset, Example, by_photo
from prcnn_jax.inference import predictor
from prcnn_jax.inference.predictor import Detections
from prcnn_jax.inference.regions import Region, to_canvas
from prcnn_jax.inference.runner import Runner
from prcnn_jax.metrics import Outcome
from prcnn_jax.model.embedder import Embedder
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import Embeddings, Model
from prcnn_jax.pipeline.train_finder import regions_around

type Probabilities = dict[str, Float[np.ndarray, "n classes"]]


def answer(
    runner: Runner, model: Model, dataset: Dataset, examples: Sequence[Example], boxes_given: bool
) -> tuple[list[Example], Outcome]:
    """One row for each photo. The label of a class that the model does not know is -1.

    `boxes_given` adds the conditions that hand the model true boxes.
    """
    photos = photos_of(examples, model.finder)
    baseline = predictor.recognise(runner, model.whole_photo(), photos, "test photos")
    name = "test crops, box unknown" if model.uses_boxes else "test photos"
    result = predictor.recognise(runner, model, photos, name)
    detections = result.detections
    matched, true = match(model.finder, dataset, examples, detections)
    probabilities = {
        "box_unknown": result.answers.probabilities[:, 0],
        "whole_photo": baseline.answers.probabilities[:, 0],
    } | _object_alone(runner, model, "box_unknown", result.embeddings, detections)
    found, overlap = {"box_unknown": detections.reported}, None
    if model.uses_boxes and dataset.has_boxes:
        overlap = _best_overlap(runner, model.finder, detections.regions, true)
        if boxes_given:
            found["box_given"], helped = _with_true_boxes(runner, model, dataset, matched, true)
            probabilities |= helped
    else:
        true[:] = 0
    numbers = {name: label for label, name in enumerate(model.classes)}
    labels = np.array([numbers.get(dataset.classes[example.label], -1) for example in matched])
    return matched, Outcome(
        model.classes, model.slots, labels, true, probabilities, found, result.statuses, overlap
    )


def photos_of(examples: Sequence[Example], finder: Finder) -> list[Region]:
    return [Region.whole(photo, finder.working_size) for photo in by_photo(examples)]


def match(
    finder: Finder, dataset: Dataset, examples: Sequence[Example], detections: Detections
) -> tuple[list[Example], Float[np.ndarray, "n slots 4"]]:
    """In each photo, the true animal that the found one overlaps most, or else the largest."""
    objects = boxes.stack([example.boxes[0] for example in examples])
    matched = []
    for rows, root in zip(by_photo(examples).values(), detections.best_guess[:, 0], strict=True):
        order = np.lexsort((-boxes.area(objects[rows]), -boxes.iou(root, objects[rows])))
        matched.append(examples[rows[order[0]]])
    # Parts are matched by name: a reused finder's need not be the data set's.
    named = [dict(zip(dataset.slots, example.boxes, strict=True)) for example in matched]
    return matched, np.stack([boxes.stack([own.get(s) for s in finder.slots]) for own in named])


def _best_overlap(
    runner: Runner, finder: Finder, regions: Sequence[Region], true: np.ndarray
) -> Float[np.ndarray, "n slots"]:
    """Each true box's best IoU with a candidate for its slot."""
    candidates = predictor.score(runner, finder.scorer, regions)
    photos = zip(to_canvas(regions, true), candidates.boxes, candidates.log_scores, strict=True)
    return np.stack([(boxes.pairwise_iou(t, c) * np.isfinite(s)).max(1) for t, c, s in photos])


def _with_true_boxes(
    runner: Runner, model: Model, dataset: Dataset, examples: list[Example], true: np.ndarray
) -> tuple[np.ndarray, Probabilities]:
    """The boxes found when the object's is given, and the answers on those and on the true ones."""
    regions = regions_around(examples, model.finder.working_size)
    oracle = Detections.given(regions, true)
    given = predictor.search(runner, model.finder, regions, oracle.instances.boxes[:, 0, 0])
    on_true = predictor.embed(runner, model.embedder, oracle, "test crops, oracle")
    on_given = Embeddings(*map(np.array, on_true))
    # Only the parts' crops differ from the oracle's.
    if parts := [i for i, crop in enumerate(model.embedder.crops) if crop.slot]:
        of_parts = Embedder.of([model.embedder.crops[i] for i in parts], model.embedder.networks)
        features, present = predictor.embed(runner, of_parts, given, "test crops, box given")
        on_given.features[:, :, parts, : features.shape[-1]] = features
        on_given.present[:, :, parts] = present
    conditions = {"box_given": (on_given, given)}
    if set(model.parts) <= set(dataset.parts):
        conditions["oracle"] = on_true, oracle
    probabilities = {
        name: predictor.classify(runner, model.classifier, *inputs).probabilities[:, 0]
        for name, inputs in conditions.items()
    }
    return given.reported, probabilities | _object_alone(
        runner, model, "box_given", on_given, given
    )


def _object_alone(
    runner: Runner, model: Model, condition: str, embeddings: Embeddings, detections: Detections
) -> Probabilities:
    if OBJECT not in model.comparisons:
        return {}
    first = take(embeddings, np.s_[:, :, :1])
    answers = predictor.classify(runner, model.comparisons[OBJECT], first, detections)
    return {f"object_{condition}": answers.probabilities[:, 0]}
