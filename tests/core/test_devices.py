"""Several devices and hosts are tested in tests/nets/test_many_devices.py."""

import jax
import pytest

from prcnn_jax.core.devices import Devices, join_hosts
from prcnn_jax.core.errors import InputError


def test_a_missing_accelerator_says_what_to_install():
    if jax.default_backend() == "gpu":
        pytest.skip("this machine has a GPU")
    with pytest.raises(InputError, match=r"no GPU.*\[cuda\].*--platform cpu"):
        Devices.select("gpu")


def test_a_gpu_that_fails_to_start_gives_jaxs_reason(monkeypatch):
    def devices(platform):
        cause = "failed to initialize: driver too old" if platform == "cuda" else "is unknown"
        raise RuntimeError(f"Backend {platform} {cause}.")

    monkeypatch.setattr(jax, "devices", devices)
    with pytest.raises(InputError, match=r"driver too old.*\[cuda12\]"):
        Devices.select("gpu")


def test_the_compilation_cache_has_a_limit(monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_MAX_SIZE", raising=False)
    Devices.select()
    assert jax.config.jax_compilation_cache_max_size == 1 << 30


@pytest.mark.parametrize(
    ("platform", "count", "message"),
    [("cpuu", None, "Did you mean cpu"), ("cpu", 99, "--devices 99"), ("cpu", 0, "--devices 0")],
)
def test_a_wrong_choice_is_explained(platform, count, message):
    with pytest.raises(InputError, match=message):
        Devices.select(platform, count)


def test_batches_fit_the_memory_and_the_work():
    devices = Devices.select("cpu", 1)
    assert devices.batch_size(1, on_cpu=16) == 16
    assert devices.batch_size(1, on_cpu=16, items=3) == 4
    assert devices.batch_size(devices.memory_bytes // 12, on_cpu=16) == 2
    assert devices.batch_size(10 * devices.memory_bytes, on_cpu=16) == 1


@pytest.mark.parametrize("given", [("127.0.0.1:9", 2, 2), ("127.0.0.1", 2, 0)])
def test_a_wrong_place_in_a_job_is_explained(given):
    with pytest.raises(InputError, match="several hosts"):
        join_hosts(*given)
