import dataclasses

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch

from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.hardware import forms_of
from prcnn_jax.core.progress import Progress
from prcnn_jax.nets import load
from prcnn_jax.nets.alexnet.init import narrow_weights
from prcnn_jax.nets.finetune import loop
from prcnn_jax.nets.finetune.loop import finetune
from prcnn_jax.nets.finetune.module import in_layers, initialise
from prcnn_jax.nets.finetune.schedule import Schedule, step_count
from prcnn_jax.nets.finetune.step import Shared, Steps
from prcnn_jax.nets.load import load_backbone
from prcnn_jax.nets.network import Network
from prcnn_jax.nets.vit.module import ViT
from tests.ops.test_lowering import rounded_products

CONFIG = Config().set(
    [
        "backbone=alexnet-narrow",
        "precision=float32",
        "features.crop_size=67",
        "finetune.steps=6",
        "finetune.batch_size=10",
        "finetune.dropout=0",
        "finetune.weight_decay=0.1",
    ]
)
LABELS = np.arange(24) % 3
CROPS = np.random.default_rng(0).integers(0, 150, (24, 67, 67, 3), np.uint8)
CROPS[np.arange(24), :, :30, LABELS] += 100
QUIET = Progress(quiet=True)


def tune(config=CONFIG, crops=CROPS, devices=None):
    devices = devices or Devices.select(count=1)
    return finetune(
        config, crops, LABELS[: len(crops)], 3, name="head", devices=devices, progress=QUIET
    )


def spy(monkeypatch, name):
    made, original = [], getattr(loop, name)
    monkeypatch.setattr(loop, name, lambda *given: made.append(original(*given)) or made[-1])
    return made


def test_equals_pytorchs_sgd(monkeypatch):
    started, schedules = spy(monkeypatch, "initialise"), spy(monkeypatch, "Schedule")
    network, history = tune()
    start = narrow_weights(67, CONFIG.seed) | {
        "fc8.kernel": started[0][1]["fc8"]["kernel"],
        "fc8.bias": np.zeros(3, np.float32),
    }
    w = {name: torch.tensor(array, requires_grad=True) for name, array in start.items()}
    groups = [{"params": [w[k]], "lr": 0.01 if "fc8" in k else 0.001} for k in w]
    sgd = torch.optim.SGD(groups, momentum=0.9, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.MultiStepLR(sgd, [4], 0.1)
    batches, losses = schedules[0].batches(range(6), 10), []
    for index, mirrored in zip(batches.crop.T, batches.mirrored.T, strict=True):
        x = np.where(mirrored[:, None, None, None], CROPS[index, :, ::-1], CROPS[index]) / 255
        x = (
            torch.tensor((x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
            .float()
            .permute(0, 3, 1, 2)
        )
        for i, (stride, padding) in enumerate([(4, 2), (1, 2), (1, 1), (1, 1), (1, 1)], 1):
            kernel = w[f"conv{i}.kernel"].permute(3, 2, 0, 1)
            x = torch.conv2d(x, kernel, w[f"conv{i}.bias"], stride, padding).relu()
            x = torch.max_pool2d(x, 3, 2) if i in (1, 2, 5) else x
        for name in ("fc6", "fc7", "fc8"):
            x = x.flatten(1).relu() @ w[f"{name}.kernel"] + w[f"{name}.bias"]
        loss = torch.nn.functional.cross_entropy(x, torch.tensor(LABELS[index]))
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        schedule.step()
        losses.append(loss.item())
    np.testing.assert_allclose(history["loss"], losses, rtol=1e-3)
    tuned = network.export()[1]
    assert tuned.keys() == load_backbone(CONFIG, QUIET).export()[1].keys()
    for name, array in tuned.items():
        change = w[name].detach().numpy() - start[name]
        np.testing.assert_allclose(array - start[name], change, atol=0.02 * np.abs(change).max())


def test_learns_and_further_networks_compile_nothing(caplog):
    tune()
    with jax.log_compiles():
        _, history = tune(CONFIG.set(["finetune.steps=41", "seed=1"]), CROPS[:22])
    assert "Compiling" not in caplog.text
    assert history["loss"].shape == (41,)
    assert history["accuracy"][:2].mean() < 0.7 < 0.95 < history["accuracy"][-5:].mean()


def test_divergence_is_explained():
    with pytest.raises(InputError, match=r"head.*diverged.*learning_rate"):
        tune(CONFIG.set(["finetune.learning_rate=1e9"]))


def test_the_vit_is_tuned_too_and_alike_when_streamed_in_pieces(monkeypatch, tmp_path):
    class Cramped(Devices):
        memory_bytes = 200_000

    module, random = ViT(16, 4, 2, position_side=2), np.random.default_rng(0)
    arrays = {
        name: 0.02 * random.standard_normal(size, np.float32) + name.endswith(("scale", "gain"))
        for name, size in module.shapes().items()
    }
    network = Network.restore(module.architecture(), arrays)
    monkeypatch.setattr(load, "load_vit", lambda name, weights: network)
    config = CONFIG.set(["backbone=dinov2-small", "features.crop_size=28", "features.context=0"])
    config = config.set(["finetune.steps=30", "finetune.dropout=0.2"])
    np.save(tmp_path / "crops.npy", CROPS[:, :28, :28])
    crops = np.load(tmp_path / "crops.npy", mmap_mode="r")
    tuned, held = tune(config, crops)
    _, streamed = tune(config, crops, Cramped(Devices.select(count=1).everywhere))
    np.testing.assert_allclose(streamed["loss"], held["loss"], atol=1e-4)
    assert held["loss"][-1] < 0.5 * held["loss"][0]
    assert (tuned.export()[1]["patch.kernel"] != network.export()[1]["patch.kernel"]).any()


@pytest.mark.parametrize(("layer", "fresh"), [("pool5", {"fc8"}), ("fc6", {"fc6", "fc8"})])
def test_fresh_layers_are_announced_and_learn_faster(tmp_path, capsys, layer, fresh):
    narrow, saved = narrow_weights(67, 0), {}
    for i, place in enumerate((0, 3, 6, 8, 10), 1):
        saved[f"features.{place}.weight"] = narrow[f"conv{i}.kernel"].transpose(3, 2, 0, 1).copy()
        saved[f"features.{place}.bias"] = narrow[f"conv{i}.bias"]
    safetensors.numpy.save_file(saved, tmp_path / "conv.safetensors")
    config = CONFIG.set({"weights": str(tmp_path / "conv.safetensors"), "features.layer": layer})
    module, params = initialise(config, 3, np.float32, np.random.default_rng(0), Progress())
    assert "starts a fresh" in capsys.readouterr().err
    mask = in_layers(params, module.fresh)
    layers = mask.pop("backbone") | mask
    assert {name for name, weights in layers.items() if weights["kernel"]} == fresh


def test_each_epoch_shows_every_crop_once_and_mirrors_half():
    batches = Schedule(CONFIG.finetune, LABELS, (0,)).batches(range(120), 12)
    epochs = batches.crop[:10].T.reshape(-1, 24)
    assert (np.sort(epochs) == np.arange(24)).all()
    assert len(np.unique(epochs, axis=0)) == len(epochs)
    assert 0.45 < batches.mirrored[:10].mean() < 0.55
    assert not batches.weight[10:].any()


@pytest.mark.parametrize(("n", "epochs", "steps"), [(5994, 100, 4683), (600, 10, 47), (20, 10, 10)])
def test_step_count(n, epochs, steps):
    assert step_count(dataclasses.replace(Config().finetune, epochs=epochs), n) == steps


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_step_lowers_for_accelerators_with_plain_convolutions(dtype):
    module, params = initialise(CONFIG, 3, dtype, np.random.default_rng(0), QUIET)
    batches = Schedule(CONFIG.finetune, LABELS, (0,)).batches(range(2), 10)
    steps = Steps.of(module, CONFIG.finetune)
    inputs = steps.first_state(params), Shared(CROPS, np.ones(2, np.float32), 2)
    leaves, structure = jax.tree.flatten((*inputs, jax.tree.map(lambda x: x[None], batches)))
    run = Devices.select(count=1).pmap_across_hosts(steps)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(run(*jax.tree.unflatten(structure, leaves))))
    with forms_of("tpu"):
        program = jax.export.export(flat, platforms=["cuda", "tpu"])(*leaves).mlir_module()
    assert program.count("= stablehlo.convolution") >= 5 + 5 + 4
    assert bool(rounded_products(program)) == (dtype == "bfloat16")
