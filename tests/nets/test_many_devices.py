"""Four simulated devices, and two hosts on loopback, give what one device gives."""

import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from prcnn_jax.core.devices import Devices
from tests.nets import devices_job


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return folder, devices_job.tune(folder, Devices.select("cpu", 1))


def run_hosts(folder, hosts):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, devices_job.__file__, folder, str(4 // hosts)]
    joining = [[address, str(hosts), str(host)] for host in range(hosts)] if hosts > 1 else [[]]
    processes = [subprocess.Popen(command + arguments) for arguments in joining]
    try:
        assert [process.wait(timeout=400) for process in processes] == [0] * hosts
    finally:
        for process in processes:
            process.kill()


def assert_same(found, expected, steps_taken):
    assert found["seen"] == 6 * steps_taken
    np.testing.assert_allclose(found["loss"], expected["loss"], rtol=1e-3)
    np.testing.assert_allclose(found["accuracy"], expected["accuracy"], atol=1e-5)
    np.testing.assert_allclose(
        found["bias"], expected["bias"], atol=0.02 * np.abs(expected["bias"]).max()
    )


@pytest.mark.parametrize("hosts", [1, 2])
def test_results_and_checkpoints_do_not_depend_on_the_devices(tmp_path, alone, hosts):
    checkpoints, expected = alone
    shutil.copytree(checkpoints, tmp_path / "one")
    run_hosts(tmp_path, hosts)
    for host in range(hosts):
        fresh = np.load(tmp_path / f"fresh-{host}.npz")
        np.testing.assert_array_equal(fresh["products"], devices_job.ROWS @ devices_job.ROWS.T)
        assert_same(fresh, expected, 7)
        assert_same(np.load(tmp_path / f"resumed-{host}.npz"), expected, 3)
    assert_same(devices_job.tune(tmp_path / "many", Devices.select("cpu", 1)), expected, 3)


def test_resuming_gives_exactly_the_same(alone):
    checkpoints, expected = alone
    resumed = devices_job.tune(checkpoints, Devices.select("cpu", 1))
    np.testing.assert_equal(resumed, expected | {"seen": 18})
