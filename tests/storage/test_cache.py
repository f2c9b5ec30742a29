import numpy as np
import pytest

from prcnn_jax import Config, Devices
from prcnn_jax.core.progress import Progress
from prcnn_jax.storage.bundle import Bundle
from prcnn_jax.storage.cache import Cache, fingerprint


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path, Devices.select(), Progress(quiet=True))


def never():
    pytest.fail("a cached stage was computed again")


def test_fingerprints_tell_everything_apart():
    ones = np.ones((2, 3), np.float32)
    things = [ones, ones.T, ones.astype(np.int32), 2 * ones, [1, [2]], [[1], 2], "1", 1, None]
    things += [Config(), Config().set(["search.alpha=0.2"])]
    assert len({fingerprint(thing) for thing in things}) == len(things)
    assert fingerprint({"a": ones, "b": 1}) == fingerprint({"b": 1, "a": ones.copy()})


def test_a_value_is_computed_once_for_each_input(cache):
    turned = np.arange(6).reshape(2, 3).T
    cache.value("stage", 1, lambda: Bundle({"n": 1}, {"x": turned}))
    facts, arrays = cache.value("stage", 1, never)
    assert (facts, arrays["x"].tolist()) == ({"n": 1}, turned.tolist())
    assert cache.value("stage", 2, lambda: Bundle({"n": 2}, {})).facts == {"n": 2}


def batches():
    yield {"x": np.array([[1, 2]], np.float16), "none": np.zeros((1, 0))}
    yield {"x": np.array([[3, 4], [5, 6]], np.float16), "none": np.zeros((2, 0))}


def test_rows_are_joined_and_damaged_ones_are_made_again(cache):
    cache.rows("stage", 1, batches)
    assert cache.rows("stage", 1, never)["none"].shape == (3, 0)
    next(cache.folder.glob("*/x.bin")).write_bytes(b"cut")
    assert cache.rows("stage", 1, batches)["x"].tolist() == [[1, 2], [3, 4], [5, 6]]


def test_a_stage_that_fails_leaves_nothing(cache):
    def failing():
        yield from batches()
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        cache.rows("stage", 1, failing)
    assert not list(cache.folder.iterdir())


def test_scratch_outlives_a_failure_but_not_a_success(cache):
    with pytest.raises(KeyboardInterrupt), cache.scratch("goal") as scratch:
        scratch.rows("step", 1, batches)
        raise KeyboardInterrupt
    with cache.scratch("goal") as scratch:
        scratch.rows("step", 1, never)
    assert not list(cache.folder.iterdir())


def test_items_are_computed_once_each_in_any_company(cache):
    asked = []

    def squares(*numbers):
        def batches(missing):
            asked.extend(np.array(numbers)[missing])
            yield {"x": np.array(numbers)[missing] ** 2}

        return cache.items("stage", 1, list(map(str, numbers)), batches)["x"].tolist()

    assert squares(1, 2, 3) == [1, 4, 9]
    assert squares(4, 3, 1, 5) == [16, 9, 1, 25]
    assert squares(2, 3) == [4, 9]
    assert asked == [1, 2, 3, 4, 5]
    for file in cache.folder.glob("*/*/x.bin"):
        file.write_bytes(b"cut")
    assert squares(1, 2, 3) == [1, 4, 9]
