"""The species classifier, and the whole-photo and object ones that it is measured against."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from prcnn_jax import metrics
from prcnn_jax.classify import Classifier, cross_validate, fit_classifier
from prcnn_jax.core.config import Config
from prcnn_jax.core.records import OBJECT, Example
from prcnn_jax.data.split import independent_groups
from prcnn_jax.model.packing import pack_arrays
from prcnn_jax.pipeline.job import Job
from prcnn_jax.storage.bundle import Bundle


class Taught(NamedTuple):
    """All that a classifier learns from."""

    examples: Sequence[Example]
    present: np.ndarray
    """[n, slots]"""
    features: dict[str, np.ndarray]
    """[views, n, slots, d] of the `parts`, and of the `whole_photo` if that differs"""

    @property
    def labels(self) -> np.ndarray:
        return np.array([example.label for example in self.examples])

    def subset(self, rows: Sequence[int]) -> tuple["Taught", list[int]]:
        """These rows with their classes numbered afresh, and those classes' former labels."""
        labels = sorted({self.examples[i].label for i in rows})
        examples = [
            replace(self.examples[i], label=labels.index(self.examples[i].label)) for i in rows
        ]
        features = {name: views[:, rows] for name, views in self.features.items()}
        return Taught(examples, self.present[rows], features), labels

    def inputs(self, features: np.ndarray, config: Config, classes: int) -> tuple[Any, ...]:
        present, groups = self.present[:, : features.shape[2]], independent_groups(self.examples)
        return features, present, self.labels, groups, classes, config.classifier, config.seed


def fit_classifiers(
    job: Job, config: Config, classes: int, taught: Taught
) -> tuple[Classifier, dict[str, Classifier], dict[str, Any]]:
    """The model's classifier, its comparisons, and what cross-validation chose for it."""

    def learn(name: str, features: np.ndarray) -> tuple[Classifier, dict[str, Any]]:
        inputs = taught.inputs(features, config, classes)

        def compute() -> Bundle:
            with job.progress.stage(name):
                classifier, choices = fit_classifier(*inputs)
            return Bundle(choices, pack_arrays(classifier).arrays)

        stored = job.cache.value(name, ("classifier", inputs), compute)
        return Classifier(**stored.arrays), stored.facts

    parts, comparisons = taught.features["parts"], {}
    classifier, choices = learn("classifier", parts)
    if "whole_photo" in taught.features:
        comparisons["whole_photo"], _ = learn(
            "whole-photo classifier", taught.features["whole_photo"]
        )
    if parts.shape[2] > 1:
        comparisons[OBJECT], _ = learn("object classifier", parts[:, :, :1])
    return classifier, comparisons, choices


def cross_validated(
    job: Job, config: Config, classes: int, taught: Taught
) -> dict[str, metrics.Rate]:
    """Accuracy with parts and on the whole photo, each example scored by a fit without it."""
    rates = {}
    with job.progress.stage("cross-validation"):
        for name, features in taught.features.items():
            probabilities = cross_validate(*taught.inputs(features, config, classes))
            rates[name] = metrics.rate(probabilities.argmax(axis=1) == taught.labels)
    return {"accuracy": rates["parts"], "whole_photo": rates.get("whole_photo", rates["parts"])}
