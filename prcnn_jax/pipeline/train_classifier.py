"""The species classifier, and the whole-photo and object ones that it is measured against."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from prcnn_jax import metrics
from prcnn_jax.classify import Classifier
from prcnn_jax.classify.fit import cross_validate, fit_classifier
from prcnn_jax.core.config import Config
from prcnn_jax.core.records import OBJECT, Example
from prcnn_jax.data.split import independent_groups
from prcnn_jax.inference.predictor import Detections, embed
from prcnn_jax.inference.regions import Region
from prcnn_jax.model.embedder import Embedder
from prcnn_jax.pipeline.context import Context
from prcnn_jax.storage.bundle import Bundle


class TrainingSet(NamedTuple):
    """All that a classifier learns from."""

    examples: Sequence[Example]
    present: np.ndarray
    """[n, crops]"""
    features: dict[str, np.ndarray]
    """[views, n, crops, d] of the `parts`, and of the `whole_photo` if that differs"""

    @property
    def labels(self) -> np.ndarray:
        return np.array([example.label for example in self.examples])

    def subset(self, rows: Sequence[int]) -> tuple[Self, list[int]]:
        """These rows with their classes numbered afresh, and those classes' former labels."""
        labels = sorted({self.examples[i].label for i in rows})
        examples = [
            replace(self.examples[i], label=labels.index(self.examples[i].label)) for i in rows
        ]
        features = {name: views[:, rows] for name, views in self.features.items()}
        return type(self)(examples, self.present[rows], features), labels

    def inputs(self, features: np.ndarray, config: Config, classes: int) -> tuple[Any, ...]:
        present, groups = self.present[:, : features.shape[2]], independent_groups(self.examples)
        return features, present, self.labels, groups, classes, config.classifier, config.seed


def embed_examples(
    context: Context,
    embedder: Embedder,
    examples: Sequence[Example],
    detections: Detections,
    config: Config,
) -> TrainingSet:
    runner = context.runner(config.precision)

    def views(name: str, own: Embedder, found: Detections) -> tuple[np.ndarray, np.ndarray]:
        each = [
            embed(runner, own, found, f"training {name}, view {view + 1}", view, config.seed)
            for view in range(config.classifier.views)
        ]
        return np.stack([one.features[:, 0] for one in each]), each[0].present[:, 0]

    baseline = embedder.whole_photo()
    differs = baseline.crops != embedder.crops
    parts, present = views("crops" if differs else "photos", embedder, detections)
    features = {"parts": parts}
    if differs:
        photos = [Region.whole(example.photo, config.working_size) for example in examples]
        no_boxes = Detections.given(photos, np.zeros((len(photos), 1, 4), np.float32))
        features["whole_photo"], _ = views("photos", baseline, no_boxes)
    return TrainingSet(examples, present, features)


def fit_classifiers(
    context: Context, config: Config, classes: int, data: TrainingSet
) -> tuple[Classifier, dict[str, Classifier], dict[str, Any]]:
    """The model's classifier, its comparisons, and what cross-validation chose for it."""

    def learn(name: str, features: np.ndarray) -> tuple[Classifier, dict[str, Any]]:
        inputs = data.inputs(features, config, classes)

        def compute() -> Bundle:
            with context.progress.stage(name):
                classifier, choices = fit_classifier(*inputs)
            return Bundle(choices, classifier._asdict())

        choices, arrays = context.cache.value(name, ("classifier", inputs), compute)
        return Classifier(**arrays), choices

    parts, comparisons = data.features["parts"], {}
    classifier, choices = learn("classifier", parts)
    if "whole_photo" in data.features:
        comparisons["whole_photo"], _ = learn(
            "whole-photo classifier", data.features["whole_photo"]
        )
    if parts.shape[2] > 1:
        comparisons[OBJECT], _ = learn("object classifier", parts[:, :, :1])
    return classifier, comparisons, choices


def cross_validated(
    context: Context, config: Config, classes: int, data: TrainingSet
) -> dict[str, metrics.Rate]:
    """Accuracy with parts and on the whole photo, each example scored by a fit without it."""
    rates = {}
    with context.progress.stage("cross-validation"):
        for name, features in data.features.items():
            probabilities = cross_validate(*data.inputs(features, config, classes))
            rates[name] = metrics.rate(probabilities.argmax(axis=1) == data.labels)
    return {"accuracy": rates["parts"], "whole_photo": rates.get("whole_photo", rates["parts"])}
