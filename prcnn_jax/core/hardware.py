"""What a device can do, for kernels that take another form on other hardware."""

import functools
from pathlib import Path
from typing import Any

import jax


def current_platform() -> str:
    """Where the work being traced will run: cpu, gpu or tpu."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return str(getattr(chosen, "platform", chosen) or jax.default_backend())


def on_recent_nvidia() -> bool:
    """Whether that is an NVIDIA GPU with bfloat16."""
    gpus = jax.local_devices(backend="gpu") if current_platform() == "gpu" else []
    return any("cuda" in gpu.client.platform_version and has_bfloat16(gpu) for gpu in gpus)


@functools.cache
def has_bfloat16(device: Any) -> bool:
    if device.platform == "gpu":
        return float(getattr(device, "compute_capability", 0)) >= 8
    if device.platform == "cpu":
        flags = Path("/proc/cpuinfo")
        return flags.exists() and "avx512_bf16" in flags.read_text()
    return True
