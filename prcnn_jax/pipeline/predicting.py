"""`predict`: photos to named species and boxes."""

import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from prcnn_jax.core import boxes
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import InputError, PhotoError
from prcnn_jax.core.images import Source
from prcnn_jax.core.records import ClassScore, Prediction
from prcnn_jax.model.model import Model, recognise, status
from prcnn_jax.pipeline.looking import Look, Looker

# A model goes to the devices once, however many calls use it.
_ON_DEVICES: "weakref.WeakKeyDictionary[Model, dict[Devices, Any]]" = weakref.WeakKeyDictionary()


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
) -> Iterator[tuple[Prediction, Look | None]]:
    """Each answer as it comes, with what it was made from."""
    if top < 1:
        raise InputError(f"top={top}: ask for at least one class.")
    devices = devices or Devices.select()
    held = _ON_DEVICES.setdefault(model, {})
    if devices not in held:
        held[devices] = devices.replicate(model.with_dtype(devices.dtype(model.config.precision)))
    finding = model.finder is not None
    looker = Looker(recognise, held[devices], model.config, devices, len(photos), finding)
    for number, (photo, look) in enumerate(zip(photos, looker.look(photos), strict=True)):
        name = f"array {number}" if isinstance(photo, np.ndarray) else os.fspath(photo)
        if isinstance(look, PhotoError):
            yield Prediction(name, (), dict.fromkeys(model.slots), "error", str(look)), None
        else:
            yield _prediction(model, name, look, top), look


def _prediction(model: Model, name: str, look: Look, top: int) -> Prediction:
    answer = look.answer
    verdict = status(answer.presence, answer.verdict.sure)
    probabilities, found = answer.verdict.probabilities, look.found.astype(float).round(2)
    ranked = np.argsort(-probabilities, kind="stable")[:top]
    if verdict == "no_animal":
        # The classifier's are probabilities given an animal, and there hardly is one.
        probabilities, found = probabilities * answer.presence, np.zeros_like(found)
    return Prediction(
        name,
        tuple(ClassScore(model.classes[i], float(probabilities[i])) for i in ranked),
        dict(zip(model.slots, boxes.unstack(found), strict=True)),
        verdict,
    )
