"""Prediction's peers in PyTorch: transformers' DINOv2, and R-CNN written plainly."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torchvision
import transformers

from prcnn_jax.core.errors import InputError
from prcnn_jax.nets.vit.module import PATCH, ViT
from prcnn_jax.proposals import selective_search

from .harness import Function, Options

Pass = tuple[Any, Any]
"""A batch of pixels, and the position embedding for its size."""

_SIDE = 227
_CONTEXT = 16
_WINDOWS_AT_ONCE = {"cpu": 50, "cuda": 1000}


def random_dinov2(shape: ViT) -> Any:
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=shape.width,
        num_hidden_layers=shape.depth,
        num_attention_heads=shape.heads,
        image_size=shape.position_side * PATCH,
        attn_implementation="sdpa",
    )
    return transformers.Dinov2Model(config).eval().requires_grad_(False)


def run_block(block: Any, tokens: torch.Tensor) -> torch.Tensor:
    """Compiled once, this serves all the blocks."""
    output = block(tokens)
    return output[0] if isinstance(output, tuple) else output


def prepare(
    network: Any, inputs: Sequence[np.ndarray], dtype: str, device: str
) -> tuple[Any, list[Pass]]:
    """What is left out of the timing: casting, normalising, copying, and resizing positions."""
    kind = getattr(torch, dtype)
    network, passes = network.to(device, kind), []
    for pixels in inputs:
        side = pixels.shape[-2]
        batch = _normalised(pixels.reshape(-1, side, side, 3), device).to(kind)
        tokens = torch.empty(1, 1 + (side // PATCH) ** 2, network.config.hidden_size)
        passes.append((batch, network.embeddings.interpolate_pos_encoding(tokens, side, side)))
    return network, passes


@torch.no_grad()
def encode(network: Any, passes: Sequence[Pass], run: Function) -> list[torch.Tensor]:
    """The tokens of each pass; `run` is `run_block`, eager or compiled."""
    outputs = []
    for batch, positions in passes:
        first = network.embeddings.cls_token.expand(len(batch), -1, -1)
        tokens = torch.cat([first, network.embeddings.patch_embeddings(batch)], dim=1) + positions
        for block in network.encoder.layer:
            tokens = run(block, tokens)
        outputs.append(network.layernorm(tokens))
    return outputs


def rcnn(photo: np.ndarray, windows: int, options: Options) -> tuple[str, Function]:
    """Its name, and R-CNN on one photo: proposals, warps, AlexNet to fc6 in float32, and scores."""
    device, alexnet = options.torch_device, torchvision.models.alexnet()
    layers = [alexnet.features, torch.nn.Flatten(), *alexnet.classifier[1:3]]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(4096, 3)).eval()
    network = network.to(device, memory_format=torch.channels_last)
    name, propose = _proposer(photo, windows, options)
    size = np.tile(photo.shape[1::-1], 2)

    @torch.inference_mode()
    def detect() -> torch.Tensor:
        # A generated photo gives more or fewer windows than a real one's usual number.
        found = np.resize(propose(), (windows, 4))
        margin = (found[:, 2:] - found[:, :2]) * _CONTEXT / (_SIDE - 2 * _CONTEXT)
        regions = (found + np.hstack([-margin, margin])).round().clip(0, size).astype(int)
        image, scores = _normalised(photo[None], device), []
        for chunk in np.array_split(regions, -(-windows // _WINDOWS_AT_ONCE[device])):
            warps = [
                torch.nn.functional.interpolate(image[..., y0:y1, x0:x1], _SIDE, mode="bilinear")
                for x0, y0, x1, y1 in chunk
            ]
            scores.append(network(torch.cat(warps)))
        return torch.cat(scores).argmax(dim=0)

    return name, detect


def _proposer(photo: np.ndarray, windows: int, options: Options) -> tuple[str, Function]:
    """OpenCV's selective search; where that is missing, windows that cost the baseline nothing."""
    if not options.quick and _has_selective_search():
        return "PyTorch R-CNN", lambda: selective_search.selective_search(photo, 50)
    corners = np.random.default_rng(0).random((windows, 2, 2)) * np.subtract(photo.shape[1::-1], 16)
    ready = np.hstack([corners.min(axis=1), corners.max(axis=1) + 16])
    return "PyTorch R-CNN, proposals given", lambda: ready


def _has_selective_search() -> bool:
    try:
        selective_search.require()
    except (InputError, ImportError):
        return False
    return True


def _normalised(pixels: np.ndarray, device: str) -> torch.Tensor:
    """Channels last in memory."""
    values = torch.tensor(pixels, device=device).permute(0, 3, 1, 2) / 255
    return torchvision.transforms.functional.normalize(
        values, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )
