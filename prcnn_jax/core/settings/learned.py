"""Settings of the learned proposal head."""

from dataclasses import dataclass

from prcnn_jax.core.settings.bounds import Count, Pixels, Share


@dataclass(frozen=True)
class LearnedSettings:
    input_size: Pixels = 308
    """The side at which the backbone sees the whole photo."""
    views: Count = 3000
    """The most augmented views that the head trains on."""
    steps: Count = 1500
    """Training steps."""
    augmentation: Share = 0.5
    """How far views depart from the photos; 1 suits a finder that is meant for other species."""
