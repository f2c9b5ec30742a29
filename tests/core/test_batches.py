import time

import jax.numpy as jnp
import numpy as np
import pytest

from prcnn_jax.core.batches import batch_plan, pad_rows, prefetch


def test_prefetching_is_bounded():
    endless = iter(range(10**9))
    assert next(prefetch(str, endless, 3)) == "0"
    assert next(endless) <= 3 + 1


def test_prefetching_keeps_the_order_when_later_items_finish_first():
    assert list(prefetch(lambda i: time.sleep(i / 100) or i, [3, 0, 2, 1], 3, 4)) == [3, 0, 2, 1]


@pytest.mark.parametrize("library", [np, jnp])
def test_padding_reaches_the_next_multiple(library):
    assert pad_rows(library.ones((3, 1)), 2).tolist() == [[1], [1], [1], [0]]
    assert pad_rows(library.ones((4, 1)), 2).shape == (4, 1)


def test_the_last_item_fills_the_last_batch():
    assert batch_plan(5, 3).tolist() == [[0, 1, 2], [3, 4, 4]]
