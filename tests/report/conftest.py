import base64
from html.parser import HTMLParser

import numpy as np
import pytest

from prcnn_jax import metrics
from prcnn_jax.core.config import Config
from prcnn_jax.core.records import ClassScore, Prediction

NAMES = ("<b>", "=1+1", "$x$", "[red]", "é", "白頭翁", ":bird:", "_a&amp;")
SLOTS = ("object", "<i>head", "body")


@pytest.fixture
def names():
    """Class names that some language or other would take for its own."""
    return NAMES


@pytest.fixture
def make_prediction():
    def make(image="a.jpg", names=NAMES[:3], status="ok"):
        if status == "error":
            return Prediction(image, (), {}, "error", f"{image}: empty file.")
        classes = tuple(map(ClassScore, names, (0.6, 0.3, 0.1)))
        return Prediction(image, classes, {"object": (1.0, 2.0, 30.5, 40.0), "head": None}, status)

    return make


@pytest.fixture
def make_results():
    """Results with 3 in 4 answers right, against 1 in 2 from the whole photo."""

    def make(classes=NAMES, tested=True, finder="trained"):
        labels = np.repeat(np.arange(len(classes)), 4 * tested)
        turn, sure = np.arange(len(labels)) % 4, 0.9 * np.eye(len(classes)) + 0.1 / len(classes)
        true = np.full((len(labels), 3, 4), (0, 0, 9, 9), np.float32) * (finder == "trained")
        true[:, 2] = 0
        outcome = metrics.Outcome(
            classes,
            SLOTS,
            labels,
            true,
            {"box_unknown": sure[labels - (turn < 1)], "whole_photo": sure[labels - (turn < 2)]},
            {"box_unknown": true},
            ["ok"] * len(labels),
            np.full((len(labels), 3), 0.65),
        )
        data = {"source": "/data/<u>birds", "classes": len(classes), "parts": list(SLOTS[1:])}
        data |= {"train_photos": 60, "test_photos": len(labels), "split": "given", "notes": []}
        stage = {"count": 60, "unit": "photos", "waited_seconds": 0.0}
        return metrics.summarise(outcome) | {
            "data": data,
            "finder": finder,
            "settings": Config().flat(),
            "versions": {"jax": "0.10.9"},
            "device": "cpu",
            "stages": [
                stage | {"name": "Features", "seconds": 12.0, "cached": False},
                stage | {"name": "Proposals", "seconds": 0.0, "cached": True},
            ],
            "classifier": {"shrinkage": 0.25},
        }

    return make


class Page(HTMLParser):
    """A page as a browser parses it."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links, self.images = [], [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.append(tag)
        self.links += [attrs[key] for key in ("src", "href") if key in attrs]
        if tag == "img":
            self.images.append((attrs["alt"], base64.b64decode(attrs["src"].partition(",")[2])))

    def handle_data(self, data):
        if data.strip() and self.tags[-1] != "style":
            self.texts.append(data.strip())


@pytest.fixture
def read_page():
    return Page
