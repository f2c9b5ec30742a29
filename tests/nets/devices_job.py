"""One host of a small job, for test_many_devices.py: FOLDER DEVICES [ADDRESS HOSTS HOST]."""

import sys
from pathlib import Path

import jax
import numpy as np

from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices, join_hosts
from prcnn_jax.core.progress import Progress
from prcnn_jax.nets.finetune.loop import finetune
from prcnn_jax.storage.checkpoints import Checkpoints

SETTINGS = [
    "backbone=alexnet-narrow",
    "precision=float32",
    "features.crop_size=67",
    "finetune.steps=7",
    "finetune.batch_size=6",
    "finetune.checkpoint_seconds=0",
]
ROWS = np.arange(24, dtype=np.float32).reshape(8, 3)


def tune(folder, devices):
    """Leaves the checkpoint of step 4 in `folder`, or resumes from it."""
    crops = np.random.default_rng(0).integers(0, 256, (9, 67, 67, 3), np.uint8)
    progress = Progress(quiet=True)
    network, history = finetune(
        Config().set(SETTINGS),
        crops,
        np.arange(9) % 3,
        3,
        name="head",
        devices=devices,
        progress=progress,
        checkpoints=Checkpoints(folder, devices, progress),
    )
    return history | {"bias": network.export()[1]["conv1.bias"], "seen": progress.times[-1].count}


def multiply(devices):
    traces = []

    def product(weights, rows):
        traces.append(rows.shape)
        return rows @ weights

    weights = devices.replicate(ROWS.T)
    with jax.transfer_guard_device_to_device("disallow_explicit"):
        results = [
            devices.pmap(product)(weights, devices.shard(devices.own_rows(ROWS + i)))
            for i in (1, 0)
        ]
    assert traces == [(8 // devices.count, 3)]
    return devices.collect(results[-1])


def main(folder, count, address=None, hosts=1, host=0):
    jax.config.update("jax_num_cpu_devices", int(count))
    jax.config.update("jax_disable_most_optimizations", True)  # Compiling is most of the work.
    if address:
        join_hosts(address, int(hosts), int(host))
    devices, folder = Devices.select("cpu"), Path(folder)
    assert devices.count == int(count) * int(hosts)
    assert devices.agree(devices.is_writer) and not devices.agree(not devices.is_writer)
    np.savez(
        folder / f"fresh-{host}.npz", products=multiply(devices), **tune(folder / "many", devices)
    )
    np.savez(folder / f"resumed-{host}.npz", **tune(folder / "one", devices))


if __name__ == "__main__":
    main(*sys.argv[1:])
