"""Prediction, evaluation and the classifier's training agree, photo by photo."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import prcnn_jax as prcnn
from prcnn_jax import metrics
from prcnn_jax.core import boxes
from prcnn_jax.core.images import inspect_photo
from prcnn_jax.core.records import Example
from prcnn_jax.inference.predictions import predictions
from prcnn_jax.model import serialize
from prcnn_jax.model.scorers import SCORERS
from prcnn_jax.model.scorers.protocol import Fit, Scorer
from prcnn_jax.model.types import Candidates
from prcnn_jax.pipeline import train_finder
from prcnn_jax.pipeline.conditions import answer
from prcnn_jax.pipeline.reuse_finder import locate_examples
from prcnn_jax.pipeline.train_classifier import embed_examples


def odd_photos(plain, folder):
    """Blank, thin and very large photos, and a small animal in a large scene."""
    photo = Image.open(plain).convert("RGB")
    scene = photo.crop((0, 0, 6, 4)).resize((5 * photo.width + 1, 4 * photo.width), Image.BICUBIC)
    scene.paste(photo, (3 * photo.width, photo.height))
    made = {
        "blank": Image.new("RGB", (120, 90), "grey"),
        "thin": photo.resize((400, 30)),
        "dot": photo.resize((1, 1)),
        "large": photo.resize((4001, 2999)),
        "scene": scene,
    }
    folder.mkdir(exist_ok=True)
    for name, image in made.items():
        image.save(folder / f"{name}.jpg", quality=95)
    return [folder / f"{name}.jpg" for name in made]


def assert_one_path(model, plain, folder):
    """Gives the statuses that occurred."""
    photos = [*plain, *odd_photos(plain[0], folder)]
    examples = [Example(inspect_photo(path), 0, (None,), "test") for path in photos]
    dataset = prcnn.Dataset(tuple(examples), model.classes, (), folder)
    predicted = list(predictions(model, photos, len(model.classes)))
    config = model.config.set({"classifier.views": 1})
    with prcnn.Study.open(folder / "run") as study:
        runner = study.context.runner(model.precision)
        _, evaluated = answer(runner, model, dataset, examples, boxes_given=False)
    with prcnn.Study.open(folder / "another run") as study:
        found = locate_examples(study.context.runner(model.precision), model.finder, examples)
        learned_from = embed_examples(study.context, model.embedder, examples, found, config)
    # Batches of other sizes round otherwise.
    tolerance = 1e-3 if runner.devices.dtype(model.precision) == np.float32 else 0.05
    for i, (prediction, (batch, row)) in enumerate(predicted):
        by_name = {score.name: score.probability for score in prediction.classes}
        reported = boxes.stack(list(prediction.boxes.values()))
        assert evaluated.status[i] == prediction.status, photos[i]
        np.testing.assert_allclose(
            evaluated.probabilities["box_unknown"][i],
            [by_name[name] for name in model.classes],
            atol=tolerance,
        )
        for theirs in (evaluated.found["box_unknown"][i], found.reported[i]):
            np.testing.assert_allclose(theirs, reported, atol=0.01, rtol=tolerance)
        features = batch.embeddings.features[row, 0]
        np.testing.assert_allclose(
            learned_from.features["parts"][0, i], features, atol=tolerance * np.abs(features).max()
        )
    return set(evaluated.status)


def test_with_detectors(paper, tmp_path):
    assert len(assert_one_path(paper.model, paper.photos[::3], tmp_path)) > 1


def test_with_the_whole_photo(paper, tmp_path):
    assert "no_animal" not in assert_one_path(
        paper.model.whole_photo(), paper.photos[::3], tmp_path
    )


def test_the_results_are_those_of_the_predictions(paper):
    examples, answers = paper.dataset.split("test"), prcnn.predict(paper.model, paper.photos)
    pairs = list(zip(answers, examples, strict=True))
    right = [a.classes[0].name == paper.dataset.classes[e.label] for a, e in pairs]
    assert np.mean(right) == paper.results["accuracy"]["box_unknown"]["value"]
    overlap = [boxes.iou(boxes.stack([*a.boxes.values()]), boxes.stack(e.boxes)) for a, e in pairs]
    pcp = [rate["value"] for rate in paper.results["pcp"]["box_unknown"].values()]
    assert np.mean(np.array(overlap) >= 0.5, axis=0).tolist() == pcp
    by_name = [{score.name: score.probability for score in a.classes} for a in answers]
    probabilities = np.array([[own[name] for name in paper.model.classes] for own in by_name])
    error = metrics.calibration_error(probabilities, np.array([e.label for e in examples]))
    assert error == pytest.approx(paper.results["calibration_error"], abs=1e-4)


def test_the_models_three_steps_compile_into_one_program(paper):
    ((prediction, (batch, _)),) = predictions(paper.model, paper.photos[:1], 3)
    (region,), scorer = batch.detections.regions, paper.model.finder.scorer
    canvas = region.canvas(region.read(), lambda pixels: scorer.propose(pixels, lambda f: f))

    @jax.jit
    def steps(model, canvases):
        instances = model.locate(canvases)
        return instances, model.classify(model.embed(canvases, instances), instances)

    instances, answers = steps(paper.model, jax.tree.map(lambda x: x[None], canvas))
    assert instances.boxes.shape == (1, 1, 3, 4)
    np.testing.assert_allclose(instances.boxes, batch.detections.instances.boxes, atol=1e-3)
    assert answers.probabilities.max() == pytest.approx(prediction.classes[0].probability, abs=1e-3)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TopHalf(Scorer):
    """Calls the photo the object, and its upper half a part."""

    kind = "top_half"
    cost = 0

    @staticmethod
    def suits(dataset, config):
        return not dataset.has_boxes

    @classmethod
    def fit(cls, data, config):
        sizes = np.float32([data.pixels(i).shape[1::-1] for i in range(len(data.boxes))])
        frames = np.hstack([0 * sizes, sizes])
        return Fit(cls(), ("top",), np.stack([frames, frames * np.float32([1, 1, 1, 0.5])], 1), {})

    def score(self, canvas):
        both = jnp.stack([canvas.frame, canvas.frame * jnp.array([1, 1, 1, 0.5])])
        return Candidates(both, jnp.log(jnp.eye(2)), jnp.full(1, -1e3), jnp.ones(()), jnp.zeros(0))

    def refine(self, candidates, chosen):
        return candidates.boxes[chosen]


def test_a_new_scorer_needs_only_its_place_in_the_list(paper, tmp_path, monkeypatch):
    bare = tuple(dataclasses.replace(e, boxes=(None,)) for e in paper.dataset.examples)
    dataset = dataclasses.replace(paper.dataset, examples=bare, parts=())
    with monkeypatch.context() as patch:
        patch.setattr(train_finder, "SCORERS", (TopHalf, *SCORERS))
        patch.setitem(serialize.KINDS, TopHalf.kind, TopHalf)  # Which is made from that list.
        prcnn.train(dataset, tmp_path, paper.config.set(["finetune.steps=0", "search.prior=mg"]))
        (prediction,) = prcnn.predict(prcnn.load_model(tmp_path), paper.photos[0])
    width, height = Image.open(paper.photos[0]).size
    assert prediction.boxes == {"object": (0, 0, width, height), "top": (0, 0, width, height / 2)}
    assert json.loads((tmp_path / "results.json").read_text())["data"]["parts"] == ["top"]
    with pytest.raises(prcnn.InputError, match=r"top_half is unknown.*Upgrade"):
        prcnn.load_model(tmp_path)
