"""The scorer with one box, the whole photo: for data without boxes, and as the baseline."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from prcnn_jax.core.config import Config
from prcnn_jax.core.records import Dataset
from prcnn_jax.model.scorers.protocol import Fit, Scorer, TrainingData
from prcnn_jax.model.types import Candidates, Canvas


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WholePhotoScorer(Scorer):
    kind: ClassVar = "whole_photo"
    finds_boxes: ClassVar = False
    cost = 0

    @staticmethod
    def suits(dataset: Dataset, config: Config) -> bool:
        return True

    @classmethod
    def fit(cls, data: TrainingData, config: Config) -> Fit:
        return Fit(cls(), (), np.zeros((len(data.boxes), 1, 4), np.float32), {})

    def score(self, canvas: Canvas) -> Candidates:
        none = jnp.zeros(0)
        return Candidates(canvas.frame[None], jnp.zeros((1, 1)), none, jnp.ones(()), none)

    def refine(self, candidates: Candidates, chosen: Array) -> Array:
        """The frame says nothing of where the animal is, so no box is reported."""
        return jnp.zeros((1, 4))
