"""JSON and named arrays: the one form in which anything trained is stored. It holds no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from prcnn_jax.core.files import atomic


class Bundle(NamedTuple):
    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def piece(self, name: str) -> "Bundle":
        """One of the bundles that `join` put together."""
        prefix = f"{name}/"
        arrays = {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}
        return Bundle(self.facts[name], arrays)


def join(facts: dict[str, Any], pieces: Mapping[str, Bundle]) -> Bundle:
    return Bundle(
        facts | {name: piece.facts for name, piece in pieces.items()},
        {f"{name}/{k}": v for name, piece in pieces.items() for k, v in piece.arrays.items()},
    )


def to_bytes(bundle: Bundle) -> bytes:
    """A safetensors file, with the facts in its header."""
    # safetensors writes an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in bundle.arrays.items()}
    return save(arrays, {"facts": json.dumps(bundle.facts)})


def write_bundle(path: Path, bundle: Bundle) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(to_bytes(bundle))


def read_bundle(path: Path) -> Bundle:
    with safe_open(path, "numpy") as file:
        names = file.keys()
        return Bundle(json.loads(file.metadata()["facts"]), {n: file.get_tensor(n) for n in names})
