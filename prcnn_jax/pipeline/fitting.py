"""From training examples to a model: finder, per-part networks, classifier."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from prcnn_jax.classify import crop_boxes, training_view
from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.records import OBJECT, Dataset, Example
from prcnn_jax.model.finder import PRESENT, Finder
from prcnn_jax.model.model import Model
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline import cropping, locating
from prcnn_jax.pipeline.classifiers import Taught, fit_classifiers
from prcnn_jax.pipeline.finder_training import train_finder
from prcnn_jax.pipeline.job import Job
from prcnn_jax.pipeline.sights import Sight
from prcnn_jax.storage.cache import Columns


class Placed(NamedTuple):
    """Examples with the boxes that the classifier learns from."""

    sights: list[Sight]
    boxes: np.ndarray
    """[n, slots, 4]"""
    unseen: int = 0
    """In how many photos a reused finder saw no animal."""


@dataclass(frozen=True)
class Fitted:
    model: Model
    placed: Placed
    taught: Taught
    curves: dict[str, Columns]
    facts: dict[str, Any]
    """What results say about how the model was made."""


def fit(
    job: Job,
    dataset: Dataset,
    chunks: Sequence[Sequence[Example]],
    config: Config,
    reused: Finder | None,
) -> Fitted:
    """Learn from the examples of all `chunks`. Passes over a chunk are cached on their own."""
    examples = [example for chunk in chunks for example in chunk]
    labels = np.array([example.label for example in examples])
    _require_classes(dataset, labels)
    base, finder = job.backbone(config), reused
    curves: dict[str, Columns] = {}
    if reused is None and dataset.has_boxes:
        finder, curves = fit_finder(job, dataset, examples, config)
    placings = [_place(job, chunk, config, finder, reused is not None) for chunk in chunks]
    placed = Placed(
        [sight for placing in placings for sight in placing.sights],
        np.concatenate([placing.boxes for placing in placings]),
        sum(placing.unseen for placing in placings),
    )
    regions = functools.partial(crop_boxes, config=config) if finder else np.asarray
    networks: tuple[Network, ...] = (base,)
    if config.finetune.steps != 0:
        slots = (OBJECT, *(finder.parts if finder else ()))
        networks, tuning = cropping.tune_networks(
            job, base, config, slots, placed.sights, regions(placed.boxes), labels
        )
        curves |= tuning

    def views(name: str, own: Sequence[Network], places: list[Placed], grow: Any) -> np.ndarray:
        def one(view: int, placing: Placed) -> np.ndarray:
            moved, mirror = training_view(placing.boxes, view, config.seed)
            stage = f"training {name}, view {view + 1}"
            return cropping.features(job, stage, own, config, placing.sights, grow(moved), mirror)

        numbers = range(config.classifier.views)
        return np.stack([np.concatenate([one(v, placing) for placing in places]) for v in numbers])

    parts = views("crops" if finder else "photos", networks, placings, regions)
    features = {"parts": parts}
    if finder:
        wholes = [_whole(chunk) for chunk in chunks]
        features["whole_photo"] = views("photos", networks[:1], wholes, np.asarray)
    taught = Taught(examples, boxes.present(placed.boxes), features)
    classifier, comparisons, choices = fit_classifiers(job, config, len(dataset.classes), taught)
    seen = frozenset(example.photo.digest for example in examples)
    model = Model(config, dataset.classes, seen, finder, networks, classifier, comparisons)
    kind = "reused" if reused else "trained" if finder else "none"
    return Fitted(model, placed, taught, curves, {"finder": kind, "classifier": choices})


def fit_finder(
    job: Job, dataset: Dataset, examples: Sequence[Example], config: Config
) -> tuple[Finder, dict[str, Columns]]:
    own = config.for_finder()
    return train_finder(job, examples, dataset.parts, job.backbone(own), own)


def _require_classes(dataset: Dataset, labels: np.ndarray) -> None:
    if not len(labels):
        raise InputError(f"{dataset.source}: every photo is in the test split, so none trains.")
    if len(set(labels.tolist())) < 2:
        raise InputError(
            f"{dataset.source}: all training photos are of {dataset.classes[labels[0]]}. "
            "Telling species apart takes at least two."
        )


def _whole(examples: Sequence[Example]) -> Placed:
    frames = [example.photo.frame for example in examples]
    return Placed([Sight(e.photo, e.photo.frame) for e in examples], boxes.stack(frames)[:, None])


def _place(
    job: Job, examples: Sequence[Example], config: Config, finder: Finder | None, reused: bool
) -> Placed:
    if finder is None:
        return _whole(examples)
    true = np.stack([boxes.stack(example.boxes) for example in examples])
    if not reused:
        return Placed(locating.true_sights(examples, config), true)
    box_given = bool(boxes.present(true[:, 0]).all())
    if box_given:
        sights = locating.true_sights(examples, config)
    else:
        sights = locating.found_sights(job, finder, [example.photo for example in examples])
    scored = locating.score(job, finder, sights, true[:, 0])
    found, presence = locating.search(job, finder, scored, box_given)
    return Placed(sights, found, int(np.sum(presence < PRESENT)))
