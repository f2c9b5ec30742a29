import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import prcnn_jax as prcnn
from prcnn_jax.core.progress import Progress
from prcnn_jax.data.loader import thread_batches


def computed(progress):
    return {stage.name for stage in progress.times if not stage.cached} - {"report"}


@pytest.fixture
def copy(paper, tmp_path):
    return shutil.copytree(paper.run, tmp_path / "run")


def test_the_papers_pipeline_learns(paper):
    accuracy, pcp = paper.results["accuracy"], paper.results["pcp"]["box_unknown"]
    assert accuracy["oracle"]["value"] > 0.9
    assert accuracy["box_unknown"]["value"] > 0.7
    assert accuracy["box_unknown"]["value"] > accuracy["whole_photo"]["value"]
    assert min(rate["value"] for rate in pcp.values()) > 0.6
    assert paper.results["pcp"]["box_given"]["object"]["value"] == 1
    assert (paper.run / "report.html").stat().st_size > 50_000


def test_a_rerun_computes_nothing_and_a_new_prior_only_what_follows_it(paper, copy):
    again, changed = Progress(quiet=True), Progress(quiet=True)
    prcnn.train(paper.dataset, copy, paper.config, progress=again)
    assert computed(again) == set()
    assert (copy / "model/model.json").read_text() == (paper.run / "model/model.json").read_text()
    prcnn.train(paper.dataset, copy, paper.config.set(["search.prior=null"]), progress=changed)
    searches = {"search, box unknown", "search, box given"}
    assert (
        searches
        <= computed(changed)
        <= searches | {"test crops, box unknown", "test crops, box given"}
    )


def test_only_photos_that_are_new_to_a_run_are_computed(paper, tmp_path):
    test, progress = paper.dataset.split("test"), Progress(quiet=True)
    prcnn.evaluate(paper.model, dataclasses.replace(paper.dataset, examples=test[::2]), tmp_path)
    results = prcnn.evaluate(paper.model, paper.dataset, tmp_path, progress=progress)
    assert {stage.count for stage in progress.times if stage.unit == "photos"} == {len(test[1::2])}
    assert (results["accuracy"], results["pcp"]) == (
        paper.results["accuracy"],
        paper.results["pcp"],
    )


def test_another_releases_unfinished_run_says_that_it_starts_again(tmp_path, capsys):
    (tmp_path / "cache/scratch-0123/checkpoints/step-40").mkdir(parents=True)
    (tmp_path / ".prcnn-run").touch()
    for folder in (tmp_path, tmp_path, tmp_path / "new"):
        with prcnn.Study.open(folder):
            pass
    assert capsys.readouterr().err.count("unfinished fine-tuning, start again") == 1


def test_a_photo_changed_in_place_is_never_answered_from_the_cache(paper, drawn, copy, tmp_path):
    table = shutil.copytree(drawn.parent, tmp_path / "data") / drawn.name
    moved, changed = Progress(quiet=True), Progress(quiet=True)
    prcnn.evaluate(paper.model, prcnn.load_dataset(table), copy, progress=moved)
    assert computed(moved) == set()
    for photo in (tmp_path / "data").rglob("test_00_*"):
        Image.open(photo).convert("L").save(photo)
    dataset = prcnn.load_dataset(table)
    results = prcnn.evaluate(paper.model, dataset, copy, progress=changed, feed=thread_batches)
    assert "window scores" in computed(changed)
    assert results["accuracy"]["oracle"]["value"] < paper.results["accuracy"]["oracle"]["value"]


def test_evaluation_matches_classes_by_name_and_animals_by_overlap(paper):
    def decoy(example):
        return dataclasses.replace(example, label=0, boxes=((90, 0, 990, 900), None, None))

    shifted = [dataclasses.replace(e, label=e.label + 1) for e in paper.dataset.examples]
    dataset = dataclasses.replace(
        paper.dataset,
        classes=("a stranger", *paper.dataset.classes),
        examples=(*map(decoy, shifted), *shifted),
    )
    results = prcnn.evaluate(paper.model, dataset)
    assert results["accuracy"] == paper.results["accuracy"]


def test_training_photos_never_count_as_a_test(paper):
    mixed = dataclasses.replace(paper.dataset, split_given=False)
    assert prcnn.evaluate(paper.model, mixed)["accuracy"] == paper.results["accuracy"]
    seen = dataclasses.replace(mixed, examples=paper.dataset.split("train"))
    with pytest.raises(prcnn.InputError, match="learned from every one"):
        prcnn.evaluate(paper.model, seen)


@pytest.fixture
def class_folders(paper, tmp_path):
    for example in paper.dataset.split("test"):
        folder = tmp_path / "folders" / paper.dataset.classes[example.label]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(example.photo.path, folder)
    return prcnn.load_dataset(tmp_path / "folders")


def test_class_folders_borrow_a_finder_and_the_model_learns_from_all(
    paper, class_folders, tmp_path
):
    config = paper.config.set(["finetune.steps=0", "search.prior=box"])
    model = prcnn.train(class_folders, tmp_path / "run", config, parts_from=paper.run)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert (model.parts, model.config.search.prior) == (("head", "body"), "np")
    assert len(model.record.photos) == results["cross_validated"]["accuracy"]["count"] == 27
    assert results["cross_validated"]["accuracy"]["value"] > 0.55
    stored = prcnn.load_model(tmp_path / "run")
    assert stored.finder.scorer.network is stored.embedder.networks[0]
    prcnn.evaluate(stored, class_folders, tmp_path / "again", trained_in=tmp_path / "run")
    held_out = json.loads((tmp_path / "again/results.json").read_text())
    assert (held_out["accuracy"], held_out["finder"]) == (results["accuracy"], "reused")


def test_without_boxes_or_a_finder_the_whole_photo_is_classified(paper, class_folders, tmp_path):
    model = prcnn.train(class_folders, tmp_path / "run", paper.config.set(["finetune.steps=0"]))
    assert json.loads((tmp_path / "run/results.json").read_text())["finder"] == "none"
    (answer,) = prcnn.predict(model, paper.photos[0])
    assert (answer.boxes, answer.classes[0].name) == ({"object": None}, paper.dataset.classes[0])
    with pytest.raises(prcnn.InputError, match="no part finder"):
        prcnn.train(class_folders, tmp_path / "next", paper.config, parts_from=tmp_path / "run")


@pytest.mark.parametrize(("parts", "prior"), [((), "mg"), (("head", "rare", "body"), "np")])
def test_any_number_of_parts_and_very_few_photos(paper, parts, prior, tmp_path):
    def reshaped(number, example):
        named = dict(zip(paper.dataset.slots, example.boxes, strict=True))
        named["rare"] = named["head"] if number == 0 else None
        return dataclasses.replace(example, boxes=tuple(named[s] for s in ("object", *parts)))

    examples = paper.dataset.split("train")[14:18]
    dataset = dataclasses.replace(
        paper.dataset, parts=parts, examples=tuple(map(reshaped, range(4), examples))
    )
    config = paper.config.set(
        ["finetune.steps=0", f"search.prior={prior}", "detectors.mining_rounds=0"]
    )
    prcnn.train(dataset, tmp_path, config)
    (answer,) = prcnn.predict(prcnn.load_model(tmp_path), examples[-1].photo.path)
    assert list(answer.boxes) == ["object", *parts]
    assert np.isfinite([score.probability for score in answer.classes]).all()


def test_one_class_is_refused(paper, tmp_path):
    dataset = dataclasses.replace(paper.dataset, examples=paper.dataset.split("train")[:3])
    with pytest.raises(prcnn.InputError, match="at least two"):
        prcnn.train(dataset, tmp_path, paper.config)


def test_a_reused_finder_is_not_scored_on_its_own_training_photos(paper, tmp_path):
    def swapped(example):
        return dataclasses.replace(example, split="test" if example.split == "train" else "train")

    dataset = dataclasses.replace(
        paper.dataset, examples=tuple(map(swapped, paper.dataset.examples))
    )
    with prcnn.Study.open(tmp_path) as study:
        _, results = study.run(dataset, paper.config.set(["finetune.steps=0"]), paper.run, False)
    assert results["accuracy"]["box_unknown"]["count"] == len(paper.model.record.photos)
    assert results["pcp"] == {}


def test_a_shortened_list_of_classes_is_damage(copy):
    manifest = json.loads((copy / "model/model.json").read_text())
    (copy / "model/model.json").write_text(json.dumps(manifest | {"classes": ["a", "b"]}))
    with pytest.raises(prcnn.InputError, match="2 names for 3 classes"):
        prcnn.load_model(copy)
