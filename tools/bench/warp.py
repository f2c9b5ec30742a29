"""Windows of one photo warped to 227 x 227 float32 crops, with context and a fill colour."""

import functools
from collections.abc import Iterator

import cv2
import jax
import numpy as np
import torch

from prcnn_jax.ops.warp import warp, with_context

from .harness import Case, Options, Target, close, torch_variants
from .search_sample import load_sample

SIDE, CONTEXT, FILL = 227, 16, (124.0, 116.0, 104.0)
WIDTH, HEIGHT = 500, 375


def cases(options: Options) -> Iterator[Case]:
    for count in (8,) if options.quick else (32, 512):
        yield _case(count, options)


def _case(count: int, options: Options) -> Case:
    rng = np.random.default_rng(0)
    canvas = rng.integers(0, 256, (512, 512, 3), np.uint8)
    photo = np.ascontiguousarray(canvas[:HEIGHT, :WIDTH])
    boxes = with_context(rng.choice(load_sample()[0].boxes, count, replace=False), SIDE, CONTEXT)
    on_device = jax.device_put((canvas, np.array([0, 0, WIDTH, HEIGHT], np.float32), boxes))
    tensors = [torch.tensor(x, device=options.torch_device) for x in (photo, boxes, FILL)]
    variants = torch_variants(_torch, options, dynamic=True)
    return Case(
        "warp",
        f"{count} windows",
        functools.partial(warp, *on_device, SIDE, FILL),
        {
            "OpenCV": functools.partial(_opencv, photo, boxes),
            **{name: functools.partial(variant, *tensors) for name, variant in variants.items()},
        },
        # OpenCV 4 rounds positions to 1/32 of a pixel.
        agree=close(0.04),
        targets=[Target(2)],
        items=count,
    )


def _opencv(photo: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    pixels, crops = photo.astype(np.float32), np.empty((len(boxes), SIDE, SIDE, 3), np.float32)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for (x0, y0, x1, y1), crop in zip(boxes.tolist(), crops, strict=True):
        across, down = (x1 - x0) / SIDE, (y1 - y0) / SIDE
        matrix = np.array([[across, 0, x0 + (across - 1) / 2], [0, down, y0 + (down - 1) / 2]])
        cv2.warpAffine(pixels, matrix, (SIDE, SIDE), crop, flags, cv2.BORDER_CONSTANT, FILL)
    return crops


def _torch(photo: torch.Tensor, boxes: torch.Tensor, fill: torch.Tensor) -> torch.Tensor:
    steps = (torch.arange(SIDE, device=boxes.device) + 0.5) / SIDE
    x, y = (
        (boxes[:, i, None] + steps * (boxes[:, 2 + i, None] - boxes[:, i, None])) * (2 / length) - 1
        for i, length in enumerate((WIDTH, HEIGHT))
    )
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
    planes = (photo - fill).permute(2, 0, 1).expand(len(boxes), -1, -1, -1)
    crops = torch.nn.functional.grid_sample(planes, grid, align_corners=False)
    return crops.permute(0, 2, 3, 1).add_(fill)
