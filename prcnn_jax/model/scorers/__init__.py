"""Where candidate boxes and their scores come from. A new source is a file and a line below."""

from prcnn_jax.model.scorers import detectors, proposal_head, whole_photo
from prcnn_jax.model.scorers.protocol import Scorer

SCORERS: tuple[type[Scorer], ...] = (
    detectors.DetectorScorer,
    proposal_head.HeadScorer,
    whole_photo.WholePhotoScorer,
)
"""Training takes the first that suits the data and the settings."""
