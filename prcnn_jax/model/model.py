"""The whole model, and the one compiled path from pixels to boxes and classes."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from prcnn_jax.classify import Classifier, Verdict, classify, crop_boxes
from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.records import OBJECT, Status
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.model.features import crop_features
from prcnn_jax.model.finder import PRESENT, Finder, locate
from prcnn_jax.nets.network import Network


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    config: Config = field(metadata={"static": True})
    classes: tuple[str, ...] = field(metadata={"static": True})
    seen: frozenset[str] = field(metadata={"static": True})
    """Hashes of the training photos, so that evaluation never scores one."""
    finder: Finder | None
    """None when the whole photo is classified."""
    networks: tuple[Network, ...]
    """The classifier's: one that all slots share, or a fine-tuned one for each."""
    classifier: Classifier
    comparisons: dict[str, Classifier]
    """Classifiers of the `whole_photo` and of the `object` alone, to measure what parts add."""

    @property
    def parts(self) -> tuple[str, ...]:
        return self.finder.parts if self.finder else ()

    @property
    def slots(self) -> tuple[str, ...]:
        return (OBJECT, *self.parts)

    def whole_photo(self) -> "Model":
        """The baseline: the same backbone and method, with no finder."""
        classifier = self.comparisons.get("whole_photo", self.classifier)
        return Model(self.config, self.classes, self.seen, None, self.networks[:1], classifier, {})

    def with_dtype(self, dtype: Any) -> "Model":
        """A copy for prediction alone, whose networks' products take `dtype`."""
        networks = tuple(network.with_dtype(dtype) for network in self.networks)
        finder = self.finder
        if finder and finder.network is self.networks[0]:
            finder = dataclasses.replace(finder, network=networks[0])
        elif finder:
            finder = finder.with_dtype(dtype)
        return dataclasses.replace(self, finder=finder, networks=networks, comparisons={})

    def __repr__(self) -> str:
        return f"Model({self.config.backbone}, {len(self.classes)} classes, parts={self.parts})"


class Answer(NamedTuple):
    boxes: Any
    """[slots, 4]; all missing when the whole photo is classified"""
    presence: Any
    regions: Any
    """[slots, 4]: what the classifier saw"""
    features: Any
    """[slots, d]"""
    verdict: Verdict


def recognise(model: Model, canvases: Canvas) -> Answer:
    """From a batch of pixels to boxes and classes."""
    if model.finder:
        found, presence = locate(model.finder, canvases)
        regions = crop_boxes(found, model.config)
    else:
        regions = canvases.frame[:, None]
        found, presence = jnp.zeros_like(regions), jnp.ones(len(regions))
    features = crop_features(model.networks, model.config, canvases, regions)
    verdict = classify(model.classifier, features, boxes.present(regions))
    return Answer(found, presence, regions, features, verdict)


def status(presence: float, sure: bool) -> Status:
    return "no_animal" if presence < PRESENT else "ok" if sure else "unsure"
