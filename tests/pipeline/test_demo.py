import json

from PIL import Image

import prcnn_jax as prcnn


def test_the_demo_learns_and_shows_its_boxes(shell, tmp_path):
    assert "fine-tuning head" in shell("demo", "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["accuracy"]["box_unknown"]["value"] > 0.8
    assert results["pcp"]["box_unknown"]["head"]["value"] > 0.7
    answers = prcnn.predict(prcnn.load_model(tmp_path), sorted(tmp_path.rglob("test_*_000.png")))
    assert sum(answer.boxes["head"] is not None for answer in answers) >= 3
    assert Image.open(tmp_path / "boxes-found.png").width > 1000
