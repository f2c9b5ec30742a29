import json

import prcnn_jax as prcnn
from tests.pipeline.test_one_path import assert_one_path


def test_learned_proposals_work_with_any_backbone_and_prior(drawn, tmp_path):
    settings = {
        "backbone": "alexnet-narrow",
        "working_size": 96,
        "features.layer": "pool5",
        "features.crop_size": 67,
        "features.context": 6,
        "learned.input_size": 160,
        "learned.views": 300,
        "learned.steps": 300,
        "search.prior": "np",
    }
    dataset = prcnn.load_dataset(drawn)
    prcnn.train(dataset, tmp_path, prcnn.Config.recipe("fast").set(settings))
    results = json.loads((tmp_path / "results.json").read_text())
    assert min(rate["value"] for rate in results["pcp"]["box_unknown"].values()) > 0.7
    assert results["accuracy"]["box_unknown"]["value"] > 0.7
    assert results["recall"]["head"]["0.5"]["value"] > 0.85
    photos = [example.photo.path for example in dataset.split("test")]
    statuses = [answer.status for answer in prcnn.predict(prcnn.load_model(tmp_path), photos)]
    assert statuses.count("ok") == results["status"]["ok"]
    assert "no_animal" in assert_one_path(
        prcnn.load_model(tmp_path), photos[::5], tmp_path / "same"
    )
