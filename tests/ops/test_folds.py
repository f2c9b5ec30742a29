import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prcnn_jax.ops.folds import held_out_masks


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1), st.integers(2, 6))
def test_each_group_is_held_out_once_and_whole(rows, folds):
    labels, groups = np.array(rows).T
    masks = held_out_masks(labels, groups, folds, np.random.default_rng(0))
    if len(set(groups)) == 1:
        assert masks == []
        return
    assert (np.sum(masks, axis=0) == 1).all()
    for held in masks:
        assert held.any() and not set(groups[held]) & set(groups[~held])


def test_classes_are_spread_evenly_and_at_random():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat([0, 1, 2], [4, 8, 12]))
    first, second = (held_out_masks(labels, np.arange(24), 4, rng) for _ in range(2))
    assert [np.bincount(labels[held]).tolist() for held in first] == [[1, 2, 3]] * 4
    assert not np.array_equal(first, second)
