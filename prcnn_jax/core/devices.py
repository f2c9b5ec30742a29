"""Choosing devices, and every call that spans more than one device or host."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from prcnn_jax.core.errors import InputError, suggest
from prcnn_jax.core.files import user_cache
from prcnn_jax.core.hardware import for_platform, has_bfloat16

AXIS = "devices"
PLATFORMS = ("cpu", "gpu", "tpu")
_INSTALL = {
    "gpu": 'pip install ".[cuda]", or ".[cuda12]" for a driver before 580 or a card before Turing',
    "tpu": 'pip install ".[tpu]"',
}
_COMPILED_BYTES = 1 << 30


@dataclass(frozen=True)
class Devices:
    """The devices that a job uses, over all hosts."""

    everywhere: tuple[Any, ...]

    @classmethod
    def select(cls, platform: str | None = None, count: int | None = None) -> "Devices":
        """`count` devices (default: all) of `platform` (default: the best one present)."""
        if platform is not None and platform not in PLATFORMS:
            raise InputError(f"Unknown platform {platform}. {suggest(platform, PLATFORMS)}")
        try:
            found = jax.devices(platform)
        except RuntimeError as error:
            raise InputError(_why_absent(platform, error)) from None
        if count is not None and not 1 <= count <= len(found):
            raise InputError(
                f"--devices {count}: {len(found)} {found[0].platform} device(s) are present. "
                f"Ask for 1 to {len(found)}, or leave the option out to use all."
            )
        if count not in (None, len(found)) and jax.process_count() > 1:
            raise InputError("A job on several hosts uses all their devices: leave --devices out.")
        _keep_compiled_programs()
        return cls(tuple(sorted(found, key=lambda device: device.process_index)[:count]))

    @property
    def local(self) -> list[Any]:
        return [d for d in self.everywhere if d.process_index == jax.process_index()]

    @property
    def count(self) -> int:
        return len(self.everywhere)

    @property
    def name(self) -> str:
        return f"{self.count} x {self.everywhere[0].device_kind}"

    @property
    def is_writer(self) -> bool:
        return jax.process_index() == 0

    @property
    def memory_bytes(self) -> int:
        """What one device may hold. A CPU shares the host's memory, so it is given 2 GiB."""
        return int((self.local[0].memory_stats() or {}).get("bytes_limit", 2 << 30))

    def dtype(self, precision: str) -> Any:
        """The type of a network's products: `auto` is bfloat16 where the hardware has it."""
        if precision == "auto":
            precision = "bfloat16" if has_bfloat16(self.local[0]) else "float32"
        return jnp.dtype(precision)

    def batch_size(self, item_bytes: int, on_cpu: int, items: int | None = None) -> int:
        """A global batch: powers of two for each device, so that few shapes are compiled."""
        with self.as_default():
            most = for_platform(cpu=on_cpu, accelerator=256)
        fits = max(1, self.memory_bytes // 4 // item_bytes)
        each = min(1 << fits.bit_length() - 1, most)
        if items is not None:
            each = min(each, 1 << (max(1, -(-items // self.count)) - 1).bit_length())
        return each * self.count

    def as_default(self) -> AbstractContextManager[None]:
        """Work outside `pmap` runs on the first of these, though the machine has better."""
        return jax.default_device(self.local[0])

    def own_rows(self, rows: np.ndarray) -> np.ndarray:
        """This host's share of a global batch."""
        return np.split(rows, jax.process_count())[jax.process_index()]

    def replicate(self, tree: Any) -> Any:
        """Put a copy on each local device, once, for use as `pmap`'s first argument."""
        return jax.device_put(tree, self._sharding())

    def shard(self, rows: Any) -> Any:
        """Start sending this host's rows to its devices, as the batch of a `pmap`."""
        count = len(self.local)
        divided = jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), rows)
        return jax.device_put(divided, self._sharding(AXIS))

    def pmap(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Run `function(shared, batch)` with the batch's rows divided among the local devices.

        `shared` is replicated and `batch` is sharded. The call returns at once; `collect` waits.
        """
        mapped = _pmap(function, tuple(self.local))

        def run(shared: Any, batch: Any) -> Any:
            with self.as_default():
                return mapped(shared, batch)

        return run

    def pmap_across_hosts(self, function: Callable[[Any, Any, Any], Any]) -> Any:
        """Run `function(state, shared, batch)` on the devices of all hosts together.

        `state` and `shared` are replicated and `batch` is sharded; `state` is donated. The
        function must give every device the same result, which `sum_over_devices` lets it do.
        """
        return _pmap_across_hosts(function, self.everywhere)

    def collect(self, result: Any) -> Any:
        """The rows of a `pmap` call from every host, as NumPy arrays."""
        rows = jax.tree.map(
            lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), jax.device_get(result)
        )
        if jax.process_count() == 1:
            return rows
        return multihost_utils.process_allgather(rows, tiled=True)

    def agree(self, flag: bool) -> bool:
        """The writer's value of `flag` on every host. Hosts wait here for one another."""
        return bool(self.from_writer(np.int32(flag)))

    def from_writer(self, tree: Any) -> Any:
        """The writer's NumPy arrays on every host. The others give arrays of the same shapes."""
        if jax.process_count() == 1:
            return tree
        return jax.device_get(multihost_utils.broadcast_one_to_all(tree))

    def _sharding(self, *axes: str) -> jax.sharding.NamedSharding:
        mesh = jax.sharding.Mesh(np.array(self.local), (AXIS,))
        return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))


def sum_over_devices(tree: Any) -> Any:
    """For functions that run under `Devices.pmap_across_hosts`."""
    return jax.lax.psum(tree, AXIS)


def join_hosts(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Join a job of several hosts. What is None is taken from Slurm or the TPU pod."""
    given = None not in (coordinator, processes, process_id)
    try:
        if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
            raise ValueError(f"{coordinator} has no port")
        if processes is not None and not 0 <= (process_id or 0) < processes:
            raise ValueError(f"there is no process {process_id} among {processes}")
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if given else None,
            coordinator_bind_address=coordinator,
        )
    except ValueError as error:
        raise InputError(
            f"Could not join a job of several hosts ({error}). Outside Slurm or a TPU pod, give "
            "the coordinator's HOST:PORT, the number of processes, and this one's number from 0."
        ) from None


def _why_absent(platform: str | None, error: RuntimeError) -> str:
    if platform == "gpu":
        try:
            jax.devices("cuda")
        except RuntimeError as cause:  # Only the error for this name has the driver's words.
            error = cause if "initialize" in str(cause) else error
    reason = " ".join(str(error).split()).rstrip(".")
    if platform not in _INSTALL:
        return f"JAX could not start: {reason}."
    return (
        f"JAX sees no {platform.upper()} ({reason}). If this machine has one, install its "
        f"support with: {_INSTALL[platform]}. Otherwise use --platform cpu."
    )


@functools.lru_cache(maxsize=64)
def _pmap(function: Callable[[Any, Any], Any], devices: tuple[Any, ...]) -> Any:
    return jax.pmap(function, AXIS, in_axes=(None, 0), devices=devices)


@functools.lru_cache(maxsize=8)
def _pmap_across_hosts(function: Callable[[Any, Any, Any], Any], devices: tuple[Any, ...]) -> Any:
    return jax.pmap(
        function, AXIS, in_axes=(None, None, 0), out_axes=None, devices=devices, donate_argnums=0
    )


def _keep_compiled_programs() -> None:
    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        jax.config.update("jax_compilation_cache_dir", str(user_cache() / "compiled"))
        if not os.environ.get("JAX_COMPILATION_CACHE_MAX_SIZE"):
            jax.config.update("jax_compilation_cache_max_size", _COMPILED_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
