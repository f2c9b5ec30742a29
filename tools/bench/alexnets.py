"""One random AlexNet, in PyTorch and as a file for us to load."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
import torch
import torchvision

from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices

from .harness import Options

CROP = 227
CONVOLUTION_FLOPS_A_PIXEL = 1.31e9 / CROP**2
"""Of plain convolutions. Ours on a CPU need fewer, so their share of the peak is a nominal one."""


@contextmanager
def random_alexnet() -> Iterator[tuple[torch.nn.Module, Config]]:
    torch.manual_seed(0)
    model = torchvision.models.alexnet(dropout=0)
    for weights in model.parameters():
        if weights.ndim > 1:
            torch.nn.init.kaiming_uniform_(weights, a=0.5)
    model.avgpool = torch.nn.Identity()  # It changes nothing at 227 px, and would only cost time.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "alexnet.safetensors"
        safetensors.torch.save_file(model.state_dict(), path)
        yield model, Config().set({"weights": str(path)})


def precisions(options: Options) -> list[str]:
    """What `precision=auto` gives on this device, and float32."""
    best = Devices((options.device,)).dtype("auto").name
    return [best] if options.quick or best == "float32" else [best, "float32"]


def channels_last(model: torch.nn.Module, options: Options, dtype: str) -> torch.nn.Module:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # float32 means float32 on both sides.
    return copy.deepcopy(model).to(
        options.torch_device, getattr(torch, dtype), memory_format=torch.channels_last
    )


def normalised(pixels: torch.Tensor) -> torch.Tensor:
    """From uint8 with the channels last; they stay last in memory."""
    mean = torch.tensor([0.485, 0.456, 0.406], device=pixels.device)
    deviation = torch.tensor([0.229, 0.224, 0.225], device=pixels.device)
    return ((pixels - 255 * mean) / (255 * deviation)).movedim(-1, -3)
