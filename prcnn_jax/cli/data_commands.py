"""`prcnn check` and `prcnn evaluate`."""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Option

from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import terminal


def check(
    data: o.Data,
    parts: o.Parts = None,
    part_padding: o.PartPadding = None,
    min_points: o.MinPoints = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the true boxes on a sample of the photos.")
    ] = None,
    sample: Annotated[int, Option(min=1, metavar="N", help="How many photos to draw.")] = 24,
) -> None:
    """Show what DATA holds, and every problem in it."""
    from prcnn_jax.core.images import read_view
    from prcnn_jax.core.progress import Progress
    from prcnn_jax.data.dataset import load_dataset
    from prcnn_jax.data.summary import print_summary
    from prcnn_jax.report.drawing import OVERLAY_SIDE, OverlayFolder, overlay

    dataset = load_dataset(
        data, parts, part_padding=part_padding, min_points=min_points, progress=Progress()
    )
    print_summary(dataset, terminal())
    if draw is None:
        return
    photos = list(dict.fromkeys(example.photo for example in dataset.examples))
    photos = photos[:: max(1, len(photos) // sample)][:sample]
    folder = OverlayFolder(draw, [photo.path for photo in photos])
    for photo in photos:
        view = read_view(photo.path, OVERLAY_SIDE)
        animals = [example for example in dataset.examples if example.photo == photo]
        title = ", ".join(dict.fromkeys(dataset.classes[animal.label] for animal in animals))
        for animal in animals:
            named = dict(zip(dataset.slots, animal.boxes, strict=True))
            pixels = overlay(view, named, title=title if animal is animals[-1] else "")
            view = dataclasses.replace(view, pixels=pixels)
        folder.save(photo.path, view.pixels)
    print(f"Drew {len(photos)} photo(s) in {draw}")


def evaluate(
    run: o.Run,
    data: o.Data,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where results.json and report.html go; by default RUN."),
    ] = None,
    parts: o.Parts = None,
    part_padding: o.PartPadding = None,
    min_points: o.MinPoints = None,
    platform: o.Platform = None,
    devices: o.DeviceCount = None,
) -> None:
    """Score a model on DATA's test split, or on all of DATA if it names none."""
    import prcnn_jax as prcnn
    from prcnn_jax.core.progress import Progress
    from prcnn_jax.report.tables import print_results
    from prcnn_jax.storage.model_folder import find_run

    chosen, model, progress = (
        prcnn.Devices.select(platform, devices),
        prcnn.load_model(run),
        Progress(),
    )
    dataset = prcnn.load_dataset(
        data, parts, part_padding=part_padding, min_points=min_points, progress=progress
    )
    home = found.root if (found := find_run(run)) else None
    out = out or home
    results = prcnn.evaluate(
        model, dataset, out, trained_in=home, devices=chosen, progress=progress
    )
    print_results(results, terminal())
    progress.say(f"Results and report: {out}" if out else "Give --out DIR to keep these results.")
