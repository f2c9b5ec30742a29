import io
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from prcnn_jax.metrics import rate
from prcnn_jax.report.page import GALLERY_PHOTOS, Case, write_report

BOXES = {"object": (40.0, 30.0, 600.0, 450.0), "<i>head": (60.0, 40.0, 200.0, 150.0), "body": None}


@pytest.fixture
def photo(tmp_path):
    """Noise, which JPEG compresses worst."""
    pixels = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "noise.jpg")
    return tmp_path / "noise.jpg"


@pytest.fixture
def report(tmp_path, read_page):
    def write(results, **given):
        nothing = {"curves": {}, "geometry": {}, "priors": {}, "cases": []}
        write_report(tmp_path / "report.html", results, **nothing | given)
        return read_page(tmp_path / "report.html")

    return write


def test_a_full_size_report_is_one_small_offline_file(tmp_path, report, make_results, names, photo):
    classes = (*names, *(f"species {index}" for index in range(200 - len(names))))
    random = np.random.default_rng(0)
    mixture = (np.full((2, 4), 0.25), random.random((2, 4, 4)), np.tile(np.eye(4), (2, 4, 1, 1)))
    page = report(
        make_results(classes),
        curves={"$x$": {"loss": random.random(50_000), "accuracy": random.random(50_000)}},
        geometry={"<i>head": random.random((6000, 4)), "body": np.zeros((0, 4))},
        priors={"mg": mixture},
        cases=[
            Case(photo, classes[i % 200], classes[i % 400 // 2], 0.5, BOXES, BOXES)
            for i in range(6000)
        ],
    )
    assert (tmp_path / "report.html").stat().st_size < 10e6
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert {*classes, "<u>birds", "<i>head", "search.prior", "0.10.9", "cached"} <= set(page.texts)
    assert not {"script", "u"} & set(page.tags)
    cards = page.texts[page.texts.index("Named rightly") :]
    assert cards[1:8:3] == ["75.0%", "50.0%", "+25.0"]
    charts = [content for alt, content in page.images if alt.startswith("Chart")]
    titles = {text for svg in charts for text in ElementTree.fromstring(svg).itertext()}
    assert {"$x$", "<i>head: mg", "body: box", "Proposal recall"} <= titles
    assert len(page.images) == len(charts) + 2 * GALLERY_PHOTOS


def test_mistakes_are_spread_over_species_surest_first(report, make_results, photo):
    cases = [Case(photo, "crow", "raven", 0.99 - i / 100, {}, {}) for i in range(20)]
    cases.append(Case(photo, "gull", "tern", 0.2, {}, {}))
    cases.append(Case(photo.with_name("moved.jpg"), "wren", "wren", 0.9, {}, {}))
    texts = report(make_results(), cases=cases).texts
    shown = [text for text in texts[texts.index("Wrong answers") :] if text.endswith(".0%")]
    assert shown[:3] == ["99.0%", "20.0%", "98.0%"] and "wren" not in texts


def test_galleries_zoom_in_on_a_far_animal(tmp_path, report, make_results):
    pixels = np.zeros((1500, 2000, 3), np.uint8)
    pixels[1410:, 1880:] = 255
    Image.fromarray(pixels).save(tmp_path / "far.jpg")
    case = Case(tmp_path / "far.jpg", "a", "a", 0.9, {"object": (1880, 1410, 2000, 1500)}, {})
    picture = dict(report(make_results(), cases=[case]).images)["far.jpg"]
    assert 0.5 < np.mean(np.asarray(Image.open(io.BytesIO(picture))) > 200) < 0.7


def test_a_whole_photo_model_says_so(report, make_results):
    page = report(make_results(finder="none"))
    assert "the whole photo is classified" in page.text and "75.0%" in page.texts
    assert "What parts added" not in page.text and "PCP" not in page.text


def test_cross_validation_is_the_headline_when_there_is_one(report, make_results):
    folds = {"accuracy": rate(np.arange(10) < 9), "whole_photo": rate(np.arange(10) < 7)}
    for tested in (True, False):
        results = make_results(tested=tested, finder="reused")
        texts = report(results | {"cross_validated": folds | {"boxes": "found"}}).texts
        assert texts[texts.index("Named rightly") :][1:8:3] == ["90.0%", "70.0%", "+20.0"]


def test_a_run_with_no_figures_still_has_a_page(report, make_results):
    page = report(make_results(tested=False), curves={"none": {"loss": np.zeros(0)}})
    assert "no test photos" in page.text and "Named rightly" not in page.text
