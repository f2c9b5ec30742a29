import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from filelock import FileLock

import prcnn_jax as prcnn
from prcnn_jax.data.synthetic import draw_birds

SMALL = {
    "backbone": "alexnet-narrow",
    "working_size": 96,
    "precision": "float32",
    "features.crop_size": 67,
    "features.context": 6,
    "search.epsilon": 3,
}
# Every stage of the paper: selective search, mining, fine-tuning, neighbours and the SVM.
PAPER = SMALL | {
    "features.pooling": "shared",
    "features.scales": "1.5,3",
    "proposals.limit": 128,
    "detectors.c": 0.1,
    "finetune.steps": 80,
    "finetune.batch_size": 16,
    "finetune.learning_rate": 0.003,
}


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Make a folder once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def make(name, fill):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return make


@pytest.fixture(scope="session")
def drawn(once):
    return once("drawn", lambda folder: draw_birds(folder, 3, 17, 9, 96)) / "birds.csv"


@pytest.fixture(scope="session")
def paper(once, drawn):
    dataset, config = prcnn.load_dataset(drawn), prcnn.Config().set(PAPER)
    run = once("paper", lambda folder: prcnn.train(dataset, folder, config))
    return SimpleNamespace(
        run=run,
        dataset=dataset,
        config=config,
        model=prcnn.load_model(run),
        results=json.loads((run / "results.json").read_text()),
        photos=[example.photo.path for example in dataset.split("test")],
        options=["--recipe=paper", *(f"--set={key}={value}" for key, value in PAPER.items())],
    )


@pytest.fixture(scope="session")
def start():
    """Start `prcnn` as a user would, with `cpus` simulated devices."""

    def start(*arguments, cpus=1, program=("-m", "prcnn_jax"), **options):
        flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={cpus}", "COLUMNS": "200"}
        return subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            env=os.environ | flags,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    return start


@pytest.fixture(scope="session")
def shell(start):
    """Run `prcnn` to its end, check its exit status, and give all that it printed."""

    def shell(*arguments, status=0, **options):
        process = start(*arguments, **options)
        output = process.communicate(timeout=600)[0]
        assert process.returncode == status, output
        assert "Traceback" not in output, output
        return output

    return shell
