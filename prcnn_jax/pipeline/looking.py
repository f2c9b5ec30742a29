"""Streaming photos through a compiled model, with a closer look at small animals in large ones."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from prcnn_jax.core import boxes
from prcnn_jax.core.batches import CORES, prefetch, stack, take
from prcnn_jax.core.config import Config
from prcnn_jax.core.devices import Devices
from prcnn_jax.core.errors import PhotoError
from prcnn_jax.core.images import Source, View, read_view
from prcnn_jax.core.records import Box
from prcnn_jax.model.canvas import Canvas
from prcnn_jax.model.finder import PRESENT
from prcnn_jax.pipeline import sights
from prcnn_jax.pipeline.job import batch_size, one_behind

_ZOOMS = 2
_SAME_REGION = 0.5


class Look(NamedTuple):
    source: Source
    view: View
    canvas: Canvas
    answer: Any = None
    """The function's result for this photo. It has `boxes` and `presence`."""
    found: Any = None
    """The answer's boxes in the original's pixels."""

    @property
    def photo_frame(self) -> Box:
        width, height = self.view.photo_size
        return (0.0, 0.0, float(width), float(height))


def photo_cost(config: Config) -> float:
    """About how many crops' worth of device memory the finder takes for one photo."""
    if config.proposals.method == "learned":
        return 4
    return 256 if config.features.pooling == "warp" else 32


class Looker:
    """Runs `function(shared, canvases)` on photos. `finding` is the finder's settings, if any."""

    def __init__(
        self,
        function: Callable[[Any, Canvas], Any],
        shared: Any,
        config: Config,
        devices: Devices,
        count: int,
        finding: bool = True,
    ) -> None:
        self._step, self._shared = devices.pmap(function), devices.replicate(shared)
        self._config, self._devices, self._finding = config, devices, finding
        self._size = batch_size(devices, photo_cost(config) if finding else 4, count)

    def look(self, sources: Iterable[Source]) -> Iterator[Look | PhotoError]:
        """One result a photo, in order. Decoding runs ahead of the device."""
        for batch in self._answered((source, None) for source in sources):
            if self._finding:
                batch = self._again(batch, self._where_else)
                for _ in range(_ZOOMS):
                    batch = self._again(batch, self._closer)
            yield from batch

    def _where_else(self, look: Look) -> list[Box]:
        """Nothing was seen: a small animal may still show in a tile, or round the best guess."""
        frame = look.photo_frame
        if look.answer.presence >= PRESENT or not sights.is_large(frame, self._config):
            return []
        return [*sights.tiles(frame), sights.region_around(look.found[0], frame, self._config)]

    def _closer(self, look: Look) -> list[Box]:
        frame = look.photo_frame
        if look.answer.presence < PRESENT or not sights.is_large(frame, self._config):
            return []
        wanted = sights.region_around(look.found[0], frame, self._config)
        same = boxes.iou(np.array(wanted), np.array(look.view.region)) >= _SAME_REGION
        # The whole photo has been looked at already.
        return [] if same or wanted == frame else [wanted]

    def _again(
        self, batch: list[Look | PhotoError], regions: Callable[[Look], list[Box]]
    ) -> list[Look | PhotoError]:
        """Replace each look by the best among its further regions, where it has any."""
        wanted = [
            [(look.source, region) for region in regions(look)] if isinstance(look, Look) else []
            for look in batch
        ]
        if not any(wanted):
            return batch
        looks = itertools.chain.from_iterable(self._answered(itertools.chain(*wanted)))

        def presence(look: Look | PhotoError) -> float:
            return look.answer.presence if isinstance(look, Look) else -1.0

        return [
            max(itertools.islice(looks, len(more)), key=presence, default=first)
            for first, more in zip(batch, wanted, strict=True)
        ]

    def _answered(
        self, requests: Iterable[tuple[Source, Box | None]]
    ) -> Iterator[list[Look | PhotoError]]:
        read = prefetch(self._read, requests, self._size + CORES)
        batches = iter(lambda: list(itertools.islice(read, self._size)), [])
        for batch, result in one_behind((batch, self._start(batch)) for batch in batches):
            finished = self._finish([look for look in batch if isinstance(look, Look)], result)
            yield [next(finished) if isinstance(look, Look) else look for look in batch]

    def _start(self, batch: Sequence[Look | PhotoError]) -> Any:
        canvases = [look.canvas for look in batch if isinstance(look, Look)]
        if not canvases:
            return None
        side = max(len(canvas.pixels) for canvas in canvases)
        canvases += canvases[:1] * (self._size - len(canvases))
        return self._step(self._shared, stack([sights.widen(c, side) for c in canvases]))

    def _finish(self, looks: Sequence[Look], result: Any) -> Iterator[Look]:
        answers = self._devices.collect(result)
        frames, regions = stack([(x.canvas.frame, np.array(x.view.region)) for x in looks])
        found = sights.to_original(answers.boxes[: len(looks)], frames[:, None], regions[:, None])
        for look, answer, own in zip(
            looks, (take(answers, i) for i in range(len(looks))), found, strict=True
        ):
            yield look._replace(answer=answer, found=own)

    def _read(self, request: tuple[Source, Box | None]) -> Look | PhotoError:
        source, region = request
        try:
            view = read_view(source, lambda seen: sights.view_side(seen, self._config), region)
        except PhotoError as error:
            return error
        propose = sights.selective_search if self._finding else None
        return Look(source, view, sights.to_canvas(view, self._config, propose))
