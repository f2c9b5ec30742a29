"""Models of every released format must keep opening, and keep their answers.

The folders under `stored/` are never regenerated: a new format adds new ones. Each was written by
its own release, which also gave the answer. The networks are tiny, and the `trained` ones learned
from drawn birds. Between them they hold every kind of piece that a model can have.
"""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import prcnn_jax as prcnn
from prcnn_jax.model.scorers import detectors
from prcnn_jax.model.serialize import save_model
from prcnn_jax.storage.model_folder import FORMAT_VERSION

STORED = Path(__file__).parent / "stored"


def grid_of_windows(pixels, segment_size):
    """In place of selective search, whose windows may change with OpenCV."""
    spans = list(itertools.combinations((0, 16, 32, 48), 2))
    return np.float32([(x0, y0, x1, y1) for x0, x1 in spans for y0, y1 in spans])


def answer_of(folder, monkeypatch):
    monkeypatch.setattr(detectors, "selective_search", grid_of_windows)
    return prcnn.predict(prcnn.load_model(folder), STORED / "bird.png")[0].to_json()


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_a_stored_model_gives_its_stored_answer(folder, monkeypatch):
    answer = answer_of(folder, monkeypatch)
    expected = json.loads((STORED / "answers.json").read_text(encoding="utf-8"))[folder.name]
    assert answer["status"] == expected["status"]
    assert answer["boxes"] == {k: pytest.approx(v, abs=0.05) for k, v in expected["boxes"].items()}
    assert answer["classes"] == [pytest.approx(score, abs=1e-3) for score in expected["classes"]]


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-1-*")), ids=lambda path: path.name)
def test_migration_keeps_the_whole_model(folder, tmp_path, monkeypatch):
    model = prcnn.load_model(folder)
    save_model(model, tmp_path)
    assert answer_of(tmp_path, monkeypatch) == answer_of(folder, monkeypatch)
    old, again = json.loads((folder / "model.json").read_bytes()), prcnn.load_model(tmp_path)
    assert again.config == prcnn.Config().set(old["settings"])
    assert (list(again.classes), list(again.comparisons)) == (old["classes"], old["comparisons"])
    before, after = (
        {array.tobytes() for array in load_file(next(path.glob("*.safetensors"))).values()}
        for path in (folder, tmp_path)
    )
    assert before == after


def edited(name, tmp_path, edit):
    folder = shutil.copytree(STORED / name, tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_bytes())
    edit(manifest)
    (folder / "model.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.parametrize("name", ["format-1-trained-parts", "format-2-trained-parts"])
def test_a_renamed_setting_changes_nothing(name, tmp_path, monkeypatch):
    def rename(manifest):
        settings = manifest["settings"]
        settings["finetune.save_every"] = settings.pop("finetune.checkpoint_seconds")

    folder = edited(name, tmp_path, rename)
    assert answer_of(folder, monkeypatch) == answer_of(STORED / name, monkeypatch)
    assert prcnn.load_model(folder).config.learned.steps == 400


def test_a_model_answers_without_its_settings(tmp_path, monkeypatch):
    name = "format-2-trained-paper"
    folder = edited(name, tmp_path, lambda manifest: manifest.pop("settings"))
    assert answer_of(folder, monkeypatch) == answer_of(STORED / name, monkeypatch)


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        ("format-1-fast", lambda m: m["settings"].pop("features.crop_size"), "lacks.*crop_size"),
        (
            "format-2-trained-parts",
            lambda m: m["pieces"]["embedder"]["crops"][1].update(size=99),
            "not what",
        ),
    ],
)
def test_a_change_to_what_inference_reads_is_damage(name, edit, cause, tmp_path):
    with pytest.raises(prcnn.InputError, match=f"damaged.*{cause}"):
        prcnn.load_model(edited(name, tmp_path, edit))


def test_the_current_format_has_stored_models():
    assert list(STORED.glob(f"format-{FORMAT_VERSION}-*"))
