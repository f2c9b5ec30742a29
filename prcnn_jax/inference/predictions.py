"""`predict`: a stream of files or arrays, to a `Prediction` for each."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import CORES, prefetch
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError, PhotoError
from prcnn_jax.core.images import Source
from prcnn_jax.core.records import ClassScore, Prediction
from prcnn_jax.inference.predictor import Recognition, recognise
from prcnn_jax.inference.regions import Region
from prcnn_jax.inference.runner import Runner
from prcnn_jax.model.model import Model
from prcnn_jax.model.types import Canvas

_CROPS_COST = 4
"""The batch must also fit a photo's crops, however little the scorer takes."""
_BATCHES_AT_ONCE = 2
"""One has the device while the other is between steps on the host."""


class Evidence(NamedTuple):
    """What a prediction was made from: a row of its batch."""

    batch: Recognition
    row: int


class _Opened(NamedTuple):
    region: Region
    canvas: Canvas


type Result = tuple[Prediction, Evidence | None]


def predict(
    model: Model, photos: Iterable[Source] | Source, top: int = 5, devices: Devices | None = None
) -> list[Prediction]:
    """One prediction for each path or uint8 RGB array, in order, with its `top` classes.

    A photo that cannot be read gets the status `error`; the others are still answered.
    """
    one = isinstance(photos, str | os.PathLike) or (
        isinstance(photos, np.ndarray) and photos.ndim < 4
    )
    sources: list[Any] = [photos] if one else list(photos)  # type: ignore[arg-type]
    return [prediction for prediction, _ in predictions(model, sources, top, devices)]


def predictions(
    model: Model, photos: Sequence[Source], top: int, devices: Devices | None = None
) -> Iterator[Result]:
    """Each answer as it comes. Decoding runs ahead of the devices."""
    if top < 1:
        raise InputError(f"top={top}: ask for at least one class.")
    finder, runner = model.finder, Runner(devices or Devices.select(), model.precision)
    size = runner.batch_size(len(photos), max(finder.scorer.cost, _CROPS_COST))
    runner = replace(runner, fixed_batch=size)

    def open_photo(source: Source) -> _Opened | PhotoError:
        try:
            region, view = Region.open(source, finder.working_size)
        except PhotoError as error:
            return error
        return _Opened(region, region.canvas(view, runner.propose(finder.scorer)))

    def answer(batch: Sequence[_Opened | PhotoError]) -> list[Result]:
        opened = [photo for photo in batch if isinstance(photo, _Opened)]
        try:
            results = _results(runner, model, opened, top) if opened else iter(())
            return [next(results) if isinstance(x, _Opened) else _failure(model, x) for x in batch]
        except PhotoError as error:  # A file changed before it was read again for a zoom.
            alone = [[error]] if len(batch) == 1 else [[photo] for photo in batch]
            return [result for one in alone for result in answer(one)]

    batches = itertools.batched(prefetch(open_photo, photos, size + CORES), size)
    answered = prefetch(answer, batches, _BATCHES_AT_ONCE, _BATCHES_AT_ONCE)
    for number, (prediction, evidence) in enumerate(itertools.chain.from_iterable(answered)):
        photo = photos[number]
        name = f"array {number}" if isinstance(photo, np.ndarray) else os.fspath(photo)
        yield replace(prediction, image=name), evidence


def _results(runner: Runner, model: Model, opened: list[_Opened], top: int) -> Iterator[Result]:
    regions, canvases = zip(*opened, strict=True)
    batch = recognise(runner.holding(regions, canvases), model, regions)
    probabilities = batch.answers.probabilities[:, 0]
    ranked = np.argsort(-probabilities, kind="stable")[:, :top].tolist()
    found = batch.detections.reported.astype(float).round(2)
    for row, status in enumerate(batch.statuses):
        classes = (ClassScore(model.classes[i], float(probabilities[row, i])) for i in ranked[row])
        named = dict(zip(model.slots, boxes.unstack(found[row]), strict=True))
        yield Prediction("", tuple(classes), named, status), Evidence(batch, row)


def _failure(model: Model, error: PhotoError) -> Result:
    return Prediction("", (), dict.fromkeys(model.slots), "error", str(error)), None
