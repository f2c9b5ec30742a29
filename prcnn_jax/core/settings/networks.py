"""Settings of the backbones: the features that they give, and their fine-tuning."""

from dataclasses import dataclass
from typing import Annotated, Literal

from prcnn_jax.core.settings.bounds import (
    Count,
    CountOrZero,
    NonNegative,
    Pixels,
    Positive,
    Share,
    Within,
)

BackboneName = Literal[
    "alexnet", "caffenet", "alexnet-narrow", "dinov2-small", "dinov2-base", "dinov2-large"
]
Layer = Literal["pool5", "fc6", "tokens"]


@dataclass(frozen=True)
class FeatureSettings:
    layer: Layer = "fc6"
    """What describes a box: `pool5` or `fc6` of an AlexNet, `tokens` of DINOv2."""
    pooling: Literal["warp", "shared"] = "warp"
    """Run each window through the network, or sample it from maps of the whole photo."""
    crop_size: Pixels = 227
    """The side of a warped box."""
    context: Annotated[int, Within(0, 512)] = 16
    """Pixels of a warped box, on every side, that lie outside the box."""
    scales: tuple[Annotated[float, Within(0.1, 4)], ...] = (0.7, 1.4, 2.8)
    """Sizes of the photo, relative to `working_size`, whose maps `shared` pooling samples."""


@dataclass(frozen=True)
class FinetuneSettings:
    steps: CountOrZero | None = None
    """Steps for each part's network. 0 turns fine-tuning off; `none` takes `epochs`."""
    epochs: Positive = 100.0
    """Passes over the crops, when `steps` is `none`."""
    batch_size: Count = 128
    """Crops a step, over all devices."""
    learning_rate: Positive = 0.001
    """The rate of the pretrained layers."""
    head_rate_factor: Positive = 10.0
    """How much faster the new layers learn."""
    drop_at: Share = 0.7
    """The share of the steps after which the rate drops."""
    drop_factor: Share = 0.1
    """What the rate is multiplied by then."""
    momentum: Share = 0.9
    """The momentum of stochastic gradient descent."""
    weight_decay: NonNegative = 0.0005
    """The weight decay of stochastic gradient descent."""
    dropout: Annotated[float, Within(0, 0.95)] = 0.5
    """The share of fc6 and fc7 that is dropped."""
    mirror: bool = True
    """Mirror half of the crops."""
    head_deviation: Positive = 0.01
    """The standard deviation of the new class layer's first weights."""
    checkpoint_seconds: NonNegative = 120.0
    """Time between checkpoints."""
