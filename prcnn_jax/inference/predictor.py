"""The one path from photo to answer: locate, embed, classify.

Prediction, evaluation and the classifier's training all call these. Only their runners differ.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from prcnn_jax.classify import Classifier
from prcnn_jax.core import boxes
from prcnn_jax.core.batches import concatenate, take
from prcnn_jax.inference.regions import Region, to_canvas, to_photo
from prcnn_jax.inference.runner import Runner, Task
from prcnn_jax.model import finder as finding
from prcnn_jax.model import model as steps
from prcnn_jax.model.embedder import Embedder
from prcnn_jax.model.finder import Finder
from prcnn_jax.model.model import STATUSES, Answers, Embeddings, Model
from prcnn_jax.model.scorers.protocol import Scorer
from prcnn_jax.model.types import Candidates, Instances
from prcnn_jax.model.windows import for_each_photo
from prcnn_jax.storage.cache import Columns

_SHIFT, _STRETCH = 0.06, 0.12


class Detections(NamedTuple):
    """Each photo's animals, on the canvas of the region that they were found in."""

    regions: Sequence[Region]
    instances: Instances

    @classmethod
    def given(cls, regions: Sequence[Region], true: Float[np.ndarray, "n slots 4"]) -> Self:
        """True boxes, in the photos' pixels, in place of found ones."""
        return cls(regions, Instances.given(to_canvas(regions, true)))

    @property
    def frames(self) -> Float[np.ndarray, "n 4"]:
        return boxes.stack([region.frame for region in self.regions])

    @property
    def best_guess(self) -> Float[np.ndarray, "n slots 4"]:
        """The most prominent animal's boxes, in the photos' pixels."""
        return to_photo(self.regions, self.instances.boxes[:, 0])

    @property
    def reported(self) -> Float[np.ndarray, "n slots 4"]:
        """The same, with no boxes where no animal was seen."""
        return self.best_guess * self.instances.mask[:, 0, None, None]

    def crop_boxes(self, embedder: Embedder) -> Float[np.ndarray, "n crops 4"]:
        """The box that each crop of that animal is cut round, in the photos' pixels."""
        found, frames = self.instances.boxes[:, 0], self.frames
        return to_photo(self.regions, np.stack([c.box(found, frames) for c in embedder.crops], 1))


class Recognition(NamedTuple):
    detections: Detections
    embeddings: Embeddings
    answers: Answers

    @property
    def statuses(self) -> list[Any]:
        return [STATUSES[index] for index in self.answers.status[:, 0].tolist()]


def recognise(
    runner: Runner, model: Model, regions: Sequence[Region], name: str = "crops"
) -> Recognition:
    detections = locate(runner, model.finder, regions)
    embeddings = embed(runner, model.embedder, detections, name)
    answers = classify(runner, model.classifier, embeddings, detections)
    return Recognition(detections, embeddings, answers)


def locate(runner: Runner, finder: Finder, regions: Sequence[Region]) -> Detections:
    """Search each region. In a large photo, go on to its tiles or zoom in, up to twice."""
    found = search(runner, finder, regions)
    large = [i for i, region in enumerate(regions) if region.in_large_photo]
    for further in (Region.tiles, Region.zoom, Region.zoom) if large else ():
        roots, seen = found.best_guess[:, 0], found.instances.mask[:, 0]
        wanted = [(i, more) for i in large for more in further(found.regions[i], roots[i], seen[i])]
        if wanted:
            photos, more = zip(*wanted, strict=True)
            found = _replaced(found, photos, search(runner, finder, more))
    return found


def score(runner: Runner, scorer: Scorer, regions: Sequence[Region]) -> Candidates:
    task = Task("window scores", _score, (scorer,), scorer.cost, regions, scorer=scorer)
    return Candidates(**runner.run(task))


def describe(
    runner: Runner, scorer: Scorer, regions: Sequence[Region], roots: Float[np.ndarray, "n 4"]
) -> Float[np.ndarray, "n d"]:
    """The descriptors of known objects' boxes, which are in canvas pixels."""
    task = Task("object descriptors", _describe, (scorer,), 2, regions, roots)
    return runner.run(task)["descriptor"]


def search(
    runner: Runner, finder: Finder, regions: Sequence[Region], roots: np.ndarray | None = None
) -> Detections:
    """Score each region's candidates and choose among them. `roots` are given objects' boxes."""
    scorer = finder.scorer
    runner = runner if scorer.cost else runner.uncached()
    candidates = score(runner, scorer, regions)
    if roots is not None and finder.geometry.needs_descriptors:
        candidates = candidates._replace(descriptor=describe(runner, scorer, regions, roots))
    name = f"search, box {'unknown' if roots is None else 'given'}"
    task = Task(name, _choose, (scorer, finder.geometry), 0, regions, (candidates, roots))
    return Detections(regions, Instances(**runner.run(task)))


def embed(
    runner: Runner,
    embedder: Embedder,
    detections: Detections,
    name: str,
    view: int = 0,
    seed: int = 0,
) -> Embeddings:
    """Training adds views: odd ones are mirrored, and from the third on the boxes are jittered."""
    found, frames = detections.instances.boxes, detections.frames
    if view >= 2:
        found, frames = _jittered(found, (seed, view)), _jittered(frames, (seed, view))
    crops = embedder.regions(found, frames).astype(np.float32)
    rows, cost = (crops, np.full(len(crops), view % 2 == 1)), crops[0, ..., 0].size
    features = runner.run(Task(name, _embed, (embedder,), cost, detections.regions, rows))
    return Embeddings(features["features"], boxes.present(crops))


def classify(
    runner: Runner, classifier: Classifier, embeddings: Embeddings, detections: Detections
) -> Answers:
    rows = (*embeddings, detections.instances.scores)
    task = Task("classes", _classify, (classifier,), 0, detections.regions, rows)
    return Answers(**runner.uncached().run(task))


def _jittered(found: np.ndarray, seed: Sequence[int]) -> np.ndarray:
    shift, stretch = np.random.default_rng(seed).normal(size=(2, *found.shape[:-1], 2))
    sides = boxes.sides(found)
    centres = boxes.centres(found) + _SHIFT * shift * sides
    return boxes.from_centres(centres, sides * np.exp(_STRETCH * stretch))


def _replaced(first: Detections, photos: Sequence[int], more: Detections) -> Detections:
    """`first`, with each of `photos` replaced by the best of its rows in `more`."""
    rows, scores = np.arange(len(first.regions)), more.instances.scores[:, 0]
    for photo, own in itertools.groupby(range(len(photos)), photos.__getitem__):
        rows[photo] = len(rows) + max(own, key=scores.__getitem__)
    regions = [*first.regions, *more.regions]
    both = concatenate([first.instances, more.instances])
    return Detections([regions[row] for row in rows], take(both, rows))


# What the devices run.


def _score(pieces: Any, batch: Any) -> Columns:
    return finding.score(pieces[0], batch[0])._asdict()


def _describe(pieces: Any, batch: Any) -> Columns:
    return {"descriptor": for_each_photo(pieces[0].describe)(*batch)}


def _choose(pieces: Any, batch: Any) -> Columns:
    candidates, roots = batch[1]
    candidates = candidates if roots is None else finding.with_root(candidates, roots)
    return finding.choose(pieces[0], pieces[1], candidates)._asdict()


def _embed(pieces: Any, batch: Any) -> Columns:
    return {"features": pieces[0].embed(batch[0], *batch[1])}


def _classify(pieces: Any, batch: Any) -> Columns:
    return steps.classify(*pieces, *batch[1])._asdict()
