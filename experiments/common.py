"""What the experiment scripts share: their data, its subsets, and their tables."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from prcnn_jax.cli.options import require_data
from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.files import write_text
from prcnn_jax.core.records import Dataset
from prcnn_jax.data.dataset import load_dataset
from prcnn_jax.data.download import download_cub
from prcnn_jax.data.split import independent_groups
from prcnn_jax.ops.folds import held_out_masks
from prcnn_jax.pipeline.study import Study


@contextmanager
def study_of(
    data: Path | None,
    out: Path,
    configs: Sequence[Config],
    platform: str | None,
    devices: int | None,
) -> Iterator[tuple[Study, Dataset]]:
    """Check the devices, the folder and every config's weights; then read the data, or CUB."""
    require_data(data)
    with Study.open(out, Devices.select(platform, devices)) as study:
        for config in configs:
            study.check(config)
        progress = study.context.progress
        yield study, load_dataset(data or download_cub(), seed=configs[0].seed, progress=progress)


def cell(rate: dict[str, Any] | None) -> str:
    """A rate with its 95% interval."""
    if rate is None or rate["value"] is None:
        return "-"
    return f"{100 * rate['value']:.1f} ({100 * rate['low']:.1f} to {100 * rate['high']:.1f})"


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def publish(stem: Path, dataset: Dataset, tables: Sequence[str], figures: Any) -> None:
    """Print the tables, and write them as Markdown beside the figures as JSON."""
    about = (
        f"{dataset.source.resolve().name}: {len(dataset.classes)} classes, "
        f"{len(dataset.split('train'))} training and {len(dataset.split('test'))} test examples. "
        "Percent, with 95% intervals.\n"
    )
    markdown = "\n".join([about, *tables])
    write_text(stem.with_suffix(".md"), markdown)
    write_text(stem.with_suffix(".json"), json.dumps(figures, indent=1) + "\n")
    print(f"{markdown}\nWritten to {stem}.*")


def few_photos(dataset: Dataset, count: int, draws: int, seed: int = 0) -> list[list[int]]:
    """Random subsets of the training examples, with `count` of each class."""
    labels = np.array([example.label for example in dataset.split("train")])
    orders = (np.random.default_rng([seed, draw]).permutation(len(labels)) for draw in range(draws))
    return [
        [int(row) for label in np.unique(labels) for row in order[labels[order] == label][:count]]
        for order in orders
    ]


def training_folds(dataset: Dataset, count: int, seed: int) -> list[Dataset]:
    """The training photos alone, with each fold in turn as the test split."""
    examples = dataset.split("train")
    labels = np.array([example.label for example in examples])
    masks = held_out_masks(labels, independent_groups(examples), count, np.random.default_rng(seed))
    return [
        dataclasses.replace(
            dataset,
            examples=tuple(
                dataclasses.replace(example, split="test" if held else "train")
                for example, held in zip(examples, mask, strict=True)
            ),
        )
        for mask in masks
    ]
