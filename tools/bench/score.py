"""All of a photo's windows scored for all parts: one product, bound by memory."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
import torch

from prcnn_jax.ops.svm import LinearSVM, decision

from .harness import Case, Options, Target, torch_variants


def cases(options: Options) -> Iterator[Case]:
    for rows, width in (
        [(256, 4096)] if options.quick else [(2560, 4096), (2560, 9216), (20_000, 9216)]
    ):
        yield _case(rows, width, options)


def _case(rows: int, width: int, options: Options) -> Case:
    rng = np.random.default_rng(0)
    features = rng.random((rows, width), np.float32)
    weights, bias = rng.standard_normal((width, 3), np.float32), np.ones(3, np.float32)
    by_part = np.ascontiguousarray(weights.T)
    svm = LinearSVM(weights, bias, np.ones(3, bool))
    x, w, b = (torch.tensor(a, device=options.torch_device) for a in (features, by_part, bias))
    baselines = {
        "NumPy": lambda: features @ weights + bias,
        "NumPy transposed": lambda: (by_part @ features.T).T + bias,
        "PyTorch transposed": lambda: (w @ x.T).T + b,
        **torch_variants(lambda: torch.nn.functional.linear(x, w, b), options, dynamic=False),
    }
    ours = functools.partial(jax.jit(decision), *jax.device_put((svm, features)))
    size = f"{rows} windows x {width}"
    return Case("score", size, ours, baselines, targets=[Target(0.9)], items=rows)
