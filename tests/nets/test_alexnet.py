import json
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision

from prcnn_jax.core.config import Config
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.progress import Progress
from prcnn_jax.nets.load import load_backbone
from prcnn_jax.nets.network import Network

CROPS = np.random.default_rng(0).integers(0, 256, (2, 227, 227, 3), np.uint8)
ZOO_GRAPH = Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx"


def load(**settings):
    named = {key.replace("__", "."): value for key, value in settings.items()}
    return load_backbone(Config().set(named), Progress(quiet=True))


def assert_close(ours, theirs, tolerance=2e-4):
    np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())
    assert np.abs(theirs).max() > 0


@jax.jit
def fc6(network, crops):
    return network.embed(crops)


def test_equals_torchvision(tmp_path):
    torch.manual_seed(0)
    model = torchvision.models.alexnet().eval().requires_grad_(False)
    for layer in model.features:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(model.state_dict(), tmp_path / "alexnet.pth")
    preset = torchvision.models.AlexNet_Weights.DEFAULT.transforms()
    inputs = torch.tensor(CROPS).permute(0, 3, 1, 2) / 255
    conv5 = model.features[:-1](torchvision.transforms.Normalize(preset.mean, preset.std)(inputs))
    pool5 = model.features[-1](conv5)
    expected = model.classifier[:3](pool5.flatten(1)).numpy()

    network = load(weights=str(tmp_path / "alexnet.pth"))
    (tmp_path / "alexnet.pth").unlink()
    assert_close(fc6(network, CROPS), expected)
    assert_close(fc6(network.with_dtype("bfloat16"), CROPS), expected, 2e-2)
    assert_close(
        jax.jit(type(network).feature_map)(network, CROPS), conv5.permute(0, 2, 3, 1).numpy()
    )
    assert_close(network.from_pooled(pool5.permute(0, 2, 3, 1).numpy()), expected)
    assert not any(name.startswith(("fc7", "fc8")) for name in network.export()[1])


def zoo_model(form):
    """The zoo's AlexNet graph up to a narrow fc6, with random weights. CaffeNet pools earlier."""
    model = onnx.load(ZOO_GRAPH)
    constants = {
        tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer
    }
    nodes = [node for node in model.graph.node if node.op_type != "ConstantOfShape"][:18]
    for first, second in [nodes[2:4], nodes[6:8]] if form == "caffenet" else []:
        first.op_type, second.op_type = second.op_type, first.op_type
        attributes = list(first.attribute), list(second.attribute)
        for node, swapped in zip((second, first), attributes, strict=True):
            node.ClearField("attribute")
            node.attribute.extend(swapped)
    random, stored = np.random.default_rng(0), {"OC2_DUMMY_1": constants["OC2_DUMMY_1"]}
    for name in (name for node in nodes for name in node.input if f"{name}__SHAPE" in constants):
        shape = list(constants[f"{name}__SHAPE"])
        shape[0] = 32 if name.startswith("fc6") else shape[0]
        stored[name] = np.float32(random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape))
    describe = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        nodes,
        form,
        [describe("data_0", onnx.TensorProto.FLOAT, (1, 3, 227, 227))],
        [describe(nodes[-1].output[0], onnx.TensorProto.FLOAT, (1, 32))],
        [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()],
    )
    return onnx.helper.make_model(graph, ir_version=7, opset_imports=model.opset_import)


@pytest.mark.parametrize("form", ["caffenet", "bvlc"])
def test_equals_the_onnx_graph(tmp_path, form):
    path = str(tmp_path / "net.onnx")
    onnx.save(zoo_model(form), path)
    inputs = (CROPS[:1, ..., ::-1] - np.float32([104, 117, 123])).transpose(0, 3, 1, 2)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"data_0": inputs})
    network = load(weights=path)
    assert_close(fc6(network, CROPS[:1]), expected)
    assert network.module.grid == (227 / 2 - 6 * 16, 16)


def test_another_graph_or_one_without_weights_is_refused(tmp_path):
    with pytest.raises(InputError, match="not CaffeNet"):
        load(weights=str(ZOO_GRAPH.with_name("light_vgg19.onnx")))
    with pytest.raises(InputError, match="no AlexNet layer conv1"):
        load(weights=str(ZOO_GRAPH))
    (tmp_path / "cut.onnx").write_bytes(ZOO_GRAPH.read_bytes()[:999])
    with pytest.raises(InputError, match="damaged"):
        load(weights=str(tmp_path / "cut.onnx"))
    with pytest.raises(InputError, match=r"caffenet-12\.onnx.*--weights"):
        load(backbone="caffenet")


def test_a_layer_that_is_missing_or_wrong_is_an_error(tmp_path):
    with torch.device("meta"):
        shapes = torchvision.models.alexnet().features.state_dict(prefix="features.")
    convolutions = {name: torch.ones(tensor.shape) for name, tensor in shapes.items()}
    path = str(tmp_path / "a.pth")
    for change, message in [
        ({"features.6.weight": torch.ones(384, 100, 3, 3)}, "conv3 has the wrong shape"),
        ({"features.0.bias": torch.full([64], torch.nan)}, "conv1 holds NaN"),
        ({"features.8.weight": None}, "no AlexNet layer conv4"),
        ({}, r"no fc6.*features\.layer=pool5"),
    ]:
        torch.save(convolutions | change, path)
        with pytest.raises(InputError, match=message):
            load(weights=path)
    assert len(load(weights=path, features__layer="pool5").export()[1]) == 10


@pytest.mark.parametrize("size", [67, 96, 131, 227])
def test_the_narrow_network_fits_any_crop(size):
    network = load(backbone="alexnet-narrow", features__crop_size=size)
    crops = jax.ShapeDtypeStruct((3, size, size, 3), np.uint8)
    pool5 = jax.eval_shape(lambda x: network.without_fc6().embed(x), crops)
    assert pool5.shape == (3, network.module.pooled_side(size) ** 2 * 64)
    assert jax.eval_shape(fc6, network, crops).shape == (3, 256)


def test_export_and_restore_are_inverses():
    network = load(backbone="alexnet-narrow", seed=3)
    architecture, arrays = network.export()
    restored = Network.restore(json.loads(json.dumps(architecture)), arrays)
    jax.tree.map(np.testing.assert_array_equal, restored, load(backbone="alexnet-narrow", seed=3))
    with pytest.raises(InputError, match="Upgrade"):
        Network.restore({"family": "resnet"}, arrays)


def test_the_grid_is_the_centre_of_what_a_cell_sees():
    architecture, arrays = load(backbone="alexnet-narrow").export()
    network = Network.restore(architecture, {k: np.abs(v) for k, v in arrays.items()})
    pixels = np.tile(np.float32(network.module.mean_colour), (2, 227, 227, 1))
    first, stride = network.module.grid
    edge = int(first + 6 * stride - 163 / 2)  # A cell sees 163 pixels a side.
    pixels[0, :edge] = pixels[0, edge + 163 :] = pixels[1, edge] = 255
    outside, inside = jax.jit(type(network).feature_map)(network, pixels)[:, 6, 6, 0]
    assert abs(outside) < 1e-3 * inside
