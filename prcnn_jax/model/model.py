"""The whole model and its three pure steps, `locate`, `embed` and `classify`."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from prcnn_jax.classify import Classifier, linear
from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.records import Status
from prcnn_jax.model.embedder import Embedder
from prcnn_jax.model.finder import Finder, choose, score
from prcnn_jax.model.types import MIN_ANIMAL_SCORE, STATIC, Canvas, Instances, TrainingRecord

STATUSES: tuple[Status, ...] = get_args(Status)
_TINY = 1e-20


class Embeddings(NamedTuple):
    features: Any
    """[b, animals, crops, d]"""
    present: Any
    """[b, animals, crops]"""


class Answers(NamedTuple):
    probabilities: Any
    """[b, animals, classes]"""
    contributions: Any
    """[b, animals, crops, classes]; with the bias, they add up to the logits"""
    bias: Any
    """[b, animals, classes]"""
    status: Any
    """[b, animals], as indices of `STATUSES`"""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    classes: tuple[str, ...] = field(metadata=STATIC)
    finder: Finder
    embedder: Embedder
    classifier: Classifier
    comparisons: dict[str, Classifier]
    """Classifiers of the `whole_photo` and of the `object` alone, to measure what parts add."""
    precision: str = field(metadata=STATIC)
    record: TrainingRecord = field(metadata=STATIC)

    def locate(self, canvases: Canvas) -> Instances:
        scorer = self.finder.scorer
        return choose(scorer, self.finder.geometry, score(scorer, canvases))

    def embed(self, canvases: Canvas, instances: Instances) -> Embeddings:
        regions = self.embedder.regions(instances.boxes, canvases.frame)
        return Embeddings(self.embedder.embed(canvases, regions), boxes.present(regions))

    def classify(self, embeddings: Embeddings, instances: Instances) -> Answers:
        return classify(self.classifier, *embeddings, instances.scores)

    @property
    def parts(self) -> tuple[str, ...]:
        return self.finder.parts

    @property
    def slots(self) -> tuple[str, ...]:
        return self.finder.slots

    @property
    def uses_boxes(self) -> bool:
        return any(crop.slot is not None for crop in self.embedder.crops)

    @cached_property
    def config(self) -> Config:
        """The settings that it was trained with. Inference never reads them."""
        return Config.from_record(self.record.settings)

    def whole_photo(self) -> Self:
        """The baseline: the same backbone and kind of classifier, on the whole photo."""
        return replace(
            self,
            finder=Finder.whole_photo(self.finder.working_size, self.record),
            embedder=self.embedder.whole_photo(),
            classifier=self.comparisons.get("whole_photo", self.classifier),
            comparisons={},
        )

    def __repr__(self) -> str:
        return f"Model({self.config.backbone}, {len(self.classes)} classes, parts={self.parts})"


def classify(
    classifier: Classifier,
    features: Float[Array, "b animals crops d"],
    present: Bool[Array, "b animals crops"],
    animal_scores: Float[Array, "b animals"],
) -> Answers:
    """Each animal's probabilities and status."""
    classes = linear.classify(classifier, features, present)
    seen = animal_scores >= MIN_ANIMAL_SCORE
    ok, unsure, no_animal = map(STATUSES.index, ("ok", "unsure", "no_animal"))
    status = jnp.where(seen, jnp.where(classes.likely & classes.familiar, ok, unsure), no_animal)
    # The classifier assumes an animal. Where there hardly is one, its ranking alone is kept.
    factor = jnp.where(seen, 1, jnp.maximum(animal_scores, _TINY))[..., None]
    return Answers(classes.probabilities * factor, classes.contributions, classes.bias, status)
