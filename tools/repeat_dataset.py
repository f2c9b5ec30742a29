"""A data set's examples repeated under new class names, to try a job of CUB's size."""

import csv
import itertools
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from prcnn_jax import InputError, load_dataset
from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import script


def main(
    data: o.Data,
    out: Annotated[Path, Argument(help="A new folder, for links to the photos and `photos.csv`.")],
    photos: Annotated[int, Option(min=1, help="How many in all.")] = 11_788,
) -> None:
    """Write the repeated data set."""
    if out.exists():
        raise InputError(f"{out} exists. Name a new folder.")
    dataset = load_dataset(data)
    out.mkdir(parents=True)
    corners = [f"{slot}_{corner}" for slot in dataset.slots for corner in ("x0", "y0", "x1", "y1")]
    with (out / "photos.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image", "class", "split", *corners])
        for number, example in zip(range(photos), itertools.cycle(dataset.examples)):
            link = out / f"{number}{example.photo.path.suffix}"
            link.symlink_to(example.photo.path.resolve())
            name = f"{dataset.classes[example.label]} {number // len(dataset.examples)}"
            cells = [value for box in example.boxes for value in box or [""] * 4]
            table.writerow([link.name, name, example.split, *cells])


if __name__ == "__main__":
    script(main)
