"""A model's answers on test examples, under every condition that the data allows."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from prcnn_jax.classify import Classifier, Verdict, classify, crop_boxes
from prcnn_jax.core import boxes
from prcnn_jax.core.batches import batch_plan
from prcnn_jax.core.records import OBJECT, Dataset, Example, Photo, by_photo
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
    animals = _animals(examples)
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
    if model.finder is None:
        matched = [own[0] for own in _animals(examples).values()]
        return matched, _on_whole_photos(job, model, dataset, matched)
    located = localise(job, model.finder, dataset, examples)
    outcome = _on_whole_photos(job, model, dataset, located.examples)
    regions = crop_boxes(located.found, model.config)
    described = _features(job, model, "crops, box unknown", located.scored.sights, regions)
    verdicts = _judge(model, "box_unknown", described, located.found)
    found = {"box_unknown": located.reported}
    if boxes_given and dataset.has_boxes:
        found["box_given"], helped = _with_true_boxes(job, model, dataset, located)
        verdicts |= helped
    probabilities = {name: np.asarray(verdict.probabilities) for name, verdict in verdicts.items()}
    return located.examples, dataclasses.replace(
        outcome,
        true_boxes=located.true,
        probabilities=outcome.probabilities | probabilities,
        found=found,
        status=list(map(status, located.presence, verdicts["box_unknown"].sure.tolist())),
        best_overlap=located.scored.best_overlap(located.true),
    )


def _on_whole_photos(job: Job, model: Model, dataset: Dataset, matched: list[Example]) -> Outcome:
    sights = [Sight(example.photo, example.photo.frame) for example in matched]
    frames = boxes.stack([sight.region for sight in sights])[:, None]
    described = _features(job, model, "photos", sights, frames)
    verdict = _verdicts(model.whole_photo().classifier, described, frames)
    numbers = {name: label for label, name in enumerate(model.classes)}
    labels = np.array([numbers.get(dataset.classes[example.label], -1) for example in matched])
    probabilities = dict.fromkeys(("box_unknown", "whole_photo"), np.asarray(verdict.probabilities))
    statuses = [status(1.0, sure) for sure in verdict.sure.tolist()]
    return Outcome(model.classes, model.slots, labels, 0 * frames, probabilities, {}, statuses)


def _with_true_boxes(
    job: Job, model: Model, dataset: Dataset, located: Localisation
) -> tuple[np.ndarray, dict[str, Verdict]]:
    """The boxes found when the object's is given, and the verdicts on those and on the truth."""
    config, finder, true = model.config, model.finder, located.true
    assert finder is not None
    sights, verdicts = locating.true_sights(located.examples, config), {}
    described = _features(job, model, "crops, oracle", sights, crop_boxes(true, config))
    if set(finder.parts) <= set(dataset.parts):
        verdicts["oracle"] = _verdicts(model.classifier, described, true)
    scored = locating.score(job, finder, sights, true[:, 0])
    given, _ = locating.search(job, finder, scored, box_given=True)
    given[:, 0] = true[:, 0]
    if finder.parts:
        regions = crop_boxes(given, config)[:, 1:]
        parts = _features(job, model, "crops, box given", sights, regions, first_slot=1)
        described = np.concatenate([described[:, :1], parts], axis=1)
    return given, verdicts | _judge(model, "box_given", described, given)


def _features(
    job: Job,
    model: Model,
    name: str,
    sights: Sequence[Sight],
    regions: np.ndarray,
    first_slot: int = 0,
) -> np.ndarray:
    networks = model.networks[first_slot:][: regions.shape[1]] or model.networks
    return cropping.features(job, f"test {name}", networks, model.config, sights, regions)


def _judge(
    model: Model, condition: str, features: np.ndarray, found: np.ndarray
) -> dict[str, Verdict]:
    """The model's verdict, and that on the object alone."""
    verdicts = {condition: _verdicts(model.classifier, features, found)}
    if alone := model.comparisons.get(OBJECT):
        verdicts[f"object_{condition}"] = _verdicts(alone, features[:, :1], found[:, :1])
    return verdicts


def _animals(examples: Sequence[Example]) -> dict[Photo, list[Example]]:
    """Each photo's animals, largest first."""
    areas = boxes.area(boxes.stack([example.boxes[0] for example in examples]))
    return {
        photo: [examples[row] for row in sorted(rows, key=lambda row: -areas[row])]
        for photo, rows in by_photo(examples).items()
    }


_classify = jax.jit(classify)


def _verdicts(classifier: Classifier, features: np.ndarray, found: np.ndarray) -> Verdict:
    held, plan = jax.device_put(classifier), batch_plan(len(found), _ROWS_AT_ONCE)
    verdicts = [_classify(held, features[rows], boxes.present(found[rows])) for rows in plan]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(found)], *verdicts)
