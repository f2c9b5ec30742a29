"""Fine-tune a small AlexNet on drawn birds' heads, under `pmap` on all devices."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from prcnn_jax import Config, Devices, load_dataset
from prcnn_jax.core.images import read_view
from prcnn_jax.core.progress import Progress
from prcnn_jax.data.synthetic import draw_birds
from prcnn_jax.nets.finetune.loop import finetune

SIDE = 67
SETTINGS = {
    "backbone": "alexnet-narrow",
    "features.crop_size": SIDE,
    "finetune.steps": 128,
    "finetune.batch_size": 32,
    "finetune.learning_rate": 0.003,
}


def main(platform: str) -> int:
    devices = Devices.select(platform)
    with tempfile.TemporaryDirectory() as folder:
        dataset = load_dataset(draw_birds(Path(folder)))
        examples = dataset.split("train")
        heads = [read_view(e.photo.path, SIDE, e.boxes[1]).on_canvas(SIDE) for e in examples]
    _, curves = finetune(
        Config().set(SETTINGS),
        np.stack(heads),
        np.array([example.label for example in examples]),
        len(dataset.classes),
        name="fine-tuning",
        devices=devices,
        progress=Progress(),
    )
    first, last = curves["loss"][:4].mean(), curves["loss"][-16:].mean()
    accuracy = curves["accuracy"][-16:].mean()
    print(f"On {devices.name} the loss went from {first:.3f} to {last:.3f}; {accuracy:.0%} right.")
    return int(not (last < first / 2 and accuracy > 0.8))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
