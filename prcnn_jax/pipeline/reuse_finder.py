"""`--parts-from`: another model's part finder, or the one in the package."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.records import Example
from prcnn_jax.inference.predictor import Detections, locate, search
from prcnn_jax.inference.regions import Region, to_canvas
from prcnn_jax.inference.runner import Runner
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.serialize import load_model, unpack
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline.context import Context
from prcnn_jax.pipeline.train_finder import regions_around
from prcnn_jax.storage.model_folder import load_folder

SHIPPED = "birds"
SHIPPED_FOLDER = Path(__file__).parents[1] / "finders" / SHIPPED
FINDER_SECTIONS = ("working_size", "proposals", "learned", "detectors", "search")
"""The settings that a reused finder brings with it."""

type FinderSource = str | Path | Finder


def reuse_finder(context: Context, config: Config, source: FinderSource) -> tuple[Config, Finder]:
    """`config` with the settings of the finder of `source`, and that finder."""
    finder = source if isinstance(source, Finder) else _open_finder(context, config, source)
    theirs = Config.from_record(finder.record.settings)
    config = replace(config, **{name: getattr(theirs, name) for name in FINDER_SECTIONS})
    backbone = theirs.proposals.backbone or theirs.backbone
    return config.set({"proposals.backbone": backbone, "working_size": finder.working_size}), finder


def locate_examples(runner: Runner, finder: Finder, examples: Sequence[Example]) -> Detections:
    """The boxes that a reused finder gives examples, within their objects if those are known."""
    roots = boxes.stack([example.boxes[0] for example in examples])
    if not np.all(boxes.present(roots)):
        return locate(
            runner, finder, [Region.whole(e.photo, finder.working_size) for e in examples]
        )
    regions = regions_around(examples, finder.working_size)
    return search(runner, finder, regions, to_canvas(regions, roots))


def _open_finder(context: Context, config: Config, source: str | Path) -> Finder:
    if source == SHIPPED:
        stored = load_folder(SHIPPED_FOLDER, lambda bundle: bundle)
        return unpack(stored, lambda own: _needed_network(context, config, **own.facts))["finder"]
    model = load_model(source)
    if not model.uses_boxes:
        raise InputError(
            f"--parts-from {source}: that model classifies whole photos and has no part finder. "
            f"Give one that was trained with boxes, or `{SHIPPED}`."
        )
    return model.finder


def _needed_network(context: Context, config: Config, backbone: str, digest: str) -> Network:
    """The package holds no backbone. It is downloaded like any other, or is the user's file."""
    own = config.set({"proposals.backbone": backbone}).for_finder()
    if (network := context.backbone(own)).digest != digest:
        raise InputError(
            f"{own.weights or backbone}: the `{SHIPPED}` finder was trained on the original "
            f"{backbone} and does not work with these weights. Give it that network's "
            "model.safetensors with --set proposals.weights=FILE."
        )
    return network
