import json
from pathlib import Path

import numpy as np
import pytest

from prcnn_jax import InputError
from prcnn_jax.storage.bundle import Bundle
from prcnn_jax.storage.model_folder import find_run, load_folder, save_folder
from prcnn_jax.storage.run_folder import RunFolder


def save(folder, n):
    save_folder(folder, Bundle({"n": n}, {"x": np.full(100, n)}))


def load(folder):
    return load_folder(folder, lambda bundle: (bundle.facts["n"], bundle.arrays["x"][0]))


@pytest.mark.parametrize("renames_allowed", [0, 1])
def test_the_earlier_model_is_whole_until_its_successor_is(tmp_path, monkeypatch, renames_allowed):
    save(tmp_path, 1)
    replace, allowed = Path.replace, iter([True] * renames_allowed)

    def until_the_disk_fills(source, target):
        if not next(allowed, False):
            raise OSError(28, "No space left on device")
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "replace", until_the_disk_fills)
        save(tmp_path, 2)
    assert load(tmp_path) == (1, 1)
    save(tmp_path, 3)
    assert load(tmp_path) == (3, 3)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.safetensors", lambda data: data[:-1] + b"\x01"),
        ("*.safetensors", lambda data: data[:50]),
        ("*.json", lambda data: data[:30]),
        ("*.json", lambda data: b"[]"),
        ("*.json", lambda data: data.replace(b'"n"', b'"m"')),
    ],
)
def test_damage_is_named(tmp_path, pattern, damage):
    save(tmp_path, 1)
    file = next(tmp_path.glob(pattern))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match="this model is damaged"):
        load(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        load(tmp_path)


def test_a_second_claim_is_refused_until_the_first_ends(tmp_path):
    run = RunFolder(tmp_path)
    with run.claimed(), pytest.raises(InputError, match="in use"), RunFolder(tmp_path).claimed():
        pass
    with run.claimed():
        save(run.model, 1)
    assert find_run(tmp_path) == find_run(run.model) == run
    assert find_run(run.model.rename(tmp_path / "moved")) is None


def test_files_of_the_users_are_left_alone(tmp_path):
    (tmp_path / "a" / "model").mkdir(parents=True)
    with (
        pytest.raises(InputError, match="already holds model"),
        RunFolder(tmp_path / "a").claimed(),
    ):
        pass
    (tmp_path / "notes.partial").write_text("mine")
    leftover = tmp_path / f".{'0' * 32}.partial"
    leftover.touch()
    with RunFolder(tmp_path).claimed():
        assert not leftover.exists()
    assert (tmp_path / "notes.partial").read_text() == "mine"
