import csv
import json
import math
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import ExifTags, Image

import prcnn_jax as prcnn
from prcnn_jax.core import boxes
from prcnn_jax.inference.explain import explain
from prcnn_jax.inference.predictions import predictions
from prcnn_jax.inference.regions import Region
from prcnn_jax.pipeline.record import RunRecord
from prcnn_jax.storage.run_folder import RunFolder


def test_arrays_and_turned_files_get_the_upright_photos_answer(paper, tmp_path):
    photo, exif = Image.open(paper.photos[0]), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    sources = [paper.photos[0], np.asarray(photo), tmp_path / "turned.png"]
    plain, *others = prcnn.predict(paper.model, sources)
    assert plain.boxes["object"] is not None
    assert all((other.boxes, other.classes) == (plain.boxes, plain.classes) for other in others)


def test_bad_photos_get_an_error_and_the_rest_go_on(paper, tmp_path):
    (tmp_path / "cut.png").write_bytes(paper.photos[0].read_bytes()[:400])
    sources = [tmp_path / "cut.png", paper.photos[0], tmp_path / "gone.jpg", np.zeros((4, 4, 3))]
    answers = prcnn.predict(paper.model, sources)
    assert [answer.status == "error" for answer in answers] == [True, False, True, True]
    assert "cut.png" in answers[0].error


def test_a_file_that_goes_before_its_zoom_is_an_error_and_the_rest_go_on(
    paper, tmp_path, monkeypatch
):
    Image.new("RGB", (900, 900), "grey").save(gone := tmp_path / "gone.png")
    monkeypatch.setattr(Region, "tiles", lambda self, *_: gone.unlink(missing_ok=True) or [self])
    answers = prcnn.predict(paper.model, [gone, paper.photos[0]])
    assert [answer.status == "error" for answer in answers] == [True, False]
    assert "gone.png: no such file" in answers[0].error


def test_new_sizes_compile_nothing_and_give_defined_answers(paper):
    def flat(*shape):
        return np.full((*shape, 3), 120, np.uint8)

    prcnn.predict(paper.model, [flat(96, 96), flat(900, 900)])
    compiles = []

    def listen(event, seconds, **_):
        compiles.append(event) if "compile" in event else None

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        answers = prcnn.predict(
            paper.model, [flat(1, 1), flat(30, 400), flat(77, 51), flat(3000, 1)]
        )
        assert not compiles
        jax.jit(lambda x: x + 1)(1)
        assert compiles, "the listener hears a compilation"
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert all(answer.status in ("no_animal", "unsure") for answer in answers)
    json.dumps([answer.to_json() for answer in answers], allow_nan=False)


def test_boxes_of_a_large_photo_are_in_its_own_pixels(paper):
    photos = [Image.open(path) for path in paper.photos[:9]]
    large = [np.asarray(p.resize((p.width * 10, p.height * 10), Image.LANCZOS)) for p in photos]
    found = boxes.stack([answer.boxes["object"] for answer in prcnn.predict(paper.model, large)])
    true = boxes.stack([example.boxes[0] for example in paper.dataset.split("test")[:9]])
    assert np.median(boxes.iou(found, 10 * true)) > 0.6


def test_the_parts_shares_add_up_to_the_odds(paper):
    record = RunRecord.of(RunFolder(paper.run), paper.model)
    for answer, evidence in predictions(paper.model, paper.photos[:3], 2):
        why = explain(paper.model, record.nearest, answer, evidence)
        first, second = answer.classes
        assert (why.first, why.second) == (first.name, second.name)
        total = why.bias + sum(part.margin for part in why.parts)
        assert total == pytest.approx(math.log(first.probability / second.probability), abs=1e-3)
        assert len(why.parts[0].nearest_first) == len(why.parts[0].nearest_second) == 3
    assert RunRecord.of(RunFolder(paper.run), paper.model.whole_photo()) is None


def test_a_moved_model_predicts_from_the_shell(paper, shell, tmp_path):
    model = shutil.copytree(paper.run / "model", tmp_path / "moved")
    assert sorted(file.suffix for file in model.iterdir()) == [".json", ".safetensors"]
    assert b"\xff\xd8\xff\xe0\x00\x10JFIF" not in next(model.glob("*.safetensors")).read_bytes()
    for folder, photo in zip(("a/é", "b"), paper.photos[::9], strict=False):
        (tmp_path / "in" / folder).mkdir(parents=True)
        shutil.copy(photo, tmp_path / "in" / folder / "same.png")
    (tmp_path / "in/c.jpg").touch()
    outputs = ["--out", "out.json", "--draw", "drawn", "--explain", "why.html", "--top", 2]
    program = ("-X", "importtime", "-m", "prcnn_jax")
    printed = shell("predict", model, "in", *outputs, status=1, cwd=tmp_path, program=program)
    assert not [name for name in ("tensorflow", "orbax", "matplotlib") if f" {name}\n" in printed]
    entries = {
        Path(e["image"]).parent.name: e for e in json.loads((tmp_path / "out.json").read_text())
    }
    expected = prcnn.predict(paper.model, paper.photos[0], top=2)[0].to_json()
    assert entries["é"] | {"image": ""} == expected | {"image": ""}
    assert entries["in"]["status"] == "error"
    assert len(list((tmp_path / "drawn").iterdir())) == 2
    assert expected["classes"][0]["name"] in (tmp_path / "why.html").read_text()


def test_four_devices_predict_what_one_does(paper, shell, tmp_path):
    photos = paper.photos[:7]
    assert "4 x" in shell("predict", paper.run, *photos, "--out", tmp_path / "four.csv", cpus=4)
    with (tmp_path / "four.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row, one in zip(rows, prcnn.predict(paper.model, photos), strict=True):
        assert row["status"] == one.status
        if one.status == "no_animal":
            continue
        assert row["class_1"] == one.classes[0].name
        assert float(row["probability_1"]) == pytest.approx(one.classes[0].probability, abs=1e-3)
        assert float(row["object_x1"]) == pytest.approx(one.boxes["object"][2], abs=0.1)
