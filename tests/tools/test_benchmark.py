import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from tools.bench import table
from tools.bench.harness import Case, Options, Target, measure

SCRIPT = Path(__file__).parents[2] / "tools" / "benchmark.py"
FIELDS = {"name", "size", "seconds", "baseline", "baseline_seconds", "peak_bytes", "device"}


def benchmark(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)


def test_every_baseline_of_the_kernels_gives_our_answer(tmp_path):
    rows, plot = tmp_path / "rows.json", tmp_path / "plot.svg"
    done = benchmark("search", "score", "warp", "svm", "--quick", "--json", rows, "--plot", plot)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads(rows.read_text())
    assert {row["name"] for row in rows} == {"search", "search_pruned", "score", "warp", "svm"}
    for row in rows:
        assert row.keys() >= FIELDS
        assert row["baseline_seconds"] == min(row["baselines"].values())
    assert "<svg" in plot.read_text()


def test_a_wrong_baseline_and_a_missed_target_are_shown():
    baselines = {"right": lambda: np.ones(999), "wrong": lambda: np.zeros(999)}
    targets = [Target(peak_bytes=1), Target(speedup=0), Target(speedup=2, over="not here")]
    case = Case("ones", "999", lambda: np.ones(999), baselines, targets=targets)
    (row,) = measure([case], Options(jax.devices()[0], quick=True))
    assert row["disagree"] == ["wrong"]
    assert [target["met"] for target in row["targets"]] == [False, True]
    assert "ANSWER DIFFERS" in table.line(row)
    assert "MISSED" in table.line(row)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["serch"], "Did you mean search?"), (["--json", "no/such/rows.json"], "folder that exists")],
)
def test_mistakes_are_refused_at_once(arguments, message):
    done = benchmark(*arguments)
    assert done.returncode == 2
    assert message in done.stderr
