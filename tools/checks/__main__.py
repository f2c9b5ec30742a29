"""Name the devices, or say why there are none."""

import platform
import sys

import jax

from prcnn_jax import Devices, InputError

try:
    devices = Devices.select(sys.argv[1])
except InputError as error:
    sys.exit(f"error: {error}")
print(f"{devices.name}, JAX {jax.__version__}, Python {platform.python_version()}")
