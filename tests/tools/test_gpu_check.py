import subprocess
import sys

import jax
import pytest

from tools import gpu_check
from tools.gpu_check import Step


def test_a_step_that_fails_or_hangs_stops_no_other():
    lines = []
    steps = [
        Step("hangs", ["-c", "import time; print('so far'); time.sleep(60)"], 2),
        Step("fails", ["-c", "raise SystemExit(3)"], 30),
        Step("passes", ["-c", "import prcnn_jax, checks; print('from the checkout')"], 30),
    ]
    assert gpu_check.run(steps, lines.append) == ["hangs", "fails"]
    report = "\n".join(lines)
    for expected in ("so far", "hangs: OUT OF TIME", "fails: FAILED (3)", "from the checkout"):
        assert expected in report


def test_the_limits_add_up_to_less_than_eight_minutes(tmp_path):
    assert sum(step.seconds for step in gpu_check.steps("gpu", tmp_path)) <= 450


def test_no_gpu_is_one_message(tmp_path):
    if jax.default_backend() == "gpu":
        pytest.skip("this machine has a GPU")
    command = [sys.executable, gpu_check.__file__]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("JAX sees no GPU")) == (2, 1)
    assert "Traceback" not in done.stdout + done.stderr
