"""Turning several sources' class scores into calibrated probabilities, when some may be missing.

    logits = beta * (sources / present)^growth * (bias + sum of present share * scores)

where beta is the inverse temperature with all sources present.

The parameters minimise the log loss of held-out examples. A prior keeps them sensible when those
are few or all right, and stands in when there are none.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

# The prior's precision for the log of beta, the growth and each log share.
_PRIOR_PRECISION = (20.0, 8.0, 12.0)
_GROWTH = 0.85


class Calibration(NamedTuple):
    inverse_temperature: Float[np.ndarray, " counts"]
    """By the number of sources present, from none to all."""
    shares: Float[np.ndarray, " sources"]
    loss: float

    def probabilities(
        self,
        scores: Float[np.ndarray, "n sources classes"],
        bias: Float[np.ndarray, "#n classes"],
        present: Bool[np.ndarray, "n sources"],
    ) -> Float[np.ndarray, "n classes"]:
        total = ((present * self.shares)[:, None] @ scores)[:, 0] + bias
        return softmax(self.inverse_temperature[present.sum(axis=1), None] * total, axis=-1)


def calibrate(
    scores: Float[np.ndarray, "n sources classes"],
    bias: Float[np.ndarray, "n classes"],
    present: Bool[np.ndarray, "copies n sources"],
    labels: Int[np.ndarray, " n"],
    evidence: float,
    weigh_sources: bool,
) -> Calibration:
    """Fit on each example under each of its `copies` of presence.

    Summed scores should have a spread of about 1. `evidence` is how many independent examples
    the rows are worth.
    """
    count, sources, classes = scores.shape
    scarcity = np.log(sources / np.maximum(np.arange(sources + 1), 1))
    prior = np.array([np.log(1.8 + 0.5 * np.log(classes)), _GROWTH] + [0.0] * sources)
    precision = np.repeat(_PRIOR_PRECISION, (1, 1, sources))
    shown = present.swapaxes(0, 1)
    counts, rows = shown.sum(axis=-1), np.arange(count)

    def unpack(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        betas, shares = np.exp(x[0] + x[1] * scarcity), np.exp(x[2:])
        return betas.astype(np.float32), shares.astype(np.float32)

    def log_loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        betas, shares = unpack(x)
        factors = betas[counts][..., None] * shown * shares
        logits = factors @ scores + betas[counts][..., None] * bias[:, None]
        log_shares = log_softmax(logits, axis=-1)
        errors = np.exp(log_shares)
        errors[rows, :, labels] -= 1
        by_temperature = (errors * logits).sum(axis=-1)
        by_share = (factors * (errors @ scores.swapaxes(1, 2))).sum(axis=(0, 1))
        slope = [by_temperature.sum(), (by_temperature * scarcity[counts]).sum(), *by_share]
        loss = -log_shares[rows, :, labels].sum(dtype=float)
        return loss / counts.size, np.array(slope) / counts.size

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        (loss, slope), pull = log_loss(x), precision * (x - prior) / evidence
        return loss + pull @ (x - prior) / 2, slope + pull

    if count == 0:
        return Calibration(*unpack(prior), 0.0)
    bounds = [(-6, 6), (0, 2)] + [(-6, 6) if weigh_sources else (0, 0)] * sources
    best = minimize(objective, prior, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-5).x
    return Calibration(*unpack(best), log_loss(best)[0])
