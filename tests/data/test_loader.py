import numpy as np
import pytest

from prcnn_jax import InputError
from prcnn_jax.data.loader import tf_batches, thread_batches

feeds = pytest.mark.parametrize("feed", [tf_batches, thread_batches])


@feeds
def test_batches_follow_the_plan(feed):
    plan = np.array([[4, 2, 9], [0, 4, 4]])
    batches = list(feed(lambda i: {"x": np.full((2, 3), i, np.uint8), "y": (np.float32(i),)}, plan))
    assert [batch["y"][0].tolist() for batch in batches] == plan.tolist()
    assert batches[1]["x"].dtype == np.uint8
    assert batches[1]["x"][:, 1, 2].tolist() == [0, 4, 4]


@feeds
def test_an_error_while_loading_arrives_as_it_was_raised(feed):
    def load(i):
        if i == 5:
            raise InputError("5.jpg is gone")
        return np.int32(i)

    with pytest.raises(InputError, match=r"^5\.jpg is gone$"):
        list(feed(load, np.arange(8).reshape(4, 2)))
