"""Settings of the part finder: proposals, detectors and the geometric search."""

from dataclasses import dataclass
from typing import Annotated, Literal

from prcnn_jax.core.settings.bounds import Count, NonNegative, Positive, Share, Within
from prcnn_jax.core.settings.networks import BackboneName

PriorName = Literal["null", "box", "mg", "np"]


@dataclass(frozen=True)
class ProposalSettings:
    method: Literal["selective_search", "learned"] = "selective_search"
    """Where windows come from. Learned ones bring their own scores and need no detectors."""
    limit: Annotated[int, Within(1, 20_000)] = 3072
    """The most windows for a photo (selective search) or for each part (learned)."""
    segment_size: Count = 50
    """Selective search segments at this k, twice it and three times it."""
    tiny_part: Share = 0.065
    """A learned finder runs again when a part's side is under this share of the photo's."""
    backbone: BackboneName | None = None
    """The part finder's network; `none` is `backbone`."""
    weights: str | None = None
    """A file for `proposals.backbone`, in place of its download."""


@dataclass(frozen=True)
class DetectorSettings:
    positive_overlap: Share = 0.7
    """The least IoU of a positive window with its part."""
    negative_overlap: Share = 0.3
    """The most IoU of a negative window with a true box."""
    negatives: Literal["all", "own"] = "all"
    """Negatives avoid every true box (the paper) or only their detector's own (R-CNN)."""
    feature_norm: Positive = 20.0
    """The mean length that features are scaled to."""
    c: Positive = 0.001
    """The SVM's cost of a margin error."""
    positive_weight: Positive = 2.0
    """What a positive weighs, against 1 for a negative."""
    mining_rounds: Annotated[int, Within(0, 20)] = 1
    """Passes over the training photos in search of hard negatives."""
    memory_mb: Annotated[int, Within(16)] = 1200
    """The most memory that the kept features take."""
    recall: Share = 0.99
    """The share of held-out training parts that stay above their detector's threshold."""


@dataclass(frozen=True)
class SearchSettings:
    prior: PriorName = "np"
    """No constraint, parts inside the root, a Gaussian mixture, or nearest neighbours."""
    alpha: NonNegative = 0.1
    """The weight of the prior against the detectors."""
    epsilon: Annotated[float, Within(0)] = 10.0
    """How far a part may stick out of the root, in pixels at `working_size`."""
    components: Annotated[int, Within(1, 16)] = 4
    """Gaussians for each part under `mg`."""
    neighbours: Count = 20
    """Training photos that `np` fits each photo's Gaussians on."""
