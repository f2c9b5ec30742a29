import dataclasses
import json

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import torch
import torchvision
from PIL import Image

import prcnn_jax as prcnn
from prcnn_jax.core import boxes
from prcnn_jax.nets.vit.weights import REVISIONS
from prcnn_jax.pipeline.reuse_finder import SHIPPED_FOLDER, reuse_finder
from tests.pipeline.test_one_path import assert_one_path

# One worker takes them all, so that the model is trained and compiled once.
pytestmark = pytest.mark.xdist_group("real photos")


def few(dataset, labels, train, test):
    def some(split, count):
        examples = dataset.split(split)
        return [e for label in labels for e in [e for e in examples if e.label == label][:count]]

    examples = [
        dataclasses.replace(example, label=labels.index(example.label))
        for example in some("train", train) + some("test", test)
    ]
    classes = tuple(dataset.classes[label] for label in labels)
    return dataclasses.replace(dataset, examples=tuple(examples), classes=classes)


@pytest.fixture(scope="module")
def birds(birds20):
    return prcnn.load_dataset(birds20)


@pytest.fixture(scope="module")
def four_species(birds):
    return few(birds, [3, 7, 11, 12], 4, 4)  # A cormorant, a crow, a cuckoo, a flycatcher


@pytest.fixture(scope="module")
def model(four_species, tmp_path_factory):
    """The `fast` recipe as a biologist runs it: no boxes, and the finder in the package."""
    run = tmp_path_factory.mktemp("run")
    bare = [dataclasses.replace(example, boxes=(None,)) for example in four_species.split("train")]
    folders = dataclasses.replace(four_species, examples=tuple(bare), parts=())
    prcnn.train(folders, run, parts_from="birds")
    return prcnn.load_model(run)


def test_the_shipped_finder_is_small():
    assert 0 < sum(file.stat().st_size for file in SHIPPED_FOLDER.iterdir()) < 2_000_000


def test_the_shipped_finder_refuses_other_weights(four_species, tmp_path):
    hub = huggingface_hub.hf_hub_download(
        "facebook/dinov2-small", "model.safetensors", revision=REVISIONS["dinov2-small"]
    )
    tensors = safetensors.numpy.load_file(hub)
    tensors["layernorm.bias"] = tensors["layernorm.bias"] + 0.1
    safetensors.numpy.save_file(tensors, tmp_path / "tuned.safetensors")
    config = prcnn.Config.recipe("fast").set({"weights": tmp_path / "tuned.safetensors"})
    with pytest.raises(prcnn.InputError, match=r"tuned\.safetensors: .* proposals\.weights"):
        prcnn.train(four_species, tmp_path / "run", config, parts_from="birds")
    with prcnn.Study.open(tmp_path / "run") as study:
        _, finder = reuse_finder(study.context, config.set({"proposals.weights": hub}), "birds")
    assert finder.parts == ("head", "body")


def test_four_photos_a_species_and_no_boxes_are_enough(model, four_species):
    examples = four_species.split("test")
    answers = prcnn.predict(model, [example.photo.path for example in examples])
    pairs = list(zip(answers, examples, strict=True))
    assert np.mean([a.classes[0].name == model.classes[e.label] for a, e in pairs]) > 0.8
    overlap = [boxes.iou(boxes.stack([*a.boxes.values()]), boxes.stack(e.boxes)) for a, e in pairs]
    assert np.mean(np.array(overlap) >= 0.5, axis=0).min() > 0.8


def test_a_small_bird_in_a_large_scene_is_zoomed_into(model, four_species):
    example = four_species.split("test")[0]
    photo = Image.open(example.photo.path)
    scene = photo.crop((0, 0, 24, 18)).resize((5 * photo.width, 4 * photo.width), Image.BICUBIC)
    empty = np.asarray(scene)
    scene.paste(photo, (1300, 300))
    alone, within, nothing = prcnn.predict(model, [example.photo.path, np.asarray(scene), empty])
    assert within.classes[0].name == alone.classes[0].name
    moved = boxes.stack([*alone.boxes.values()]) + np.tile([1300, 300], 2)
    assert boxes.iou(boxes.stack([*within.boxes.values()]), moved).min() > 0.5
    assert nothing.status == "no_animal"
    assert nothing.classes[0].probability < 0.5
    assert set(nothing.boxes.values()) == {None}


def test_evaluation_and_training_agree_with_prediction_on_real_photos(
    model, four_species, tmp_path
):
    photos = [example.photo.path for example in four_species.split("test")[::8]]
    assert {"ok", "no_animal"} <= assert_one_path(model, photos, tmp_path)


def test_the_default_path_runs_with_a_full_size_pth(birds, conv_weights, tmp_path):
    from safetensors.torch import load_file

    torch.manual_seed(0)
    network = torchvision.models.alexnet()
    assert not network.load_state_dict(load_file(conv_weights), strict=False).unexpected_keys
    torch.save(network.state_dict(), tmp_path / "alexnet.pth")
    small = {"proposals.limit": 29, "finetune.steps": 2, "finetune.batch_size": 4}
    config = prcnn.Config().set({"weights": tmp_path / "alexnet.pth"} | small)
    assert (config.features.pooling, config.features.layer) == ("warp", "fc6")
    model = prcnn.train(few(birds, [0, 18], 2, 1), tmp_path / "run", config)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["accuracy"]["oracle"]["count"] == 2
    tuned = {network.export()[1]["fc6.kernel"][:8].tobytes() for network in model.embedder.networks}
    assert len(tuned | {model.finder.scorer.network.export()[1]["fc6.kernel"][:8].tobytes()}) == 4
    assert model.classifier.weights.shape[:2] == (3, 4096)
