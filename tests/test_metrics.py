import dataclasses
import json

import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from prcnn_jax import metrics

SLOTS = ("object", "head", "tail")
MISSING = (0, 0, 0, 0)


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (1, 1), (0, 30), (7, 9), (480, 579), (50, 50)])
def test_rate_is_scipys_wilson_interval(hits, count):
    expected = stats.binomtest(hits, count).proportion_ci(method="wilson")
    found = metrics.rate(np.arange(count) < hits)
    assert found == pytest.approx(
        {"value": hits / count, "low": expected.low, "high": expected.high, "count": count}
    )
    assert 0 <= found["low"] <= found["value"] <= found["high"] <= 1


def test_no_trials_give_no_value():
    none = np.zeros(0, bool)
    assert metrics.rate(none) == {"value": None, "low": None, "high": None, "count": 0}
    assert metrics.paired_gain(none, none)["value"] is None


@pytest.mark.parametrize(("count", "most"), [(40, 0.99), (579, 0.97)])
def test_paired_interval_covers_the_true_gain_19_times_in_20(count, most):
    # Both right, only the first, only the baseline, neither: the gain is 0.1.
    kinds = np.random.default_rng(0).choice(4, (2000, count), p=[0.65, 0.15, 0.05, 0.15])
    gains = [metrics.paired_gain(row <= 1, row % 2 == 0) for row in kinds]
    assert 0.935 < np.mean([gain["low"] <= 0.1 <= gain["high"] for gain in gains]) < most
    assert np.mean([gain["value"] for gain in gains]) == pytest.approx(0.1, abs=0.005)
    assert (gains[0]["gained"], gains[0]["lost"]) == (sum(kinds[0] == 1), sum(kinds[0] == 2))


def test_pcp_counts_only_annotated_parts_and_takes_an_iou_of_one_half():
    square, half, under_half = (0, 0, 10, 10), (0, 0, 10, 5), (0, 0, 10, 4.9)
    true = np.array([[square, square, MISSING]] * 2 + [[square, MISSING, MISSING]], np.float32)
    found = np.array([[half, MISSING, square], [under_half, square, MISSING], [square] * 3])
    rates = metrics.pcp(found, true, SLOTS)
    assert [(r["value"], r["count"]) for r in rates.values()] == [(2 / 3, 3), (0.5, 2), (None, 0)]


def test_calibration_error_agrees_with_scikit_learns_curve():
    random = np.random.default_rng(0)
    probabilities, labels = random.dirichlet([0.4] * 5, 900), random.integers(5, size=900)
    confidence, hits = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    right, stated = calibration_curve(hits, confidence, n_bins=15)
    counts, _ = np.histogram(confidence, 15, (0, 1))
    expected = np.average(abs(right - stated), weights=counts[counts > 0])
    assert metrics.calibration_error(probabilities, labels) == pytest.approx(expected)
    assert metrics.calibration_error(np.eye(3), np.array([0, 1, 1])) == pytest.approx(1 / 3)


@pytest.fixture
def outcome():
    random = np.random.default_rng(1)
    true = np.tile(np.array([(0, 0, 50, 50), (5, 5, 20, 20), MISSING], np.float32), (60, 1, 1))
    true[:20, 1] = 0
    return metrics.Outcome(
        classes=("a", "b", "c", "untested"),
        slots=SLOTS,
        labels=random.integers(3, size=60),
        true_boxes=true,
        probabilities={
            name: random.dirichlet([1] * 4, 60).astype(np.float32)
            for name in ("box_unknown", "whole_photo")
        },
        found={"box_unknown": true},
        status=["ok"] * 45 + ["unsure"] * 15,
        best_overlap=np.tile(np.repeat([0.1, 0.55, 0.65, 0.9], 15)[:, None], 3),
    )


def test_summary_agrees_with_the_confusion_matrix(outcome):
    summary = json.loads(json.dumps(metrics.summarise(outcome), allow_nan=False))
    answers = outcome.probabilities["box_unknown"].argmax(axis=1)
    matrix = confusion_matrix(outcome.labels, answers, labels=range(4))
    accuracy = {name: rate["value"] for name, rate in summary["accuracy"].items()}
    assert accuracy["box_unknown"] == matrix.trace() / 60
    assert summary["parts_gain"]["value"] == pytest.approx(
        accuracy["box_unknown"] - accuracy["whole_photo"]
    )
    assert [rate["value"] for rate in summary["per_class"].values()] == [
        *(matrix.diagonal()[:3] / matrix.sum(axis=1)[:3]),
        None,
    ]
    counts = [pair["count"] for pair in summary["confused_pairs"]]
    assert counts == sorted(counts, reverse=True) and sum(counts) == 60 - matrix.trace()
    for pair in summary["confused_pairs"]:
        row = matrix[outcome.classes.index(pair["true"])]
        assert pair["count"] == row[outcome.classes.index(pair["predicted"])]
        assert pair["of"] == row.sum()
    assert summary["status"] == {"ok": 45, "unsure": 15, "no_animal": 0, "error": 0}
    assert summary["accuracy_when_ok"]["value"] == np.mean((answers == outcome.labels)[:45])


def test_recall_is_over_the_photos_that_have_the_part(outcome):
    summary = metrics.summarise(outcome)
    recall = {s: {o: r["value"] for o, r in at.items()} for s, at in summary["recall"].items()}
    assert recall["object"] == {"0.5": 0.75, "0.6": 0.5, "0.7": 0.25}
    assert recall["head"] == {"0.5": 1.0, "0.6": 30 / 40, "0.7": 15 / 40}
    assert set(recall["tail"].values()) == {None}
    curve = summary["recall_curves"]["head"]
    assert curve["recall"][curve["overlap"].index(0.6)] == 30 / 40


def test_what_was_not_measured_is_left_out(outcome):
    unboxed = metrics.summarise(dataclasses.replace(outcome, true_boxes=0 * outcome.true_boxes))
    assert unboxed["pcp"] == unboxed["recall"] == unboxed["recall_curves"] == {}
    assert metrics.summarise(dataclasses.replace(outcome, labels=np.zeros(0, int))) == {}
