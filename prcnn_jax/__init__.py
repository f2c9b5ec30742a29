"""Part-based R-CNN in JAX: find an animal and its parts in a photo, and name the species."""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# XLA uses half of an AVX-512 register unless it is asked before it starts.
if "xla_cpu_prefer_vector_width" not in (_flags := os.environ.get("XLA_FLAGS", "")):
    os.environ["XLA_FLAGS"] = f"{_flags} --xla_cpu_prefer_vector_width=512".strip()

if TYPE_CHECKING:
    from prcnn_jax.core.config import Config
    from prcnn_jax.core.devices import Devices
    from prcnn_jax.core.errors import InputError
    from prcnn_jax.core.records import Dataset, Prediction
    from prcnn_jax.data.dataset import load_dataset
    from prcnn_jax.detect.priors import MixturePrior
    from prcnn_jax.detect.search import search
    from prcnn_jax.inference.predictions import predict
    from prcnn_jax.model.model import Model
    from prcnn_jax.model.serialize import load_model
    from prcnn_jax.pipeline.evaluate import evaluate
    from prcnn_jax.pipeline.study import Study
    from prcnn_jax.pipeline.train import train

# Names are imported on first use, so that `prcnn --help` does not wait for JAX.
_HOMES = {
    "Config": "core.config",
    "Dataset": "core.records",
    "Devices": "core.devices",
    "InputError": "core.errors",
    "MixturePrior": "detect.priors",
    "Model": "model.model",
    "Prediction": "core.records",
    "Study": "pipeline.study",
    "evaluate": "pipeline.evaluate",
    "load_dataset": "data.dataset",
    "load_model": "model.serialize",
    "predict": "inference.predictions",
    "search": "detect.search",
    "train": "pipeline.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
