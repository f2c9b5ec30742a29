"""The paper's method, small enough to run offline in a minute or two, on drawn birds."""

from pathlib import Path
from typing import Any

from PIL import Image

from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.files import atomic
from prcnn_jax.core.images import read_view
from prcnn_jax.data.dataset import load_dataset
from prcnn_jax.data.synthetic import draw_birds
from prcnn_jax.inference.predictions import predict
from prcnn_jax.pipeline.context import open_run
from prcnn_jax.pipeline.train import train_run
from prcnn_jax.report.drawing import contact_sheet, overlay
from prcnn_jax.report.wording import caption
from prcnn_jax.storage.run_folder import RunFolder

DEMO_SETTINGS = {
    "backbone": "alexnet-narrow",
    "working_size": 128,
    "features.crop_size": 67,
    "features.context": 6,
    "proposals.limit": 128,
    "proposals.segment_size": 30,
    "detectors.c": 0.1,
    "search.epsilon": 3,
    "finetune.steps": 150,
    "finetune.batch_size": 32,
    "finetune.learning_rate": 0.003,
}
_SHOWN, _COLUMNS, _SHOWN_SIDE = 8, 4, 320


def run_demo(out: Path, devices: Devices) -> tuple[dict[str, Any], Path]:
    """The results, and a picture of the boxes found in test photos."""
    birds, picture = out / "drawn-birds", out / "boxes-found.png"
    with open_run(out, devices, also_writes=(birds, picture)) as context:
        with context.progress.stage("drawing birds"):
            data = draw_birds(birds, train=20, test=8, size=_SHOWN_SIDE * 3 // 5)
        dataset = load_dataset(data)
        model, results = train_run(
            context, RunFolder(out), dataset, Config().set(DEMO_SETTINGS), None
        )
        photos = [example.photo.path for example in dataset.split("test")]
        shown = photos[:: len(photos) // _SHOWN][:_SHOWN]
        overlays = [
            overlay(read_view(path, _SHOWN_SIDE), answer.boxes, title=caption(answer))
            for path, answer in zip(shown, predict(model, shown, 1, devices), strict=True)
        ]
        with atomic(picture) as temporary:
            Image.fromarray(contact_sheet(overlays, _COLUMNS)).save(temporary, "PNG")
    return results, picture
