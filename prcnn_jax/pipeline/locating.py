"""The part finder over a data set, in two cached stages: scoring windows, then the search."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from prcnn_jax.core import boxes
from prcnn_jax.core.config import Config
from prcnn_jax.core.records import Example, Photo
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.model.features import WindowFeatures, for_each_photo
from prcnn_jax.model.finder import Finder, Windows, choose, locate, score_windows, with_root
from prcnn_jax.model.packing import pack_finder, pack_scorer
from prcnn_jax.pipeline.job import Job
from prcnn_jax.pipeline.looking import Looker, photo_cost
from prcnn_jax.pipeline.sights import Sight, is_large, keys, region_around, to_original
from prcnn_jax.storage.bundle import Bundle
from prcnn_jax.storage.cache import Columns, fingerprint

_SEARCH_COST = 0.25


class Scored(NamedTuple):
    sights: Sequence[Sight]
    columns: Columns
    key: str

    def best_overlap(self, true: Float[np.ndarray, "n slots 4"]) -> Float[np.ndarray, "n slots"]:
        """Each true box's best IoU with a window that is a candidate for it."""

        def one(i: int) -> np.ndarray:
            frame, region = self.columns["frame"][i], self.sights[i].region
            overlap = boxes.pairwise_iou(
                true[i], to_original(self.columns["boxes"][i], frame, region)
            )
            return np.max(overlap * np.isfinite(self.columns["log_scores"][i]), axis=1)

        return np.stack([one(i) for i in range(len(true))])


def window_settings(config: Config) -> Any:
    """The settings that a photo's windows and their features depend on."""
    proposals = dataclasses.replace(config.proposals, backbone=None, weights=None)
    return config.working_size, config.features, proposals, config.learned.input_size


def true_sights(examples: Sequence[Example], config: Config) -> list[Sight]:
    """Where to look when the object's box is known."""
    roots = boxes.stack([example.boxes[0] for example in examples])
    return [
        Sight(example.photo, region_around(root, example.photo.frame, config))
        for example, root in zip(examples, roots, strict=True)
    ]


def found_sights(job: Job, finder: Finder, photos: Sequence[Photo]) -> list[Sight]:
    """Where to look when it is not: large photos are zoomed into, as prediction does."""
    large = [photo for photo in photos if is_large(photo.frame, finder.config)]
    regions = {}
    if large:
        name, (network_key, ready) = "zooming in", _prepared(job, finder)

        def zoom() -> Bundle:
            looker = Looker(locate, ready, finder.config, job.devices, len(large))
            found = []
            with job.progress.stage(name, len(large), "photos") as meter:
                for look in looker.look(photo.path for photo in large):
                    if isinstance(look, Exception):
                        raise look
                    found.append(look.view.region)
                    meter.advance()
            return Bundle({"regions": found}, {})

        depends = (name, network_key, pack_finder(finder), [photo.digest for photo in large])
        found = job.cache.value(name, depends, zoom).facts["regions"]
        regions = dict(zip(large, map(tuple, found), strict=True))
    return [Sight(photo, regions.get(photo, photo.frame)) for photo in photos]


def score(
    job: Job, finder: Finder, sights: Sequence[Sight], roots: Float[np.ndarray, "n 4"]
) -> Scored:
    """Score every window. `roots`, the true boxes, serve only a later search with the box given."""
    name, config, (network_key, ready) = "window scores", finder.config, _prepared(job, finder)
    load = job.loader(sights, roots, config, proposals=True)
    key = fingerprint(
        name, network_key, window_settings(config), pack_scorer(finder.scorer), keys(sights), roots
    )
    shared, cost = dataclasses.replace(ready, prior=None), photo_cost(config)
    columns = job.cache.rows(
        name, key, lambda: job.run(name, _score, shared, load, len(roots), cost)
    )
    return Scored(sights, columns, key)


def search(
    job: Job, finder: Finder, scored: Scored, box_given: bool
) -> tuple[Float[np.ndarray, "n slots 4"], Float[np.ndarray, " n"]]:
    """The boxes found, in the originals' pixels, and how likely each photo is to hold an animal."""
    name = f"search, box {'given' if box_given else 'unknown'}"
    ready, count = _prepared(job, finder)[1], len(scored.sights)

    def load(i: int) -> Windows:
        row = {column: rows[i] for column, rows in scored.columns.items()}
        windows = Windows(*(row[field] for field in Windows._fields))
        return with_root(windows, row["root"], row["root_descriptor"]) if box_given else windows

    found = job.cache.rows(
        name,
        ("search", box_given, scored.key, finder.config.search, finder.prior),
        lambda: job.run(name, _search, ready, load, count, _SEARCH_COST),
    )
    frames, regions = scored.columns["frame"], np.array([sight.region for sight in scored.sights])
    return to_original(found["boxes"], frames[:, None], regions[:, None]), found["presence"]


def _prepared(job: Job, finder: Finder) -> tuple[str, Finder]:
    key, network = job.prepared(finder.network, finder.config)
    return key, dataclasses.replace(finder, network=network)


def _score(finder: Finder, batch: Any) -> Columns:
    def one(canvas: Canvas, root: jax.Array) -> dict[str, Any]:
        photo = WindowFeatures(finder.network, finder.config, canvas)
        given = {"root": root, "root_descriptor": photo.descriptors(root[None])[0]}
        return score_windows(finder, photo)._asdict() | given | {"frame": canvas.frame}

    return for_each_photo(one)(*batch)


def _search(finder: Finder, windows: Windows) -> Columns:
    return choose(finder, windows)._asdict()
