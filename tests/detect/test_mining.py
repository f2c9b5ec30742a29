import dataclasses

import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prcnn_jax.core.settings.finder import DetectorSettings
from prcnn_jax.detect import mining, windows

SETTINGS = DetectorSettings()
BIRD = [[0, 0, 100, 100], [0, 0, 20, 20]]
OTHER_BIRD = [[200, 0, 300, 100], [0, 0, 0, 0]]


def targets(candidates, settings=SETTINGS):
    objects = jnp.array([BIRD, OTHER_BIRD], float)
    return windows.targets(jnp.array(candidates, float), objects, settings).tolist()


def test_labels_follow_the_overlap_rule():
    assert targets([[0, 0, 100, 71], [0, 0, 100, 69], [0, 0, 20, 19], [0, 50, 100, 79]]) == [
        [2, 0],
        [0, 0],
        [0, 2],
        [-1, -1],
    ]


def test_a_second_animal_is_a_positive_and_padding_is_nothing():
    assert targets([[200, 0, 300, 100], [0, 0, 0, 0]]) == [[2, 0], [0, 0]]


def test_r_cnn_negatives_include_the_other_parts():
    assert targets(BIRD, dataclasses.replace(SETTINGS, negatives="own")) == [[2, -1], [-1, 2]]


def test_only_negatives_inside_the_margin_are_mined():
    margins, labels = (
        jnp.array([[3.0], [-0.5], [-1.5], [0.2]]),
        jnp.array([[2.0], [-1], [-1], [-1]]),
    )
    picked, priority = mining.pick_hard(margins, labels)
    assert picked[jnp.isfinite(priority)].tolist() == [3, 1]


@given(st.integers(1, 12), st.integers(6, 40), st.integers(0, 99))
def test_a_memory_limit_keeps_the_hardest_rows_once(photos, capacity, seed):
    random = np.random.default_rng(seed)
    priorities = np.where(random.random((photos, 5)) < 0.8, random.random((photos, 5)), -np.inf)
    twice = [0, 1, 2, 3, 4, 0]
    stream = (
        mining.Rows(own[twice, None], np.ones((6, 1)), own[twice], np.array(twice))
        for own in priorities
    )
    kept = mining.keep_best(stream, capacity * 8)
    expected = sorted(priorities[np.isfinite(priorities)])[-capacity:]
    assert sorted(kept.priority) == sorted(kept.features[:, 0]) == expected


def test_detectors_keep_their_recall_on_photos_that_they_have_not_seen():
    random = np.random.default_rng(0)
    positive = np.arange(1200) % 3 == 0

    def draw():  # So many dimensions that the SVM fits its own rows far better than others.
        noise = random.normal(size=(1200, 900))
        return (300 * (noise + 0.08 * positive[:, None])).astype(np.float16)

    labels = np.stack([np.where(positive, 2, -1), -np.ones(1200)], axis=1).astype(np.float32)
    rows = mining.Rows(draw(), labels, np.ones(1200), np.arange(1200) << 32)
    settings = dataclasses.replace(SETTINGS, c=0.1, recall=0.9)
    detectors, _ = mining.fit_detectors([rows], settings, final=True)
    margins = np.asarray(windows.margins(detectors, jnp.asarray(draw(), jnp.float32)))
    found = margins[:, 0] >= detectors.thresholds[0]
    assert 0.82 < found[positive].mean() < 0.97
    assert found[~positive].mean() < 0.7
    assert detectors.thresholds[1] == np.inf, "a part that was never seen is never reported"
