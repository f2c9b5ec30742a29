"""`prcnn train`, the same on CUB for the experiment script, and `prcnn demo`."""

import inspect
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prcnn_jax.cli import options as o
from prcnn_jax.cli.entry import terminal
from prcnn_jax.core.errors import InputError

if TYPE_CHECKING:
    from prcnn_jax.core.devices import Devices


def train(
    data: o.Data,
    out: o.Out,
    recipe: o.Recipe = "fast",
    settings: o.Settings = None,
    weights: o.Weights = None,
    parts: o.Parts = None,
    part_padding: o.PartPadding = None,
    min_points: o.MinPoints = None,
    parts_from: o.PartsFrom = None,
    platform: o.Platform = None,
    devices: o.DeviceCount = None,
    profile: o.Profile = False,
    distributed: o.Distributed = False,
    coordinator: o.Coordinator = None,
    processes: o.Processes = None,
    process_id: o.ProcessId = None,
) -> None:
    """Train a model on DATA, score it on the test split, and write a report."""
    config = o.configure(recipe, settings, weights)
    o.require_data(data)

    import jax

    from prcnn_jax.core.progress import Progress
    from prcnn_jax.data.dataset import load_dataset
    from prcnn_jax.data.download import download_cub
    from prcnn_jax.pipeline.context import open_run
    from prcnn_jax.pipeline.reuse_finder import FINDER_SECTIONS
    from prcnn_jax.pipeline.train import prepare, train_run
    from prcnn_jax.report.tables import print_results
    from prcnn_jax.storage.run_folder import RunFolder

    for setting in (settings or []) if parts_from else []:
        if setting.strip().startswith(FINDER_SECTIONS) and "proposals.weights" not in setting:
            raise InputError(f"--set {setting}: a finder from --parts-from keeps its own settings.")
    chosen = _devices(platform, devices, distributed, coordinator, processes, process_id)
    run, progress = RunFolder(out), Progress(quiet=not chosen.is_writer)

    def read() -> Any:
        return load_dataset(
            data or download_cub(),
            parts,
            seed=config.seed,
            part_padding=part_padding,
            min_points=min_points,
            progress=progress,
        )

    with ExitStack() as stack:
        context = stack.enter_context(open_run(out, chosen, progress))
        # The user's files are checked before any weights are downloaded, and those before CUB.
        dataset = data and read()
        config, reused = prepare(context, config, parts_from)
        dataset = dataset or read()
        for note in dataset.notes:
            progress.say(note)
        if not (reused or dataset.has_boxes):
            progress.say("No boxes and no --parts-from, so the whole photo is classified.")
        if profile:
            only_devices = jax.profiler.ProfileOptions()
            only_devices.python_tracer_level = 0
            stack.enter_context(jax.profiler.trace(out / "profile", profiler_options=only_devices))
        _, results = train_run(context, run, dataset, config, reused)
    if chosen.is_writer:
        print_results(results, terminal())
        progress.say(f"Model: {run.model}\nResults: {run.results}\nReport: {run.report}")


def train_on_cub(**options: Any) -> None:
    """Train on CUB-200-2011 with the paper's recipe, score the test split, and write a report."""
    train(**options)


# The same options as `train`, written once; only three defaults differ.
_CUB = {"data": (o.Cub, None), "out": (o.Out, o.CUB_RUN), "recipe": (o.Recipe, "paper")}
train_on_cub.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        option.replace(annotation=_CUB[name][0], default=_CUB[name][1]) if name in _CUB else option
        for name, option in inspect.signature(train).parameters.items()
    ]
)


def demo(
    out: o.Out = Path("runs/demo"), platform: o.Platform = None, devices: o.DeviceCount = None
) -> None:
    """Draw birds whose species shows only on the head, and train the paper's method on them."""
    from prcnn_jax.core.devices import Devices
    from prcnn_jax.pipeline.demo import run_demo
    from prcnn_jax.report.tables import print_results

    results, picture = run_demo(out, Devices.select(platform, devices))
    print_results(results, terminal())
    print(f"Boxes found: {picture}\nReport: {out / 'report.html'}")


def _devices(
    platform: str | None,
    count: int | None,
    distributed: bool,
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
) -> "Devices":
    from prcnn_jax.core.devices import Devices, join_hosts

    by_hand = [value is not None for value in (coordinator, processes, process_id)]
    if any(by_hand) and not all(by_hand):
        raise InputError("Give --coordinator, --processes and --process-id together.")
    if distributed or any(by_hand):
        join_hosts(coordinator, processes, process_id)
    return Devices.select(platform, count)
