"""Reading named tensors from PyTorch and safetensors files, with no PyTorch.

A PyTorch file is a pickle. Only the few names that describe tensors are resolved, and each to a
stand-in of ours, so no code from the file runs.
"""

import collections
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from prcnn_jax.core.errors import InputError

SUFFIXES = (".pth", ".pt", ".bin", ".safetensors")
MAX_BYTES = 8 << 30

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES: dict[str, Any] = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Every tensor of a state dictionary, in the type that it was saved in."""
    check_weights_file(path, SUFFIXES)
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.numpy.load_file(path)
        return _named(_read_zip(path) if zipfile.is_zipfile(path) else _read_legacy(path))
    except _ForeignObject as error:
        raise InputError(
            f"{path} holds more than tensors ({error}), and loading that could run code. "
            "Save the weights alone, with torch.save(model.state_dict(), FILE)."
        ) from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise unreadable(path, error) from None


def check_weights_file(path: Path, suffixes: tuple[str, ...]) -> None:
    if not path.is_file():
        raise InputError(f"There is no weights file {path}. Check the path given to --weights.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: give weights as one of {', '.join(suffixes)}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 30} GiB, the limit for a weights file.")


def unreadable(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} cannot be read as weights ({error}). "
        "It may be cut short or damaged: download or copy it again."
    )


class _ForeignObject(pickle.UnpicklingError):
    pass


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], fill: Callable[[str, np.ndarray], None]) -> None:
        super().__init__(file)
        self.storages: dict[str, np.ndarray] = {}
        self._fill, self._bytes = fill, 0

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *description: _view(*description[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGE_TYPES:
                return name
        raise _ForeignObject(f"{module}.{name}")

    def persistent_load(self, description: Any) -> np.ndarray:
        _, kind, key, _, count = description[:5]
        if key not in self.storages:
            self.storages[key] = storage = np.zeros(count, _STORAGE_TYPES[kind])
            self._bytes += storage.nbytes
            if self._bytes > MAX_BYTES:
                raise ValueError(f"its tensors take over {MAX_BYTES >> 30} GiB")
            self._fill(key, storage)
        return self.storages[key]


def _view(storage: np.ndarray, offset: int, shape: Any, strides: Any) -> np.ndarray:
    size = storage.itemsize
    # This constructor checks the view's bounds; as_strided does not.
    return np.ndarray(shape, storage.dtype, storage, offset * size, [s * size for s in strides])


def _read_into(storage: np.ndarray, file: Any) -> None:
    if file.readinto(storage.view(np.uint8)) != storage.nbytes:
        raise EOFError("a tensor is incomplete")


def _read_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0]

        def fill(key: str, storage: np.ndarray) -> None:
            with archive.open(f"{folder}/data/{key}") as member:
                _read_into(storage, member)

        with archive.open(f"{folder}/data.pkl") as description:
            return _TensorUnpickler(description, fill).load()


def _read_legacy(path: Path) -> Any:
    """Five pickles (a magic number, a version, a system, the tensors, an order), then the data."""
    with path.open("rb") as file:
        pickles = [_TensorUnpickler(file, lambda key, storage: None) for _ in range(5)]
        if pickles[0].load() != _LEGACY_MAGIC:
            raise ValueError("torch.save did not write it")
        _, _, saved, order = (part.load() for part in pickles[1:])
        storages = pickles[3].storages
        if sorted(order) != sorted(storages):
            raise ValueError("a tensor has no data")
        for key in order:
            file.read(8)  # The storage's length, which its description gave already.
            _read_into(storages[key], file)
    return saved


def _named(saved: Any) -> dict[str, np.ndarray]:
    """The tensors, also out of a training checkpoint or a DataParallel wrapper."""
    if not isinstance(saved, Mapping):
        raise ValueError("it is not a dictionary of tensors")
    saved = saved.get("state_dict", saved.get("model", saved))
    return {
        name.removeprefix("module."): tensor
        for name, tensor in saved.items()
        if isinstance(tensor, np.ndarray)
    }
