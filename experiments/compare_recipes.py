"""Accuracy against time a photo for each recipe, and against training photos a class."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Annotated, Any

from common import cell, few_photos, publish, study_of, table
from typer import Option

import prcnn_jax as prcnn
from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import script
from prcnn_jax.core.recipes import RECIPES
from prcnn_jax.report.plots import Panel, line_chart

PHOTOS_A_CLASS = (1, 3, 5, 10)
TIMED_PHOTOS = 32
VIEWS = {"parts": "box_unknown", "whole photo": "whole_photo"}


def main(
    data: o.Cub = None,
    out: o.Out = o.CUB_RUN,
    recipes: Annotated[list[str] | None, Option("--recipe", help="By default all.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="For the paper recipe only.")
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="For the paper recipe only.")
    ] = None,
    draws: Annotated[int, Option(min=2, help="Random draws of the few photos.")] = 5,
    platform: o.Platform = None,
    devices: o.DeviceCount = None,
) -> None:
    """Each recipe and its baseline, into RUN/experiments/compare_recipes.md and .png."""
    configs = {
        name: o.configure(name, settings, weights) if name == "paper" else prcnn.Config.recipe(name)
        for name in recipes or RECIPES
    }
    figures: dict[str, Any] = {}
    with study_of(data, out, list(configs.values()), platform, devices) as (study, dataset):
        study.require_boxes(dataset)
        photos = [example.photo.path for example in dataset.split("test")]
        photos = photos[:: max(1, len(photos) // TIMED_PHOTOS)][:TIMED_PHOTOS]
        for name, config in configs.items():
            model, results = study.run(dataset, config, boxes_given=False)
            few = {
                n: study.subsets(dataset, config, few_photos(dataset, n, draws))
                for n in PHOTOS_A_CLASS
            }
            for (view, key), timed in zip(VIEWS.items(), (model, model.whole_photo()), strict=True):
                figures[f"{name}, {view}"] = {
                    "accuracy": results["accuracy"][key],
                    "seconds": seconds_a_photo(timed, photos, study.context.devices),
                    "few_photos": {
                        n: [100 * draw["accuracy"][key]["value"] for draw in runs]
                        for n, runs in few.items()
                    },
                }
    stem = out / "experiments" / "compare_recipes"
    line_chart(stem.with_suffix(".png"), panels(figures))
    publish(stem, dataset, tables(figures, draws), figures)


def seconds_a_photo(model: prcnn.Model, photos: Sequence[Path], devices: prcnn.Devices) -> float:
    """From files to answers, once compiled."""
    prcnn.predict(model, photos, devices=devices)
    start = time.perf_counter()
    prcnn.predict(model, photos, devices=devices)
    return (time.perf_counter() - start) / len(photos)


def panels(figures: dict[str, Any]) -> list[Panel]:
    cost = {name: ([f["seconds"]], [100 * f["accuracy"]["value"]]) for name, f in figures.items()}
    few = {
        name: (PHOTOS_A_CLASS, [mean(draws) for draws in f["few_photos"].values()])
        for name, f in figures.items()
    }
    return [
        Panel("Accuracy against time", "Seconds a photo", "Accuracy (%)", cost, log_x=True),
        Panel("Accuracy against data", "Training photos a class", "Accuracy (%)", few),
    ]


def tables(figures: dict[str, Any], draws: int) -> list[str]:
    cost = [
        [name, cell(f["accuracy"]), f"{1000 * f['seconds']:.0f}"] for name, f in figures.items()
    ]
    few = [
        [name, *(f"{mean(runs):.1f} ± {stdev(runs):.1f}" for runs in f["few_photos"].values())]
        for name, f in figures.items()
    ]
    title = f"Accuracy by photos a class (frozen networks; mean and deviation of {draws} draws)"
    return [
        table("Accuracy and time", ["recipe", "accuracy", "ms a photo"], cost),
        table(title, ["recipe", *map(str, PHOTOS_A_CLASS)], few),
    ]


if __name__ == "__main__":
    script(main)
