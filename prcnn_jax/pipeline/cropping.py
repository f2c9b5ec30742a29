"""The classifier's side of training and evaluation: crops, per-part networks and their features."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.model.features import crop_features, crops
from prcnn_jax.nets.finetune.loop import finetune
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline.job import Job
from prcnn_jax.pipeline.sights import Sight, keys
from prcnn_jax.storage.bundle import Bundle, join
from prcnn_jax.storage.cache import Cache, Columns, fingerprint
from prcnn_jax.storage.checkpoints import Checkpoints


def features(
    job: Job,
    name: str,
    networks: Sequence[Network],
    config: Config,
    sights: Sequence[Sight],
    regions: Float[np.ndarray, "n k 4"],
    mirror: bool = False,
) -> Float[np.ndarray, "n k d"]:
    """Features of regions of the originals, each from its own network or all from one."""
    network_keys, ready = zip(*(job.prepared(network, config) for network in networks), strict=True)
    shared, load = (config, ready, np.array(mirror)), job.loader(sights, regions, config)
    return job.cache.rows(
        name,
        ("features", network_keys, _crop_settings(config), keys(sights), regions, mirror),
        lambda: job.run(name, _features, shared, load, len(sights), regions.shape[1]),
    )["features"]


def tune_networks(
    job: Job,
    base: Network,
    config: Config,
    slots: Sequence[str],
    sights: Sequence[Sight],
    regions: Float[np.ndarray, "n slots 4"],
    labels: Int[np.ndarray, " n"],
) -> tuple[tuple[Network, ...], dict[str, Columns]]:
    """One network for each slot, fine-tuned on that slot's crops, and their curves by name."""
    base_key, ready = job.prepared(base, config)
    # Fine-tuning also reads the layers above those that `base` keeps.
    file = Path(config.weights or "").expanduser()
    base_key += fingerprint(np.memmap(file, mode="r")) if file.is_file() else str(config.weights)

    def tune(slot: str, rows: np.ndarray, own: np.ndarray, scratch: Cache) -> Bundle:
        name, load = f"{slot} crops", job.loader([sights[i] for i in rows], own, config)
        pixels = scratch.rows(
            name, name, lambda: job.run(name, _crops, (config, ready), load, len(rows), 0.25)
        )["pixels"]
        network, curves = finetune(
            config,
            pixels,
            labels[rows],
            int(labels.max()) + 1,
            name=f"fine-tuning {slot}",
            devices=job.devices,
            progress=job.progress,
            checkpoints=Checkpoints(scratch.folder / "checkpoints", job.devices, job.progress),
        )
        return join({}, {"network": Bundle(*network.export()), "curves": Bundle({}, curves)})

    networks, curves = [base] * len(slots), {}
    schedule = dataclasses.replace(config.finetune, checkpoint_seconds=0)
    for i, slot in enumerate(slots):
        name, rows = f"fine-tuning {slot}", np.flatnonzero(boxes.present(regions[:, i]))
        if not len(rows):
            continue
        own = regions[rows, i : i + 1]
        data = (keys(sights), rows, own, labels)
        key = (name, base_key, _crop_settings(config), schedule, config.seed, data)
        with job.cache.scratch(key) as scratch:
            tuned = job.cache.value(name, key, functools.partial(tune, slot, rows, own, scratch))
        networks[i] = job.once(
            fingerprint(key), functools.partial(Network.restore, *tuned.piece("network"))
        )
        curves[name] = tuned.piece("curves").arrays
    return tuple(networks), curves


def _crop_settings(config: Config) -> Any:
    features = config.features
    return config.working_size, features.crop_size, features.layer, config.classifier.crops


def _features(shared: Any, batch: Any) -> dict[str, Any]:
    (config, networks, mirror), (canvases, regions) = shared, batch
    return {"features": crop_features(networks, config, canvases, regions, mirror)}


def _crops(shared: Any, batch: Any) -> dict[str, Any]:
    (config, network), (canvases, regions) = shared, batch
    return {"pixels": jnp.round(crops(network, config, canvases, regions)[:, 0]).astype(jnp.uint8)}
