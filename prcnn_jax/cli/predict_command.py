"""`prcnn predict`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import terminal
from prcnn_jax.core.errors import InputError


def predict(
    run: o.Run,
    photos: Annotated[list[Path], Argument(metavar="PHOTO_OR_FOLDER...", help="Folders may nest.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.json|FILE.csv", help="Write the answers as they come.")
    ] = None,
    draw: Annotated[Path | None, Option(metavar="DIR", help="Write labelled overlays.")] = None,
    explain: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page of reasons for each answer.")
    ] = None,
    top: Annotated[int, Option(min=1, metavar="K", help="How many species to list.")] = 3,
    platform: o.Platform = None,
    devices: o.DeviceCount = None,
) -> None:
    """Name the species in each photo, and find its parts."""
    from prcnn_jax.core.devices import Devices
    from prcnn_jax.core.images import read_view
    from prcnn_jax.core.progress import Progress, console
    from prcnn_jax.data.folders import find_photos
    from prcnn_jax.inference.predictions import predictions
    from prcnn_jax.model.serialize import load_model
    from prcnn_jax.report import drawing, outputs, tables, wording
    from prcnn_jax.storage.model_folder import find_run

    chosen, model, progress = Devices.select(platform, devices), load_model(run), Progress()
    paths = find_photos(photos)
    if not paths:
        raise InputError(f"{', '.join(map(str, photos))}: no photos there.")
    top, failed = min(top, len(model.classes)), 0
    with ExitStack() as stack:
        file = out and stack.enter_context(outputs.open_predictions(out, model.slots, top))
        overlays = draw and drawing.OverlayFolder(draw, paths)
        if explain:
            from prcnn_jax.inference.explain import explain as explanation
            from prcnn_jax.pipeline.record import RunRecord
            from prcnn_jax.report.explain import MAX_PHOTOS, open_explanations

            if len(paths) > MAX_PHOTOS:
                progress.say(f"{explain} will explain the first {MAX_PHOTOS} photos.")
            page, home = stack.enter_context(open_explanations(explain)), find_run(run)
            record = RunRecord.of(home, model) if home else None
        progress.say(f"Using {chosen.name}")
        if not model.uses_boxes:
            progress.say("This model has no part finder: the whole photo is classified.")
        # On a terminal the rows go through the progress bar's console, which keeps them apart.
        table = tables.PredictionTable(
            console if terminal().is_terminal and console.is_terminal else terminal(), top
        )
        meter = stack.enter_context(progress.stage("predicting", len(paths), "photos"))
        for path, (answer, evidence) in zip(
            paths, predictions(model, paths, top, chosen), strict=True
        ):
            if file:
                file.add(answer)
            table.add(answer)
            if overlays and evidence:
                view = read_view(path, drawing.OVERLAY_SIDE)
                overlays.save(
                    path, drawing.overlay(view, answer.boxes, title=wording.caption(answer))
                )
            if explain and meter.count <= MAX_PHOTOS:  # One more makes the page say it is full.
                page.add(explanation(model, record.nearest if record else None, answer, evidence))
            failed += evidence is None
            meter.advance()
    if failed:
        progress.say(f"{failed} of {len(paths)} photo(s) could not be read.")
        raise Exit(1)
