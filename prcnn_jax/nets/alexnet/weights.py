"""Reading AlexNet's weights out of torchvision's state dictionary or a Caffe model's ONNX graph."""

from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax.core.errors import InputError
from prcnn_jax.nets import tensors
from prcnn_jax.nets.alexnet.module import CONVOLUTIONS, KERNEL_SIDES, Form, Weights

# Each layer's kernel and bias as PyTorch and Caffe both keep them, with the outputs first.
type _Layers = dict[str, tuple[np.ndarray, np.ndarray]]

_TORCHVISION_NAMES = {
    "conv1": "features.0",
    "conv2": "features.3",
    "conv3": "features.6",
    "conv4": "features.8",
    "conv5": "features.10",
    "fc6": "classifier.1",
    "fc7": "classifier.4",
}
_UPPER_GRAPH = "Conv Relu Conv Relu Conv Relu MaxPool"
_GRAPHS: dict[Form, str] = {
    "caffenet": "Conv Relu MaxPool LRN " * 2 + _UPPER_GRAPH,
    "bvlc": "Conv Relu LRN MaxPool " * 2 + _UPPER_GRAPH,
}


def read_alexnet(path: Path, wanted: tuple[str, ...]) -> tuple[Form, Weights]:
    """The convolutions, and those of the `wanted` fc layers that the file has."""
    tensors.check_weights_file(path, (*tensors.SUFFIXES, ".onnx"))
    form, layers = _read_onnx(path) if path.suffix.lower() == ".onnx" else _read_torchvision(path)
    layers = {name: layers[name] for name in (*CONVOLUTIONS, *wanted) if name in layers}
    _check_layers(path, layers)
    weights = {}
    for name, (kernel, bias) in layers.items():
        if name == "conv1" and form != "torchvision":
            kernel = kernel[:, ::-1]
        if name == "fc6":
            channels = len(layers["conv5"][0])
            kernel = kernel.reshape(len(bias), channels, -1).transpose(2, 1, 0)
            kernel = kernel.reshape(-1, len(bias))
        else:
            kernel = kernel.transpose(2, 3, 1, 0) if name in CONVOLUTIONS else kernel.T
        weights[f"{name}.kernel"] = np.ascontiguousarray(kernel, np.float32)
        weights[f"{name}.bias"] = np.array(bias, np.float32)
    return form, weights


def _read_torchvision(path: Path) -> tuple[Form, _Layers]:
    found = tensors.read_tensors(path)
    return "torchvision", {
        ours: (found[f"{theirs}.weight"], found[f"{theirs}.bias"])
        for ours, theirs in _TORCHVISION_NAMES.items()
        if {f"{theirs}.weight", f"{theirs}.bias"} <= found.keys()
    }


def _read_onnx(path: Path) -> tuple[Form, _Layers]:
    import onnx

    try:
        graph = onnx.load(path, "protobuf", load_external_data=False).graph
        stored = {
            tensor.name: onnx.numpy_helper.to_array(tensor)
            for tensor in graph.initializer
            if tensor.data_location == onnx.TensorProto.DEFAULT
        }
    except Exception as error:  # Protobuf and ONNX share no base class of errors.
        raise tensors.unreadable(path, error) from None
    operations = " ".join(node.op_type for node in graph.node)
    form = next((form for form, expected in _GRAPHS.items() if expected in operations), None)
    if form is None:
        raise InputError(
            f"{path} is not CaffeNet's graph. Give caffenet-12.onnx of the ONNX model zoo, "
            "or torchvision's AlexNet as a .pth file."
        )
    layers = {}
    weighted = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    for name, node in zip(_TORCHVISION_NAMES, weighted, strict=False):
        if len(node.input) == 3 and set(node.input[1:]) <= stored.keys():
            kernel, bias = (stored[key] for key in node.input[1:])
            layers[name] = (kernel.T if _has_inputs_first(node) else kernel, bias)
    return form, layers


def _has_inputs_first(node: Any) -> bool:
    return node.op_type == "Gemm" and not any(a.name == "transB" and a.i for a in node.attribute)


def _check_layers(path: Path, layers: _Layers) -> None:
    remedy = "Give the weights of torchvision's AlexNet or of CaffeNet, or set backbone to match."
    if missing := [name for name in CONVOLUTIONS if name not in layers]:
        raise InputError(f"{path} has no AlexNet layer {', '.join(missing)}. {remedy}")
    sides = dict(zip(CONVOLUTIONS, KERNEL_SIDES, strict=True))
    width = 3
    for name, (kernel, bias) in layers.items():
        if not _fits(name, kernel, bias, width, (sides[name],) * 2 if name in sides else ()):
            raise InputError(f"{path}: {name} has the wrong shape, {kernel.shape}. {remedy}")
        if not (np.isfinite(kernel).all() and np.isfinite(bias).all()):
            raise InputError(f"{path}: {name} holds NaN or infinity. Use an undamaged file.")
        width = len(bias)


def _fits(name: str, kernel: np.ndarray, bias: np.ndarray, width: int, window: Any) -> bool:
    if kernel.ndim < 2 or not kernel.size:
        return False
    outputs, inputs = kernel.shape[:2]
    if name == "fc6":
        follows = inputs % width == 0
    else:
        follows = inputs == width or (bool(window) and 2 * inputs == width and outputs % 2 == 0)
    return follows and kernel.shape[2:] == window and bias.shape == (outputs,)
