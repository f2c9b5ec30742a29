import io

import numpy as np
import pytest
from rich.console import Console

from prcnn_jax.metrics import rate
from prcnn_jax.report.tables import PredictionTable, print_results
from prcnn_jax.report.wording import caption


@pytest.fixture
def console():
    return Console(file=io.StringIO(), width=80)


def printed(console):
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_results_are_in_percent_with_intervals(console, make_results):
    print_results(make_results(), console)
    lines = printed(console)
    assert "Box unknown (the model's answer) 75.0% 57.9 to 86.7 32" in lines
    assert "Whole photo (same network) 50.0% 33.6 to 66.4 32" in lines
    assert any("+25.0 points" in line and "corrected 8 answers" in line for line in lines)
    assert {"<i>head 100.0% 32", "<i>head 100.0% 100.0% 0.0% 32", "body - 0"} <= set(lines)


def test_a_whole_photo_model_says_so_and_claims_no_gain(console, make_results):
    print_results(make_results(finder="none"), console)
    text = " ".join(printed(console))
    assert "the whole photo is classified" in text and "75.0%" in text
    assert "parts changed" not in text and "PCP" not in text


def test_cross_validation_leads_and_needs_no_test_photos(console, make_results):
    folds = {"accuracy": rate(np.arange(10) < 9), "whole_photo": rate(np.arange(10) < 7)}
    results = make_results(tested=False) | {"cross_validated": folds | {"boxes": "true"}}
    print_results(results, console)
    first, second = (line for line in printed(console) if line.startswith("Cross-validated"))
    assert "true boxes 90.0%" in first and "whole photo 70.0%" in second
    assert "no test photos" in " ".join(printed(console))


def test_rows_appear_at_once_with_names_as_typed(console, names, make_prediction):
    table = PredictionTable(console, top=2)
    for name in names:
        path = f"{'long/' * 30}{name}.jpg"
        table.add(make_prediction(path, [name, "second", "third"]))
        assert printed(console)[-2:] == [f"ok {name} 60.0% {path}", "second 30.0%"]


def test_a_caption_shows_doubt_and_names_no_species_without_an_animal(make_prediction):
    statuses = ("ok", "unsure", "no_animal", "error")
    captions = [caption(make_prediction(status=status)) for status in statuses]
    assert captions == ["<b> 60.0%", "<b> 60.0% (unsure)", "no animal", "error"]


def test_no_species_is_shown_without_an_animal(console, make_prediction):
    table = PredictionTable(console, top=3)
    table.add(make_prediction(status="no_animal"))
    table.add(make_prediction("\x1b[2J\udce9.jpg", status="error"))
    assert printed(console)[1:] == [
        "no animal - - a.jpg",
        r"error - - \x1b[2J\udce9.jpg",
        r"\x1b[2J\udce9.jpg: empty file.",
    ]
