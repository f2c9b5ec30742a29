import json

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from flax.traverse_util import flatten_dict

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.hardware import forms_of
from prcnn_jax.nets.network import Network
from prcnn_jax.nets.vit.module import VARIANTS, ViT
from prcnn_jax.nets.vit.weights import REVISIONS, import_vit, load_vit
from tests.ops.test_lowering import rounded_products

TINY = ViT(width=32, depth=3, heads=4, position_side=5)


@jax.jit
def outputs(network, pixels):
    return network.embed(pixels), network.feature_map(pixels)


def photos(height, width):
    return np.random.default_rng(0).integers(0, 256, (2, height, width, 3), np.uint8)


def reference_tokens(reference, pixels):
    values = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return reference(torch.tensor(values).float().permute(0, 3, 1, 2)).last_hidden_state


def assert_same_tokens(network, reference, pixels, tolerance):
    expected = reference_tokens(reference, pixels).detach().numpy()
    described, cells = outputs(network, pixels)
    assert cells.shape[1:3] == (pixels.shape[1] // 14, pixels.shape[2] // 14)
    assert described.dtype == cells.dtype == np.float32
    np.testing.assert_allclose(described, expected[:, 0], atol=tolerance)
    np.testing.assert_allclose(cells, expected[:, 1:].reshape(cells.shape), atol=tolerance)


@pytest.fixture(scope="module")
def reference():
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=3, num_attention_heads=4, image_size=70
    )
    model = transformers.Dinov2Model(config).eval()
    # Biases start at zero and gains at one, which would hide a mix-up among them.
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.fixture
def tensors(reference):
    return {name: tensor.numpy() for name, tensor in reference.state_dict().items()}


@pytest.fixture
def network(tensors):
    return import_vit(tensors, TINY)


@pytest.fixture
def tiny_name(monkeypatch):
    monkeypatch.setitem(VARIANTS, "dinov2-small", TINY)
    return "dinov2-small"


@pytest.mark.parametrize("size", [(70, 70), (45, 131)])
def test_equals_transformers_at_any_size(network, reference, size):
    assert_same_tokens(network, reference, photos(*size), 1e-4)


def test_pretrained_network_equals_transformers():
    try:
        network = load_vit("dinov2-small", None)
    except InputError as error:
        if "Could not download" not in str(error):
            raise
        pytest.skip("the Hugging Face hub cannot be reached")
    reference = transformers.Dinov2Model.from_pretrained(
        "facebook/dinov2-small", revision=REVISIONS["dinov2-small"]
    )
    assert_same_tokens(network, reference, photos(60, 100), 2e-3)


def test_bfloat16_stays_close(network, reference):
    narrow = network.with_dtype(jnp.bfloat16)
    assert any(leaf.itemsize == 2 for leaf in jax.tree.leaves(narrow))
    for name, array in network.export()[1].items():
        cast = narrow.export()[1][name]
        cast = cast.view(jnp.bfloat16) if cast.itemsize == 2 else cast
        np.testing.assert_allclose(cast.astype(np.float32), array, rtol=2**-8)
    assert_same_tokens(narrow, reference, photos(70, 70), 0.08)


def test_a_photo_smaller_than_a_patch_has_one_cell(network):
    assert jax.eval_shape(outputs, network, photos(5, 30))[1].shape == (2, 1, 2, 32)


def test_the_accelerators_form_equals_transformers(network, reference):
    with forms_of("tpu"):
        assert_same_tokens(network, reference, photos(70, 70), 1e-4)
        assert_same_tokens(network.with_dtype(jnp.bfloat16), reference, photos(70, 70), 0.08)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_lowers_for_accelerators_at_the_precision_asked_for(network, dtype):
    cast = network.with_dtype(dtype)
    exporter = jax.export.export(jax.jit(lambda x: outputs(cast, x)), platforms=("cuda", "tpu"))
    with forms_of("tpu"):  # A GPU's own form may use cuDNN, which a TPU lacks.
        program = exporter(photos(28, 42)).mlir_module()
    assert bool(rounded_products(program)) == (dtype == "bfloat16")


def test_the_listed_shapes_are_those_that_flax_initialises():
    params = jax.eval_shape(TINY.init, jax.random.key(0), photos(28, 28))["params"]
    assert {name: x.shape for name, x in flatten_dict(params, sep=".").items()} == TINY.shapes()


def test_gradients_equal_transformers(network, reference):
    pixels = photos(28, 42)
    reference.zero_grad()
    reference_tokens(reference, pixels)[:, 0, :5].sum().backward()
    theirs = {
        name: p.grad.numpy() for name, p in reference.named_parameters() if "mask" not in name
    }
    slope = jax.jit(jax.grad(lambda net: net.embed(pixels)[:, :5].sum()))
    ours = slope(Network(TINY.clone(dtype=jnp.dtype("bfloat16")), network.params))
    assert {leaf.dtype for leaf in jax.tree.leaves(ours)} == {np.dtype("float32")}
    for name, expected in import_vit(theirs, TINY).export()[1].items():
        limit = 0.06 * np.abs(expected).max()
        np.testing.assert_allclose(ours.export()[1][name], expected, atol=limit, err_msg=name)


def test_export_survives_json_and_safetensors(network):
    architecture, arrays = network.export()
    stored = safetensors.numpy.load(safetensors.numpy.save(arrays))
    restored = Network.restore(json.loads(json.dumps(architecture)), stored)
    assert architecture["family"] == "dinov2"
    pixels = photos(70, 70)
    np.testing.assert_array_equal(outputs(restored, pixels)[1], outputs(network, pixels)[1])
    with pytest.raises(ValueError, match="do not fit"):
        Network.restore(architecture | {"depth": 2}, stored)


def test_loads_a_folder_or_a_state_dictionary(reference, network, tiny_name, tmp_path):
    reference.save_pretrained(tmp_path)
    torch.save(reference.state_dict(), tmp_path / "own.pth")
    for path in (tmp_path, tmp_path / "own.pth"):
        np.testing.assert_equal(load_vit(tiny_name, str(path)).export(), network.export())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"encoder.layer.1.mlp.fc2.bias": None}, "lacks encoder.layer.1.mlp.fc2.bias"),
        ({"layernorm.bias": np.zeros(48, np.float32)}, r"layernorm.bias has shape \(48,\)"),
        ({"layernorm.bias": np.full(32, np.nan, np.float32)}, "NaN"),
        ({"embeddings.register_tokens": np.zeros(4)}, "also holds embeddings.register_tokens"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tensors, tiny_name, tmp_path, change, cause):
    changed = {name: t for name, t in (tensors | change).items() if t is not None}
    safetensors.numpy.save_file(changed, tmp_path / "odd.safetensors")
    with pytest.raises(InputError, match=f"odd.safetensors: not the weights of .*{cause}"):
        load_vit(tiny_name, str(tmp_path / "odd.safetensors"))


def test_a_folder_without_weights_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        load_vit("dinov2-small", str(tmp_path))


def test_only_an_uncached_network_is_downloaded(reference, tiny_name, tmp_path, monkeypatch):
    def offline(*_, revision):
        assert revision == REVISIONS["dinov2-large"]
        raise OSError("no route\nand a long story")

    reference.save_pretrained(tmp_path)
    cached = {REVISIONS["dinov2-small"]: str(tmp_path / "model.safetensors")}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(
        huggingface_hub, "try_to_load_from_cache", lambda *_, revision: cached.get(revision)
    )
    assert load_vit(tiny_name, None).module == TINY
    with pytest.raises(InputError, match=r"download dinov2-large \(no route\).*--weights"):
        load_vit("dinov2-large", None)
