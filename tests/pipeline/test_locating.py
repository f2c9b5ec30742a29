import numpy as np
import pytest

from prcnn_jax import Devices
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.inference import predictor
from prcnn_jax.inference.regions import Region
from prcnn_jax.inference.runner import Runner
from prcnn_jax.model.finder import Finder, Geometry
from prcnn_jax.model.scorers.detectors import DetectorScorer
from prcnn_jax.model.types import Candidates
from prcnn_jax.model.windows import WindowFeatures

PHOTOS, WINDOWS = 16, 3072


@pytest.mark.parametrize("box_given", [False, True])
def test_the_search_stage_equals_brute_force_at_full_size(box_given, monkeypatch):
    random, frame = np.random.default_rng(0), (0.0, 0.0, 500.0, 500.0)
    near = random.integers(0, 300, (PHOTOS, WINDOWS + 1, 2))
    boxes = np.concatenate([near, near + random.integers(20, 200, near.shape)], -1).astype("f4")
    boxes[:, -1, 2:] = boxes[:, -1, :2] + 200
    windows, roots = boxes[:, :-1], boxes[:, -1]
    scores = -random.random((PHOTOS, 3, WINDOWS), np.float32)
    none = np.zeros((PHOTOS, 1), np.float16)
    absent = np.full((PHOTOS, 2), -1e3, np.float32)
    candidates = Candidates(windows, scores, absent, np.ones(PHOTOS, np.float32), none)
    monkeypatch.setattr(predictor, "score", lambda *_: candidates)
    detectors = Detectors(0, 0, np.full(3, -9, np.float32))
    scorer = DetectorScorer(
        None, detectors, WindowFeatures("shared", 227, 16), 500, 50, WINDOWS, ()
    )
    finder = Finder(scorer, Geometry(None, 0.1, 10.0, 0), ("a", "b"), 500, None)
    regions, runner = [Region("", frame, frame, 500)] * PHOTOS, Runner(Devices.select(), "auto")
    found = predictor.search(runner, finder, regions, roots if box_given else None).reported
    for i in range(PHOTOS):
        tried = roots[i : i + 1] if box_given else windows[i]
        outward = np.float32([-1, -1, 1, 1])
        fits = np.all(
            [outward[k] * (windows[i, :, k] - tried[:, k, None]) <= 10 for k in range(4)], 0
        )
        parts = np.where(fits, scores[i, 1:, None], -np.inf)
        root = np.argmax(parts.max(axis=2).sum(axis=0) + (0 if box_given else scores[i, 0]))
        expected = [tried[root], *windows[i, parts[:, root].argmax(axis=1)]]
        np.testing.assert_allclose(found[i], expected, atol=1e-3)
