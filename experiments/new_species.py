"""How a model meets species that it was not trained on."""

import dataclasses
from collections.abc import Sequence
from statistics import mean
from typing import Annotated

from common import cell, few_photos, publish, study_of, table
from typer import Option

from prcnn_jax import Dataset
from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import script

PHOTOS_A_CLASS = 3


def main(
    data: o.Cub = None,
    out: o.Out = o.CUB_RUN,
    recipe: o.Recipe = "fast",
    settings: o.Settings = None,
    weights: o.Weights = None,
    draws: Annotated[int, Option(min=1, help="Random draws to average over.")] = 10,
    platform: o.Platform = None,
    devices: o.DeviceCount = None,
) -> None:
    """A finder of half the classes on the other half, into RUN/experiments/new_species.md."""
    config = o.configure(recipe, settings, weights)
    with study_of(data, out, [config], platform, devices) as (study, dataset):
        half = len(dataset.classes) // 2
        finder = study.finder(only(dataset, range(half)), config)
        others = without_training_boxes(only(dataset, range(half, len(dataset.classes))))
        runs = study.subsets(others, config, few_photos(others, PHOTOS_A_CLASS, draws), finder)
    pcp = runs[0]["pcp"]["box_unknown"]
    parts, whole = (
        100 * mean(run["accuracy"][key]["value"] for run in runs)
        for key in ("box_unknown", "whole_photo")
    )
    fewer = 100 * (parts - whole) / (100 - whole) if whole < 100 else 0
    calibration = 100 * mean(run["calibration_error"] for run in runs)
    tables = [
        table("PCP on species that the finder never saw", list(pcp), [[*map(cell, pcp.values())]]),
        table(
            f"{PHOTOS_A_CLASS} photos a class and no boxes, mean of {draws} draws",
            ["with parts", "whole photo", "fewer errors", "calibration error"],
            [[f"{figure:.1f}" for figure in (parts, whole, fewer, calibration)]],
        ),
    ]
    publish(out / "experiments" / "new_species", dataset, tables, runs)


def only(dataset: Dataset, labels: Sequence[int]) -> Dataset:
    examples = tuple(example for example in dataset.examples if example.label in labels)
    return dataclasses.replace(dataset, examples=examples)


def without_training_boxes(dataset: Dataset) -> Dataset:
    none = (None,) * len(dataset.slots)
    bare = (dataclasses.replace(example, boxes=none) for example in dataset.split("train"))
    return dataclasses.replace(dataset, examples=(*bare, *dataset.split("test")))


if __name__ == "__main__":
    script(main)
