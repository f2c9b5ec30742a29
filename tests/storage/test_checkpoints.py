import resource

import numpy as np
import pytest

from prcnn_jax.core.devices import Devices
from prcnn_jax.core.progress import Progress
from prcnn_jax.storage.checkpoints import Checkpoints


def arrays(seed, size=500_000):
    return {"b": np.random.default_rng(seed).random(size, np.float32), "a": np.full(2, seed)}


@pytest.fixture
def store(tmp_path):
    store = Checkpoints(tmp_path, Devices.select("cpu", 1), Progress())
    assert store.restore(arrays(0))[0] == 0
    store.save(8, arrays(8))
    return store


def test_only_the_latest_is_kept_and_debris_goes(store, tmp_path):
    store.save(12, arrays(12))
    (tmp_path / ".0af.partial.orbax-checkpoint-tmp").mkdir()
    (tmp_path / "step-9").mkdir()
    step, found = store.restore(arrays(0))
    np.testing.assert_equal((step, found), (12, arrays(12)))
    assert list(found) == ["b", "a"]
    assert [path.name for path in tmp_path.iterdir()] == ["step-12"]


def test_a_failed_write_leaves_the_checkpoint_before(store):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="step-12"):
            store.save(12, arrays(12))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_equal(store.restore(arrays(0)), (8, arrays(8)))


def test_a_foreign_or_damaged_checkpoint_is_not_used(store, tmp_path, capsys):
    assert store.restore(arrays(0, size=7))[0] == 0
    assert store.restore({"c": np.zeros(1)})[0] == 0
    max(tmp_path.rglob("*"), key=lambda path: path.stat().st_size).write_bytes(b"cut")
    assert store.restore(arrays(0))[0] == 0
    assert capsys.readouterr().err.count("fine-tuning starts again") == 3
