"""Saving and loading models, and reusing a model's part finder."""

import dataclasses
from pathlib import Path

from prcnn_jax.core.config import Config
from prcnn_jax.core.errors import InputError
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import Model
from prcnn_jax.model.packing import pack_model, unpack_finder, unpack_model
from prcnn_jax.pipeline.job import Job
from prcnn_jax.storage.model_folder import load_folder, save_folder

SHIPPED = "birds"
SHIPPED_FOLDER = Path(__file__).parents[1] / "finders" / SHIPPED
FINDER_SECTIONS = ("working_size", "proposals", "learned", "detectors", "search")
"""The settings that a reused finder brings with it."""

FinderSource = str | Path | Finder


def load_model(path: str | Path) -> Model:
    """Open a run, or its `model` folder wherever that has been moved."""
    return load_folder(Path(path), unpack_model)


def save_model(model: Model, folder: Path) -> None:
    save_folder(folder, pack_model(model))


def reuse_finder(job: Job, config: Config, source: FinderSource) -> tuple[Config, Finder]:
    """The finder of `source`, and `config` with that finder's settings."""
    finder = source if isinstance(source, Finder) else _open_finder(job, config, source)
    finder = dataclasses.replace(finder, config=finder.config.set({"precision": config.precision}))
    brought = {name: getattr(finder.config, name) for name in FINDER_SECTIONS}
    config = dataclasses.replace(config, **brought)
    config = config.set({"proposals.backbone": finder.config.backbone})
    own, theirs = (job.prepared(net, config)[0] for net in (job.backbone(config), finder.network))
    if own == theirs:  # The model then holds the network once.
        finder = dataclasses.replace(finder, network=job.backbone(config))
    return config, finder


def _open_finder(job: Job, config: Config, source: str | Path) -> Finder:
    if source == SHIPPED:
        # The package holds the head and the prior; the backbone is downloaded as any other.
        bundle = load_folder(SHIPPED_FOLDER, lambda bundle: bundle)
        own = config.set({"proposals.backbone": bundle.facts["settings"]["backbone"]})
        return unpack_finder(bundle, job.backbone(own.for_finder()))
    finder = load_model(source).finder
    if finder is None:
        raise InputError(
            f"--parts-from {source}: that model classifies whole photos and has no part finder. "
            f"Give one that was trained with boxes, or `{SHIPPED}`."
        )
    return finder
