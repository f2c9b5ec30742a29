import json
import shutil
import signal
import socket
from pathlib import Path

import pytest

import prcnn_jax as prcnn
from prcnn_jax.data.folders import find_photos
from prcnn_jax.storage.bundle import read_bundle

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--platform", "tpu"], 'pip install ".[tpu]"'),
        (["--devices", 3], "1 cpu device(s)"),
        (["--data", "nowhere"], "nowhere: no such file or folder"),
        (["--set", "serch.prior=mg"], "Did you mean search.prior?"),
        (["--weights", "gone.pth"], "gone.pth"),
        (["--coordinator", "127.0.0.1:1"], "together"),
    ],
)
def test_a_mistake_is_one_message_before_any_work(shell, drawn, tmp_path, options, message):
    program = [EXPERIMENTS / "train_cub.py"]
    printed = shell("--data", drawn, *options, program=program, status=2, cwd=tmp_path)
    assert printed.count("error:") == 1
    assert message in printed
    assert not list(tmp_path.glob("runs/cub/cache"))


def test_check_summarises_and_draws(shell, drawn, tmp_path):
    printed = shell("check", drawn, "--draw", tmp_path, "--sample", 3)
    assert "red-crowned" in printed
    assert len(list(tmp_path.glob("*.jpg"))) == 3
    (tmp_path / "run/experiments").mkdir(parents=True)
    (tmp_path / "run/.prcnn-run").touch()
    (tmp_path / "run/experiments/plot.png").touch()
    assert find_photos([tmp_path]) == [], "its own pictures are never taken for photos"


def with_proposals_of(paper, folder):
    """A new run that need not repeat selective search."""
    shutil.copytree(paper.run / "cache/proposals", folder / "cache/proposals")
    (folder / ".prcnn-run").touch()
    return folder


def test_a_run_that_is_stopped_in_every_way_resumes_to_the_same_model(
    paper, drawn, start, shell, tmp_path
):
    run = with_proposals_of(paper, tmp_path)
    command = ["train", drawn, "--out", run, *paper.options]

    small_disk = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (300_000, 300_000))"
    program = ("-c", f"{small_disk}; import prcnn_jax.__main__")
    assert "Make room" in shell(*command, status=2, program=program)
    for stage, how, status in [("SVMs 0", signal.SIGINT, 130), ("head crops", signal.SIGKILL, -9)]:
        process = start(*command)
        next(line for line in process.stdout if stage in line)
        with pytest.raises(prcnn.InputError, match="in use by another"):
            prcnn.train(paper.dataset, run, paper.config)
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[0]
        assert process.returncode == status
    assert "fine-tuning object: cached" in shell(*command, "--profile")
    assert (run / "model/model.json").read_text() == (paper.run / "model/model.json").read_text()
    assert list(run.glob("profile/**/*.xplane.pb"))


def test_two_hosts_of_two_devices_train_what_one_device_does(paper, drawn, start, tmp_path):
    run = with_proposals_of(paper, tmp_path)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = ["train", drawn, "--out", run, *paper.options, "--coordinator", address]
    hosts = [start(*command, "--processes", 2, "--process-id", i, cpus=2) for i in (0, 1)]
    try:
        printed = [host.communicate(timeout=600)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0], printed
    assert ["Accuracy" in text for text in printed] == [True, False]
    results = json.loads((run / "results.json").read_text())
    assert results["device"].startswith("4 x")
    assert results["pcp"] == paper.results["pcp"]
    ours, theirs = (read_bundle(r / "training.safetensors").arrays for r in (run, paper.run))
    # Sums over other devices round otherwise, and each later step magnifies that several times.
    for curve in ("curves/0/loss", "curves/1/loss", "curves/2/loss"):
        assert ours[curve][:8] == pytest.approx(theirs[curve][:8], rel=1e-3)
    assert results["accuracy"]["oracle"] == paper.results["accuracy"]["oracle"]


def test_the_experiments_share_a_runs_cache(paper, drawn, shell, tmp_path):
    run = shutil.copytree(paper.run, tmp_path / "run")
    options = ["--data", drawn, "--out", run, *paper.options]
    printed = shell(*options, program=[EXPERIMENTS / "paper_tables.py"])
    assert "window scores: cached" in printed
    assert "published" not in printed
    tables = json.loads((run / "experiments/paper_tables.json").read_text())
    assert tables["fine-tuned"]["np"]["accuracy"] == paper.results["accuracy"]
    assert tables["frozen"]["np"]["pcp"] == paper.results["pcp"]

    shell(*options, "--alpha=0", "--alpha=0.1", "--k=20", program=[EXPERIMENTS / "sweep_priors.py"])
    sweep = json.loads((run / "experiments/sweep_priors.json").read_text())
    assert sweep["alpha under mg"]["0.0"] == sweep["alpha under np"]["0.0"]
    assert sweep["K under np"]["20"]["head"]["count"] == len(paper.dataset.split("train"))

    shell(*options, "--draws", 2, program=[EXPERIMENTS / "compare_recipes.py"])
    few = json.loads((run / "experiments/compare_recipes.json").read_text())["paper, parts"]
    assert sum(few["few_photos"]["10"]) > sum(few["few_photos"]["1"])
    assert (run / "model/model.json").read_text() == (paper.run / "model/model.json").read_text()
