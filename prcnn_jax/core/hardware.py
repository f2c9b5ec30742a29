"""What a device can do, and the one choice between a CPU's and an accelerator's form of work."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

forms_of = jax.make_user_context(None)
"""Within `with forms_of("tpu")`, operations take that platform's forms wherever they run."""


def for_platform[T](*, cpu: T, accelerator: T) -> T:
    """Whichever suits the platform that the work being traced will run on."""
    return cpu if _platform() == "cpu" else accelerator


def has_cudnn_attention() -> bool:
    """Whether that work will run on an NVIDIA GPU with bfloat16."""
    gpus = jax.local_devices() if _platform() == "gpu" == jax.default_backend() else []
    return any("cuda" in gpu.client.platform_version and has_bfloat16(gpu) for gpu in gpus)


def precision_of(dtype: Any) -> str:
    """For products in `dtype`. By default an accelerator rounds float32 to TF32 or bfloat16."""
    return "highest" if dtype == jnp.float32 else "default"


@functools.cache
def has_bfloat16(device: Any) -> bool:
    if device.platform == "gpu":
        return float(getattr(device, "compute_capability", 0)) >= 8
    if device.platform == "cpu":
        flags = Path("/proc/cpuinfo")
        return flags.exists() and "avx512_bf16" in flags.read_text()
    return True


def _platform() -> str:
    chosen = forms_of.value or jax.config.jax_default_device
    return str(getattr(chosen, "platform", chosen) or jax.default_backend())
