"""Training the part finder: detectors or a proposal head, then the geometric prior."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import take
from prcnn_jax.core.config import Config
from prcnn_jax.core.images import read_view
from prcnn_jax.core.records import Example, by_photo
from prcnn_jax.detect import mining, priors, windows
from prcnn_jax.detect.windows import Detectors
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.model.features import WindowFeatures, for_each_photo
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.packing import pack_arrays, pack_scorer, unpack_scorer
from prcnn_jax.nets.network import Network
from prcnn_jax.pipeline.job import Job
from prcnn_jax.pipeline.locating import true_sights, window_settings
from prcnn_jax.pipeline.looking import photo_cost
from prcnn_jax.pipeline.sights import Sight, keys
from prcnn_jax.proposals.training import train_head
from prcnn_jax.proposals.views import training_view, view_count
from prcnn_jax.storage.bundle import Bundle, join
from prcnn_jax.storage.cache import Cache, Columns


@dataclasses.dataclass(frozen=True)
class _Lesson:
    """The training set as the finder meets it: an example's sight, with all that is in it."""

    job: Job
    config: Config
    network: Network
    sights: list[Sight]
    objects: np.ndarray
    """[examples, most in a photo, slots, 4]: the example first, then its photo's other animals"""
    depends: Any


def train_finder(
    job: Job, examples: Sequence[Example], parts: tuple[str, ...], network: Network, config: Config
) -> tuple[Finder, dict[str, Columns]]:
    """The finder, and its training curves by name."""
    network_key, ready = job.prepared(network, config)
    sights, objects = true_sights(examples, config), _with_neighbours(examples)
    data = (network_key, keys(sights), objects)
    depends = (data, window_settings(config))
    lesson = _Lesson(job, config, ready, sights, objects, depends)
    learned = config.proposals.method == "learned"
    name, fit = ("proposal head", _fit_head) if learned else ("detectors", _fit_detectors)
    head_settings = (config.working_size, config.learned, config.seed)
    key = (name, data, head_settings) if learned else (name, depends, config.detectors)
    with job.cache.scratch(key) as scratch:
        trained = job.cache.value(name, key, lambda: fit(lesson, scratch))
    prior: Any = None
    if parts and config.search.prior == "mg":
        prior = priors.fit_mixture_prior(objects[:, 0], config.search.components, config.seed)
    elif parts and config.search.prior == "np":
        # The detectors' first pass has them already, so changing the prior costs no pass.
        descriptors = _descriptors(lesson) if learned else trained.piece("roots").arrays["features"]
        prior = priors.build_neighbour_index(descriptors, objects[:, 0])
    seen = frozenset(example.photo.digest for example in examples)
    finder = Finder(
        config, parts, seen, network, unpack_scorer(trained.piece("scorer"), config), prior
    )
    return finder, {name: trained.piece("curves").arrays} if learned else {}


def _with_neighbours(examples: Sequence[Example]) -> np.ndarray:
    true = np.stack([boxes.stack(example.boxes) for example in examples])
    photos = by_photo(examples).values()
    objects = np.zeros((len(true), max(map(len, photos)), *true.shape[1:]), np.float32)
    for animals in photos:
        for turn, i in enumerate(animals):
            objects[i, : len(animals)] = true[np.roll(animals, -turn)]
    return objects


def _fit_head(lesson: _Lesson, scratch: Cache) -> Bundle:
    job, config, examples = lesson.job, lesson.config, len(lesson.sights)
    count = view_count(examples, config.learned)
    order = np.random.default_rng(config.seed).permutation(examples)

    @functools.lru_cache(maxsize=32)
    def photo(i: int) -> tuple[np.ndarray, np.ndarray]:
        sight = lesson.sights[i]
        view = read_view(sight.photo.path, config.working_size, sight.region)
        moved = boxes.reframe(lesson.objects[i], np.array(sight.region, np.float32), view.frame)
        return view.pixels, boxes.intersect(moved, view.frame)

    def load(index: int) -> Any:
        pixels, objects = photo(int(order[index * examples // count]))
        return training_view(pixels, objects, index, config.seed, config.learned)

    name = "feature maps"
    views = scratch.rows(
        name, name, lambda: job.run(name, _maps, lesson.network, load, count, 2, "views")
    )
    head, curves = train_head(
        views["maps"],
        views["targets"],
        lesson.network.module.grid,
        config.learned,
        config.seed,
        job.progress,
    )
    return join({}, {"scorer": pack_scorer(head), "curves": Bundle({}, curves)})


def _maps(network: Network, batch: Any) -> Columns:
    pixels, targets = batch
    maps = network.feature_map(pixels.astype(jnp.float32))
    return {"maps": maps.astype(jnp.float16), "targets": targets}


def _fit_detectors(lesson: _Lesson, scratch: Cache) -> Bundle:
    job, config, settings = lesson.job, lesson.config, lesson.config.detectors
    memory = (settings.memory_mb << 20) // (1 + settings.mining_rounds)

    def mine(name: str, detectors: Detectors | None) -> Bundle:
        roots = []

        def photos() -> Iterator[mining.Rows]:
            shared, count = (config, lesson.network, detectors), len(lesson.sights)
            load = job.loader(lesson.sights, lesson.objects, config, proposals=True)
            for rows, root in job.run(name, _mine, shared, load, count, photo_cost(config)):
                roots.append(root)
                yield from (take(rows, i) for i in range(len(root)))

        kept = pack_arrays(mining.keep_best(photos(), memory))
        return join({}, {"rows": kept, "roots": Bundle({}, {"features": np.concatenate(roots)})})

    detectors, mined = None, []
    for turn in range(1 + settings.mining_rounds):
        name = f"hard negatives {turn}" if turn else "proposals and examples"
        mined.append(scratch.value(name, name, functools.partial(mine, name, detectors)))
        with job.progress.stage(f"detector SVMs {turn}"):
            rounds = [mining.Rows(**bundle.piece("rows").arrays) for bundle in mined]
            detectors, converged = mining.fit_detectors(
                rounds, settings, turn == settings.mining_rounds
            )
    assert detectors is not None
    if not converged:
        job.progress.say(
            "The detectors' solver stopped before it converged; try a lower detectors.c."
        )
    return join({}, {"scorer": pack_scorer(detectors), "roots": mined[0].piece("roots")})


def _mine(shared: Any, batch: Any) -> Any:
    config, network, detectors = shared

    def one(canvas: Canvas, objects: jax.Array) -> Any:
        photo = WindowFeatures(network, config, canvas)
        candidates = jnp.concatenate([objects[0], canvas.proposals])
        targets = windows.targets(candidates, objects, config.detectors)
        if detectors is None:
            picked, priority = mining.pick_first(windows.overlaps(candidates, objects), targets)
            features, root = photo.of(candidates[picked]), photo.descriptors(objects[0, :1])[0]
        else:
            every = photo.of(candidates)
            picked, priority = mining.pick_hard(windows.margins(detectors, every), targets)
            features, root = every[picked], jnp.zeros(0)
        return mining.Rows(features.astype(jnp.float16), targets[picked], priority, picked), root

    return for_each_photo(one)(*batch)


def _descriptors(lesson: _Lesson) -> np.ndarray:
    job, name, shared = lesson.job, "neighbour index", (lesson.config, lesson.network)
    count, load = len(lesson.sights), job.loader(lesson.sights, lesson.objects, lesson.config)
    return job.cache.rows(
        name, (name, lesson.depends), lambda: job.run(name, _describe, shared, load, count, 2)
    )["features"]


def _describe(shared: Any, batch: Any) -> dict[str, Any]:
    def one(canvas: Canvas, objects: jax.Array) -> jax.Array:
        return WindowFeatures(shared[1], shared[0], canvas).descriptors(objects[0, :1])[0]

    return {"features": for_each_photo(one)(*batch)}
