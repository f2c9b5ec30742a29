"""A trained model on altered test photos, and on species left out of its training."""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from common import cell, publish, study_of, table
from PIL import Image
from typer import Option

import prcnn_jax as prcnn
from prcnn_jax.classify import classify
from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import script
from prcnn_jax.core.images import read_view
from prcnn_jax.core.records import OBJECT, Example
from prcnn_jax.inference.predictions import predictions
from prcnn_jax.metrics import rate

LEAST_BACKGROUND = 100
LARGE_SHARE = 4
"""One in this many of the photos is also tried at a large size."""


def main(
    run: o.Run,
    data: o.Cub = None,
    photos: Annotated[int, Option(min=LARGE_SHARE, help="How many test photos to alter.")] = 200,
    weights: o.Weights = None,
    platform: o.Platform = None,
) -> None:
    """For a model with parts that was trained on DATA, into RUN/experiments/hard_photos.md."""
    model = prcnn.load_model(run)
    if not model.parts:
        raise prcnn.InputError(f"{run}: this needs a model with parts.")
    config = model.config.set({"weights": weights})
    with study_of(data, run, [config], platform, None) as (study, dataset):
        study.require_boxes(dataset)
        test = [
            example
            for example in dataset.split("test")
            if example.photo.digest not in model.record.photos
        ]
        if (
            len(test) < LARGE_SHARE
            or dataset.classes != model.classes
            or dataset.parts != model.parts
        ):
            raise prcnn.InputError(
                f"{dataset.source}: give the model's own data, with a test split."
            )
        examples = [test[i] for i in np.random.default_rng(0).permutation(len(test))[:photos]]
        rows = altered(model, examples, study.context.devices)
        rows.append(left_out(study, dataset, config))
    tables = [table("Hard photos", ["case", "percent"], rows)]
    publish(run / "experiments" / "hard_photos", dataset, tables, dict(rows))


def altered(
    model: prcnn.Model, examples: Sequence[Example], devices: prcnn.Devices
) -> list[tuple[str, str]]:
    def share(hits: Sequence[bool]) -> str:
        return f"{cell(rate(np.array(hits)))} of {len(hits)}"

    def answers(sources: Sequence[Path | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest class with parts, and by the classifier of the object alone."""
        rows = [evidence for _, evidence in predictions(model, sources, 1, devices) if evidence]
        features = jnp.stack([batch.embeddings.features[row, 0, :1] for batch, row in rows])
        alone = classify(model.comparisons[OBJECT], features, jnp.ones((len(rows), 1), bool))
        with_parts = [batch.answers.probabilities[row, 0].argmax() for batch, row in rows]
        return np.array(with_parts), np.asarray(alone.probabilities).argmax(axis=1)

    labels, part = np.array([example.label for example in examples]), model.parts[0]
    plain, plain_alone = answers([example.photo.path for example in examples])
    hidden, hidden_alone = answers([np.asarray(painted(example)) for example in examples])
    empty = [crop for example in examples if (crop := background(example))]
    if not empty:
        raise prcnn.InputError(f"No test photo has {LEAST_BACKGROUND} px of background to spare.")
    statuses = [p.status for p in prcnn.predict(model, list(map(np.asarray, empty)), 1, devices)]
    rows = [
        ("right, unaltered", share(plain == labels)),
        ("right, unaltered, object alone", share(plain_alone == labels)),
        (f"right, {part} painted out", share(hidden == labels)),
        (f"right, {part} painted out, object alone", share(hidden_alone == labels)),
        ("not `ok`, crops with no animal", share([status != "ok" for status in statuses])),
    ]
    few = examples[: len(examples) // LARGE_SHARE]
    changes: dict[str, Callable[[int], Image.Image]] = {
        "enlarged to 24 megapixels": lambda i: enlarged(few[i]),
        "a fifth of the width of a scene": lambda i: in_scene(few[i], empty[i % len(empty)]),
    }
    for name, change in changes.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder) / f"{i}.jpg" for i in range(len(few))]
            for i, path in enumerate(paths):
                change(i).save(path, quality=92)
            answers(paths[:1])
            start = time.perf_counter()
            kept = answers(paths)[0] == plain[: len(few)]
        seconds = (time.perf_counter() - start) / len(few)
        rows.append((f"same answer, {name} ({seconds:.2f} s a photo)", share(kept)))
    return rows


def left_out(study: prcnn.Study, dataset: prcnn.Dataset, config: prcnn.Config) -> tuple[str, str]:
    """Each quarter of the classes in turn is kept from the classifier."""
    labels = np.array([example.label for example in dataset.split("train")])
    quarters = np.array_split(np.random.default_rng(0).permutation(np.unique(labels)), 4)
    subsets = [np.flatnonzero(~np.isin(labels, out)).tolist() for out in quarters if len(out)]
    runs = study.subsets(dataset, config, subsets)
    shares = [100 * run["unknown_species"]["value"] for run in runs]
    spread = f"{mean(shares):.1f} ({min(shares):.0f} to {max(shares):.0f} by draw)"
    return f"not `ok`, {len(quarters[0])} species left out of training", spread


def opened(example: Example) -> Image.Image:
    photo = example.photo
    return Image.fromarray(read_view(photo.path, max(photo.width, photo.height)).pixels)


def painted(example: Example) -> Image.Image:
    image = opened(example)
    if box := example.boxes[1]:
        x0, y0, x1, y1 = map(round, box)
        image.paste((128, 128, 128), (x0, y0, x1, y1))
    return image


def background(example: Example) -> Image.Image | None:
    """The widest strip beside the object's box, if it is wide enough to be a photo."""
    (x0, y0, x1, y1), (_, _, width, height) = (
        example.boxes[0] or example.photo.frame,
        example.photo.frame,
    )
    strips = {
        x0: (0, 0, x0, height),
        y0: (0, 0, width, y0),
        width - x1: (x1, 0, width, height),
        height - y1: (0, y1, width, height),
    }
    return opened(example).crop(strips[max(strips)]) if max(strips) >= LEAST_BACKGROUND else None


def enlarged(example: Example) -> Image.Image:
    image = opened(example)
    scale = (24e6 / (image.width * image.height)) ** 0.5
    return image.resize((round(image.width * scale), round(image.height * scale)))


def in_scene(example: Example, scenery: Image.Image) -> Image.Image:
    image = opened(example)
    scene = scenery.resize((5 * image.width, max(15 * image.width // 4, 2 * image.height)))
    room = np.subtract(scene.size, image.size)
    x, y = np.random.default_rng(int(example.photo.digest, 16)).integers(room).tolist()
    scene.paste(image, (x, y))
    return scene


if __name__ == "__main__":
    script(main)
