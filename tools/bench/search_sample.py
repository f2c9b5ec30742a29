"""Real inputs for the search, and other sizes made from them.

`search_sample.npz` holds no pixels. It has the selective search windows of 20 CUB-200-2011
photos, the log scores that trained object, head and body detectors gave them, and the trained
`mg` prior. `counts` says how many of the windows belong to each photo.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from prcnn_jax.detect.priors import MixturePrior

_FILE = Path(__file__).with_suffix(".npz")


class Scene(NamedTuple):
    boxes: np.ndarray
    log_scores: np.ndarray


def load_sample() -> list[Scene]:
    with np.load(_FILE) as file:
        ends = np.cumsum(file["counts"])[:-1]
        boxes = np.split(file["corners"].T.astype(np.float32), ends)
        scores = np.split(file["log_scores"].astype(np.float32), ends, axis=1)
    return [Scene(*pair) for pair in zip(boxes, scores, strict=True)]


def load_prior(name: str) -> MixturePrior | None:
    """`box` has none. `np` is one Gaussian a part: here, that of the mixture's moments."""
    with np.load(_FILE) as file:
        weights, means, covariances = (file[field] for field in MixturePrior._fields)
    if name == "np":
        mean = np.einsum("pk,pki->pi", weights, means)[:, None]
        spreads = covariances + (means - mean)[..., None] * (means - mean)[..., None, :]
        covariance = np.einsum("pk,pkij->pij", weights, spreads)[:, None]
        return MixturePrior(np.ones_like(weights[:, :1]), mean, covariance)
    return None if name == "box" else MixturePrior(weights, means, covariances)


def resized(scene: Scene, windows: int) -> Scene:
    """Some of the scene's windows, or copies of them, each moved and rescored a little."""
    rng = np.random.default_rng(0)
    chosen = np.resize(rng.permutation(len(scene.boxes)), windows)
    boxes, scores = scene.boxes[chosen], scene.log_scores[:, chosen]
    boxes += np.tile(rng.integers(-5, 6, (windows, 2)), 2)
    return Scene(boxes, scores - 0.05 * rng.random(scores.shape, np.float32))


def worst_for_pruning(scene: Scene) -> Scene:
    """Scores that are all alike rule nothing out."""
    return scene._replace(log_scores=np.zeros_like(scene.log_scores))
