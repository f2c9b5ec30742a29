"""Settings of the learned proposal head."""

from dataclasses import dataclass
from typing import Annotated

from prcnn_jax.core.settings.bounds import Count, Pixels, Share, Within


@dataclass(frozen=True)
class LearnedSettings:
    input_size: Pixels = 308
    """The side at which the backbone sees the whole photo."""
    views: Count = 3000
    """The most augmented views that the head trains on."""
    steps: Count = 5000
    """Training steps."""
    augmentation: Share = 0.5
    """How far views depart from the photos; 1 suits a finder that is meant for other species."""
    width: Annotated[int, Within(8, 1024)] = 96
    """Channels of the head's layers."""
    batch_size: Annotated[int, Within(1, 1024)] = 4
    """Views a step."""
    learning_rate: Annotated[float, Within(1e-6, 0.1)] = 0.004
    """The highest rate, reached after a twentieth of the steps."""
    weight_decay: Share = 0.2
    """The decay of the head's kernels, for each unit of the learning rate."""
    dropout: Annotated[float, Within(0, 0.95)] = 0.2
    """The share of a map's channels that a step leaves out."""
