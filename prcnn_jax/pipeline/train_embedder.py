"""The classifier's crops as the settings describe them, and a fine-tuned network for each."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.inference.predictor import Detections
from prcnn_jax.inference.runner import Task
from prcnn_jax.model.embedder import Crop, Embedder
from prcnn_jax.model.finder import Finder
from prcnn_jax.nets.finetune.loop import finetune
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline.context import Context
from prcnn_jax.storage.bundle import Bundle, join
from prcnn_jax.storage.cache import Cache, Columns, fingerprint
from prcnn_jax.storage.checkpoints import Checkpoints


def frozen_embedder(finder: Finder, network: Network, config: Config) -> Embedder:
    """A crop for each box that the finder gives, all through one network."""
    size, square = config.features.crop_size, config.classifier.crops == "square"
    margin = config.classifier.margin if square else size / (size - 2 * config.features.context) - 1
    crops = [Crop(name, i, 0, size, square, margin, square) for i, name in enumerate(finder.slots)]
    embedder = Embedder.of(crops, [network])
    return embedder if finder.scorer.finds_boxes else embedder.whole_photo()


def finetune_embedder(
    context: Context,
    frozen: Embedder,
    detections: Detections,
    labels: Int[np.ndarray, " n"],
    config: Config,
) -> tuple[Embedder, dict[str, Columns]]:
    """Each crop gets a network that is fine-tuned on its own examples. Also their curves."""
    runner, devices, progress = context.runner(config.precision), context.devices, context.progress
    # Fine-tuning also reads the layers above those that the frozen network keeps.
    file = Path(config.weights or "").expanduser()
    weights = fingerprint(np.memmap(file, mode="r")) if file.is_file() else config.weights
    schedule = replace(config.finetune, checkpoint_seconds=0)
    settings = (weights, schedule, config.seed, devices.dtype(config.precision).name)

    def tune(name: str, task: Task, own_labels: np.ndarray, scratch: Cache) -> Bundle:
        network, curves = finetune(
            config,
            scratch.rows(task.name, task.name, lambda: runner.stream(task))["pixels"],
            own_labels,
            int(labels.max()) + 1,
            name=name,
            devices=devices,
            progress=progress,
            checkpoints=Checkpoints(scratch.folder / "checkpoints", devices, progress),
        )
        return join({}, {"network": Bundle(*network.export()), "curves": Bundle({}, curves)})

    networks, curves = [frozen.networks[crop.network] for crop in frozen.crops], {}
    areas = frozen.regions(detections.instances.boxes, detections.frames)[:, 0]
    for i, crop in enumerate(frozen.crops):
        name, rows = f"fine-tuning {crop.name}", np.flatnonzero(boxes.present(areas[:, i]))
        if not len(rows):
            continue
        regions, alone = (
            [detections.regions[row] for row in rows.tolist()],
            frozen.of([crop], frozen.networks),
        )
        task = Task(f"{crop.name} crops", _cut, (alone,), 0.25, regions, areas[rows, i])
        key = fingerprint(name, alone, settings, [r.key for r in regions], task.rows, rows, labels)
        with context.cache.scratch(key) as scratch:
            compute = functools.partial(tune, name, task, labels[rows], scratch)
            tuned = context.cache.value(name, key, compute)
        networks[i] = context.once(key, functools.partial(Network.restore, *tuned.piece("network")))
        curves[name] = tuned.piece("curves").arrays
    crops = [replace(crop, network=i) for i, crop in enumerate(frozen.crops)]
    return Embedder.of(crops, networks), curves


def _cut(pieces: tuple[Embedder], batch: Any) -> Columns:
    (embedder,) = pieces
    return {"pixels": jnp.round(embedder.cut(embedder.crops[0], *batch)).astype(jnp.uint8)}
