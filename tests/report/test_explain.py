import dataclasses
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.images import View, encode_jpeg
from prcnn_jax.report import explain
from prcnn_jax.report.explain import Explanation, PartEvidence, open_explanations

PIXELS = np.zeros((60, 80, 3), np.uint8)
VIEW = View(PIXELS, (0.0, 0.0, 80.0, 60.0), (80, 60))
OF_FIRST, OF_SECOND = encode_jpeg(PIXELS + 50), encode_jpeg(PIXELS + 200)


@pytest.fixture
def explanation(make_prediction):
    """The probabilities are 0.6 and 0.3."""
    parts = (
        PartEvidence("object", 1.004, PIXELS, (OF_FIRST,), (OF_SECOND,)),
        PartEvidence("<i>head", -0.506, PIXELS, (OF_FIRST,), ()),
        PartEvidence("tail", 0.0, None, (), ()),
        PartEvidence("wing", 0.0945, PIXELS, (), ()),
    )
    bias = math.log(2) - sum(part.margin for part in parts)
    return Explanation(make_prediction(), VIEW, "<b>", "=1+1", bias, parts)


@pytest.fixture
def explained(tmp_path, read_page):
    def write(*explanations):
        with open_explanations(tmp_path / "why.html") as page:
            for explanation in explanations:
                page.add(explanation)
                assert (tmp_path / "why.html").read_text("utf-8").rstrip().endswith("</html>")
        return read_page(tmp_path / "why.html")

    return write


def test_the_printed_evidence_adds_up_to_the_log_odds(explained, explanation):
    page = explained(explanation)
    *terms, total = (float(text) for text in page.texts if re.fullmatch(r"[+-]\d\.\d\d", text))
    assert len(terms) == 5 and sum(terms) == pytest.approx(total) and total == 0.69
    assert "2.0 times as likely" in page.text
    assert {"<b>", "=1+1", "<i>head", "tail (not found)", "60.0%", "30.0%"} <= set(page.texts)
    thumbnails = [content for alt, content in page.images if alt == "A training crop"]
    assert thumbnails == [OF_FIRST, OF_SECOND, OF_FIRST] and "moved away" not in page.text
    assert all(link.startswith("data:") for link in page.links)


@given(st.lists(st.floats(-900, 900), min_size=1, max_size=20))
def test_rounding_keeps_the_sum_and_moves_no_term_far(terms):
    rounded = explain._hundredths(terms)
    assert math.fsum(rounded) == pytest.approx(round(math.fsum(terms), 2), abs=1e-6)
    np.testing.assert_allclose(rounded, terms, atol=0.0100001)


def test_a_moved_model_says_why_there_are_no_training_crops(explained, explanation):
    alone = (PartEvidence("object", 5000.0, PIXELS, (), ()),)
    text = explained(dataclasses.replace(explanation, parts=alone)).text
    assert "moved away" in text and "over a million times" in text


def test_errors_and_empty_scenes_get_a_plain_entry(explained, make_prediction):
    page = explained(
        Explanation(make_prediction("<u>.jpg", status="error"), None, "", "", 0.0, ()),
        Explanation(make_prediction(names=["crow"], status="no_animal"), VIEW, "crow", "", 0.0, ()),
    )
    assert {"<u>.jpg: empty file.", "No animal was found"} <= set(page.texts)
    assert "crow" not in page.text and len(page.images) == 1


def test_the_page_stops_at_its_limit_and_says_so(explained, explanation, monkeypatch):
    monkeypatch.setattr(explain, "MAX_PHOTOS", 2)
    page = explained(*[explanation] * 5)
    assert page.tags.count("article") == 2 and page.text.count("at most 2 photos") == 1


def test_only_an_earlier_page_is_replaced(tmp_path, explained, explanation):
    explained(explanation, explanation)
    assert explained().tags.count("article") == 2
    assert explained(explanation).tags.count("article") == 1
    for name in ("mine.html", "photo.jpg"):
        (tmp_path / name).write_text("<!doctype html><p>Mine")
        with pytest.raises(InputError, match=name), open_explanations(tmp_path / name):
            pytest.fail("The work began.")
