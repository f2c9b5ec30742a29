"""Models of every released format must keep opening, and keep their answers.

The folders under `stored/` are never regenerated: a new format adds new ones. Their networks are
tiny and random, and between them they hold every kind of piece that a model can have.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import prcnn_jax as prcnn
from prcnn_jax.pipeline import sights
from prcnn_jax.storage.model_folder import FORMAT_VERSION

STORED = Path(__file__).parent / "stored"


def grid_of_windows(pixels, segment_size):
    """In place of selective search, whose windows may change with OpenCV."""
    spans = list(itertools.combinations((0, 16, 32, 48), 2))
    return np.float32([(x0, y0, x1, y1) for x0, x1 in spans for y0, y1 in spans])


def answer_of(folder, monkeypatch):
    monkeypatch.setattr(sights, "selective_search", grid_of_windows)
    return prcnn.predict(prcnn.load_model(folder), STORED / "bird.png")[0].to_json()


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_a_stored_model_gives_its_stored_answer(folder, monkeypatch):
    answer = answer_of(folder, monkeypatch)
    expected = json.loads((STORED / "answers.json").read_text(encoding="utf-8"))[folder.name]
    assert answer["status"] == expected["status"]
    assert answer["boxes"] == {k: pytest.approx(v, abs=0.05) for k, v in expected["boxes"].items()}
    assert answer["classes"] == [pytest.approx(score, abs=1e-3) for score in expected["classes"]]


def test_the_current_format_has_stored_models():
    assert list(STORED.glob(f"format-{FORMAT_VERSION}-*"))
