"""DINOv2's pretrained weights, from the Hugging Face hub or a file in its layout."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from prcnn_jax.core.errors import InputError, suggest
from prcnn_jax.nets.network import Network
from prcnn_jax.nets.tensors import read_tensors
from prcnn_jax.nets.vit.module import PATCH, VARIANTS, ViT

REVISIONS = {
    "dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
}
"""Commits on the hub. A part finder only works with the weights that it was trained on."""

_FILES = ("model.safetensors", "pytorch_model.bin")
_PRODUCTS = {
    "qkv": [f"attention.attention.{name}" for name in ("query", "key", "value")],
    "mix": ["attention.output.dense"],
    "up": ["mlp.fc1"],
    "down": ["mlp.fc2"],
}
# What transformers 5 calls them in a state dictionary, and the prefix under a class layer.
_OTHER_NAMES = {
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attention.output.dense",
    "dinov2.": "",
}
_VECTORS = {
    "norm1.scale": "norm1.weight",
    "norm1.bias": "norm1.bias",
    "norm2.scale": "norm2.weight",
    "norm2.bias": "norm2.bias",
    "mix.gain": "layer_scale1.lambda1",
    "down.gain": "layer_scale2.lambda1",
}


def load_vit(name: str, weights: str | None) -> Network:
    """The network `name`, with the hub's weights or those of a local file or folder."""
    if name not in VARIANTS:
        raise InputError(f"Unknown backbone {name}. {suggest(name, VARIANTS)}")
    path = _from_hub(name) if weights is None else _local_file(Path(weights).expanduser())
    tensors = read_tensors(path)
    try:
        return import_vit(tensors, VARIANTS[name])
    except ValueError as cause:
        raise InputError(
            f"{path}: not the weights of {name} ({cause}). Give {_FILES[0]} of "
            f"https://huggingface.co/facebook/{name}, or set the backbone that the file is for."
        ) from None


def import_vit(tensors: Mapping[str, np.ndarray], module: ViT) -> Network:
    """A network from tensors named as in the hub's files, or a ValueError if they do not fit."""
    left = {_hub_name(name): tensor for name, tensor in tensors.items()}
    width, sizes = module.width, module.shapes()

    def take(name: str, *size: int) -> np.ndarray:
        if name not in left:
            raise ValueError(f"it lacks {name}")
        if left[name].shape != size:
            raise ValueError(f"{name} has shape {left[name].shape}, not {size}")
        if not np.isfinite(left[name]).all():
            raise ValueError(f"{name} holds NaN or infinity")
        return np.asarray(left.pop(name), np.float32)

    def stacked(names: list[str], *size: int) -> np.ndarray:
        layers = (
            np.concatenate([take(f"encoder.layer.{i}.{name}", *size) for name in names]).T
            for i in range(module.depth)
        )
        return np.ascontiguousarray(np.stack(list(layers)))

    patch = take("embeddings.patch_embeddings.projection.weight", width, 3, PATCH, PATCH)
    arrays = {
        "patch.kernel": np.ascontiguousarray(patch.transpose(2, 3, 1, 0)).reshape(-1, width),
        "patch.bias": take("embeddings.patch_embeddings.projection.bias", width),
        "class_token": take("embeddings.cls_token", 1, 1, width)[0, 0],
        "positions": take("embeddings.position_embeddings", 1, *sizes["positions"])[0],
        "norm.scale": take("layernorm.weight", width),
        "norm.bias": take("layernorm.bias", width),
    }
    for ours, theirs in _VECTORS.items():
        arrays[f"blocks.{ours}"] = stacked([theirs], width)
    for ours, layers in _PRODUCTS.items():
        _, inputs, outputs = sizes[f"blocks.{ours}.kernel"]
        each = outputs // len(layers)
        arrays[f"blocks.{ours}.kernel"] = stacked([f"{n}.weight" for n in layers], each, inputs)
        arrays[f"blocks.{ours}.bias"] = stacked([f"{n}.bias" for n in layers], each)
    # Pretraining's mask token and a class layer play no part in the features.
    unused = [name for name in left if not name.startswith(("embeddings.mask", "classifier."))]
    if unused:
        raise ValueError(f"it also holds {unused[0]}")
    return Network.restore(module.architecture(), arrays)


def _hub_name(name: str) -> str:
    for other, usual in _OTHER_NAMES.items():
        name = name.replace(other, usual)
    return name


def _local_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in _FILES:
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path}: the folder has no {' or '.join(_FILES)}. Give the weights' file.")


def _from_hub(name: str) -> Path:
    import huggingface_hub

    repository, revision = f"facebook/{name}", REVISIONS[name]
    cached = huggingface_hub.try_to_load_from_cache(repository, _FILES[0], revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _FILES[0], revision=revision))
    except Exception as error:  # The hub's HTTP library, and so its errors, vary by release.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Could not download {name} ({cause}). Check the connection and run again, or fetch "
            f"https://huggingface.co/{repository}/resolve/{revision}/{_FILES[0]} and pass it "
            "with --weights (for the part finder, --set proposals.weights=FILE)."
        ) from None
