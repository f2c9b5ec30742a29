"""Settings of the species classifier and of the crops that it sees."""

from dataclasses import dataclass
from typing import Literal

from prcnn_jax.core.settings.bounds import Count, Positive, Share


@dataclass(frozen=True)
class ClassifierSettings:
    method: Literal["svm", "lda"] = "svm"
    """The paper's one-vs-all SVM, or shrinkage LDA tuned by cross-validation."""
    crops: Literal["warp", "square"] = "warp"
    """Stretch each box to a square, or take a square around it."""
    margin: Share = 0.12
    """What a square's side adds to its box's longer side, as a share of the object's."""
    views: Count = 1
    """Crops of each training box: the first plain, the rest mirrored or jittered."""
    power: Positive = 0.3
    """The SVM's features are raised to this signed power."""
    c: Positive = 1.0
    """The SVM's cost of a margin error."""
    least_probability: Share = 0.5
    """An answer less likely than this is `unsure`."""
    strange_share: Share = 0.05
    """The share of held-out training photos that count as unfamiliar, and so as `unsure`."""
