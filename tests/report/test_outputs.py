import csv
import json
import os
import signal
import subprocess
import sys

import pytest

from prcnn_jax.core.errors import InputError
from prcnn_jax.report.outputs import open_predictions

SLOTS = ("object", "head")
both_formats = pytest.mark.parametrize("name", ["out.json", "out.CSV"])


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return json.load(file) if path.suffix == ".json" else list(csv.DictReader(file))


def write(path, predictions, top=2, slots=SLOTS):
    with open_predictions(path, slots, top) as out:
        for prediction in predictions:
            out.add(prediction)
    return read(path)


def test_json_has_the_documented_form(tmp_path, make_prediction):
    undecodable = os.fsdecode(b"caf\xe9.jpg")
    predictions = [make_prediction(), make_prediction(undecodable, status="error")]
    first, second = write(tmp_path / "new" / "out.json", predictions, top=1)
    assert first == {
        "image": "a.jpg",
        "classes": [{"name": "<b>", "probability": 0.6}],
        "boxes": {"object": [1, 2, 30.5, 40], "head": None},
        "status": "ok",
        "error": None,
    }
    assert (second["image"], second["status"], second["classes"]) == (undecodable, "error", [])


def test_csv_keeps_names_as_text(tmp_path, make_prediction):
    path = tmp_path / "out.csv"
    named, empty, failed = write(
        path,
        [
            make_prediction("-a.jpg", ["=1+1", 'é, "白"\n', "@x"]),
            make_prediction(status="no_animal"),
            make_prediction("+b.jpg", status="error"),
        ],
        top=4,
    )
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert [named[f"class_{rank}"] for rank in range(1, 5)] == ["'=1+1", 'é, "白"\n', "'@x", ""]
    assert (named["image"], named["probability_2"]) == ("'-a.jpg", "0.3000")
    assert (named["object_x1"], named["head_x1"], named["error"]) == ("30.5", "", "")
    assert (empty["status"], empty["class_1"], empty["probability_1"]) == ("no_animal", "", "")
    assert failed["error"] == "'+b.jpg: empty file."


@both_formats
def test_an_earlier_file_stays_until_the_first_row(tmp_path, name, make_prediction):
    path = tmp_path / name
    path.touch()
    earlier = write(path, [make_prediction('"old".jpg')] * 3, top=3, slots=("object", '=a,"b"'))
    with open_predictions(path, SLOTS, 1) as out:
        assert read(path) == earlier
        for count in range(1, 4):
            out.add(make_prediction(f"{count}.jpg"))
            assert [row["image"] for row in read(path)] == [f"{i + 1}.jpg" for i in range(count)]
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("boxes.csv", b"image,class,object_x0,object_y0,object_x1,object_y1\na.jpg,x,1,2,3,4\n"),
        ("corrected.csv", b"image,status,class_1,probability_1,error,my notes\r\n"),
        ("coco.json", b'{"images": [], "annotations": []}'),
        ("labels.json", b'[\n{"image": "a.jpg", "label": "crow"}\n]'),
        ("photo.json", b"\xff\xd8\xff\xe0"),
        ("notes.txt", b""),
    ],
)
def test_other_files_are_refused_and_kept(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name), open_predictions(path, SLOTS, 1):
        pytest.fail("The work began.")
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["folder.csv", "file/out.csv"])
def test_impossible_places_are_refused_before_the_work(tmp_path, name):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError), open_predictions(tmp_path / name, SLOTS, 1):
        pytest.fail("The work began.")


WRITER = """
import os, resource, signal, sys
from pathlib import Path
from prcnn_jax.core.records import Prediction
from prcnn_jax.report.outputs import open_predictions

if sys.argv[2] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
with open_predictions(Path(sys.argv[1]), ["object"], 1) as out:
    for index in range(200):
        out.add(Prediction(f"{index}.jpg", (), {}, "error", "empty"))
        print(index + 1, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""


@both_formats
@pytest.mark.parametrize("ending", ["killed", "full"])
def test_finished_rows_survive_a_kill_and_a_full_disk(tmp_path, name, ending):
    path = tmp_path / name
    command = [sys.executable, "-B", "-c", WRITER, path, ending]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == -signal.SIGKILL if ending == "killed" else name in run.stderr
    finished = int(run.stdout.split()[-1])
    assert [(row["image"], row["error"]) for row in read(path)] == [
        (f"{index}.jpg", "empty") for index in range(finished)
    ]
