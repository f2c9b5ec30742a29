"""Check and time the accelerator code, from a checkout, in under 8 minutes.

It needs JAX, Flax, PyTorch and this project's lighter libraries, but no installation, TensorFlow,
selective search, network, weights or data. Each step is a process of its own with a time limit,
so one that fails, crashes or hangs does not stop the rest. The exit status is 1 if any did.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(__file__).resolve().parent
BENCHMARK_SECONDS = {"search": 40, "score": 20, "warp": 20, "finetune": 75, "predict": 105}


class Step(NamedTuple):
    name: str
    arguments: Sequence[str]
    """For Python."""
    seconds: float
    """Its limit, to which the time that earlier steps left over is added."""


def steps(platform: str, out: Path) -> list[Step]:
    def benchmark(stage: str) -> list[str]:
        options = ["--brief", "--platform", platform, "--json", str(out / f"{stage}.json")]
        return [str(TOOLS / "benchmark.py"), stage, *options]

    return [
        Step("operations against the CPU's", ["-m", "checks.operations", platform], 150),
        Step("fine-tuning on drawn birds", ["-m", "checks.learning", platform], 40),
        *(Step(f"benchmark: {s}", benchmark(s), limit) for s, limit in BENCHMARK_SECONDS.items()),
    ]


def run(planned: Sequence[Step], say: Callable[[str], None]) -> list[str]:
    """The names of the steps that failed."""
    deadline, failed = time.monotonic(), []
    for step in planned:
        say(f"\n## {step.name}\n")
        deadline, started = deadline + step.seconds, time.monotonic()
        status = _stream(step.arguments, deadline - started, say)
        late = time.monotonic() >= deadline
        outcome = "passed" if status == 0 else "OUT OF TIME" if late else f"FAILED ({status})"
        say(f"\n{step.name}: {outcome} in {time.monotonic() - started:.0f} s")
        failed += [step.name] * (status != 0)
    return failed


def _stream(arguments: Sequence[str], seconds: float, say: Callable[[str], None]) -> int:
    path = os.pathsep.join([str(TOOLS.parent), str(TOOLS), os.environ.get("PYTHONPATH", "")])
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONPATH": path, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    )

    def relay() -> None:
        for line in process.stdout or ():
            say(line.rstrip())

    # Not waited for to the end: a killed step's workers may hold the pipe open.
    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
    reader.join(1)
    return process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--platform",
        choices=("gpu", "tpu", "cpu"),
        default="gpu",
        help="cpu tries the accelerators' forms on the CPU; default: gpu",
    )
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"), metavar="DIR")
    arguments = parser.parse_args()
    if _stream(["-m", "checks", arguments.platform], 60, print):
        return 2
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        report = (arguments.out / "report.md").open("w", encoding="utf-8")
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}. Choose another --out.")

    def say(line: str) -> None:
        for file in (sys.stdout, report):
            print(line, file=file, flush=True)

    failed = run(steps(arguments.platform, arguments.out), say)
    say(f"\nFailed: {'; '.join(failed)}." if failed else "\nAll steps passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
