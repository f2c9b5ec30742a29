"""A model's answers on test examples, under every condition that the data allows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from prcnn_jax.classify import Classifier, Verdict, classify, crop_boxes
from prcnn_jax.core import boxes
from prcnn_jax.core.records import OBJECT, Dataset, Example, Photo
from prcnn_jax.metrics import Outcome
from prcnn_jax.model.finder import PRESENT, Finder
from prcnn_jax.model.model import Model, status
from prcnn_jax.pipeline import cropping, locating
from prcnn_jax.pipeline.job import Job
from prcnn_jax.pipeline.sights import Sight

_ROWS_AT_ONCE = 256


class Localisation(NamedTuple):
    """One row for each photo."""

    examples: list[Example]
    """The true animal that the found one overlaps most."""
    true: np.ndarray
    found: np.ndarray
    presence: np.ndarray
    scored: locating.Scored

    @property
    def reported(self) -> np.ndarray:
        """The boxes as prediction gives them: none where it sees no animal."""
        return self.found * (self.presence >= PRESENT)[:, None, None]


def localise(
    job: Job, finder: Finder, dataset: Dataset, examples: Sequence[Example]
) -> Localisation:
    """Find each photo's most prominent animal, and match it to a true one."""
    animals = _by_photo(examples)
    roots = boxes.stack([group[0].boxes[0] for group in animals.values()])
    scored = locating.score(job, finder, locating.found_sights(job, finder, list(animals)), roots)
    found, presence = locating.search(job, finder, scored, box_given=False)
    matched = [
        group[int(np.argmax(boxes.iou(root, boxes.stack([e.boxes[0] for e in group]))))]
        for group, root in zip(animals.values(), found[:, 0], strict=True)
    ]
    # Parts are matched by name: a reused finder's need not be the data set's.
    named = [dict(zip(dataset.slots, example.boxes, strict=True)) for example in matched]
    true = np.stack([boxes.stack([own.get(s) for s in (OBJECT, *finder.parts)]) for own in named])
    return Localisation(matched, true, found, presence, scored)


def answer(
    job: Job, model: Model, dataset: Dataset, examples: Sequence[Example], boxes_given: bool
) -> tuple[list[Example], Outcome]:
    """One row for each photo. The label of a class that the model does not know is -1.

    `boxes_given` adds the conditions that hand the model true boxes.
    """
    config, finder = model.config, model.finder

    def features(
        name: str, sights: Sequence[Sight], regions: np.ndarray, first: int = 0
    ) -> np.ndarray:
        networks = model.networks[first:][: regions.shape[1]] or model.networks
        return cropping.features(job, f"test {name}", networks, config, sights, regions)

    located = finder and localise(job, finder, dataset, examples)
    matched = located.examples if located else [own[0] for own in _by_photo(examples).values()]
    frames = boxes.stack([example.photo.frame for example in matched])[:, None]
    whole = features("photos", [Sight(e.photo, e.photo.frame) for e in matched], frames)
    baseline = _verdicts(model.whole_photo().classifier, whole, frames)
    numbers = {name: label for label, name in enumerate(model.classes)}
    labels = np.array([numbers.get(dataset.classes[example.label], -1) for example in matched])
    probabilities: dict[str, Any] = dict.fromkeys(
        ("box_unknown", "whole_photo"), baseline.probabilities
    )
    if not (finder and located):
        statuses = [status(1.0, sure) for sure in baseline.sure]
        none = np.zeros_like(frames)
        return matched, Outcome(
            model.classes, model.slots, labels, none, probabilities, {}, statuses
        )

    def judge(condition: str, described: np.ndarray, found: np.ndarray) -> Verdict:
        verdict = _verdicts(model.classifier, described, found)
        probabilities[condition] = verdict.probabilities
        if OBJECT in model.comparisons and condition != "oracle":
            alone = _verdicts(model.comparisons[OBJECT], described[:, :1], found[:, :1])
            probabilities[f"object_{condition}"] = alone.probabilities
        return verdict

    true, found = located.true, {"box_unknown": located.reported}
    described = features(
        "crops, box unknown", located.scored.sights, crop_boxes(located.found, config)
    )
    sure = judge("box_unknown", described, located.found).sure
    if boxes_given and dataset.has_boxes:
        sights = locating.true_sights(matched, config)
        described = oracle = features("crops, oracle", sights, crop_boxes(true, config))
        if set(finder.parts) <= set(dataset.parts):
            judge("oracle", oracle, true)
        scored = locating.score(job, finder, sights, true[:, 0])
        found["box_given"] = given = locating.search(job, finder, scored, box_given=True)[0]
        given[:, 0] = true[:, 0]
        if finder.parts:
            parts = features("crops, box given", sights, crop_boxes(given, config)[:, 1:], first=1)
            described = np.concatenate([oracle[:, :1], parts], axis=1)
        judge("box_given", described, given)
    statuses = list(map(status, located.presence, sure))
    overlap = located.scored.best_overlap(true)
    return matched, Outcome(
        model.classes, model.slots, labels, true, probabilities, found, statuses, overlap
    )


def _by_photo(examples: Sequence[Example]) -> dict[Photo, list[Example]]:
    """Each photo's animals, largest first."""
    animals: dict[Photo, list[Example]] = {example.photo: [] for example in examples}
    areas = boxes.area(boxes.stack([example.boxes[0] for example in examples]))
    for i in np.argsort(-areas, kind="stable"):
        animals[examples[i].photo].append(examples[i])
    return animals


_classify = jax.jit(classify)


def _verdicts(classifier: Classifier, features: np.ndarray, found: np.ndarray) -> Verdict:
    count, held = len(features), jax.device_put(classifier)
    chunks = np.minimum(np.arange(count + -count % _ROWS_AT_ONCE), count - 1).reshape(
        -1, _ROWS_AT_ONCE
    )
    verdicts = [_classify(held, features[rows], boxes.present(found[rows])) for rows in chunks]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *verdicts)
