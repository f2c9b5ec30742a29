"""The input pipeline: JPEG files to batches of padded uint8 canvases."""

import importlib.util
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from prcnn_jax.core.batches import CORES
from prcnn_jax.core.images import read_view
from prcnn_jax.data.loader import tf_batches, thread_batches

from .harness import Case, Options

_BATCH = 8


def cases(options: Options) -> Iterator[Case]:
    # A large photo goes to the device at twice the working size.
    sizes = [(500, 500, 16)] if options.quick else [(500, 500, 512), (4000, 1000, 32)]
    for width, side, count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            yield _case(Path(folder) / "photo.jpg", width, side, count)


def _case(path: Path, width: int, side: int, count: int) -> Case:
    random, height = np.random.default_rng(0), width * 3 // 4
    scene = cv2.resize(
        random.random((30, 40, 3)) * 235, (width, height), interpolation=cv2.INTER_CUBIC
    )
    cv2.imwrite(
        str(path), (scene + 20 * random.random((height, width, 1))).clip(0, 255).astype(np.uint8)
    )
    plan = np.arange(count).reshape(-1, _BATCH)
    with_tensorflow = importlib.util.find_spec("tensorflow") is not None
    feed = tf_batches if with_tensorflow else thread_batches

    def load_with_opencv(_: int) -> np.ndarray:
        flag = cv2.IMREAD_REDUCED_COLOR_4 if width >= 4 * side else cv2.IMREAD_COLOR
        pixels = cv2.cvtColor(cv2.imread(str(path), flag), cv2.COLOR_BGR2RGB)
        return cv2.copyMakeBorder(pixels, 0, side - len(pixels), 0, 0, cv2.BORDER_CONSTANT)

    def opencv() -> np.ndarray:
        with ThreadPoolExecutor(CORES) as pool:
            photos = pool.map(load_with_opencv, plan.ravel())
            return _last(np.stack([next(photos) for _ in row]) for row in plan)

    return Case(
        "input",
        f"{count} photos of {width} x {height}, {'tf.data' if with_tensorflow else 'threads'}",
        lambda: _last(feed(lambda _: read_view(path, side).on_canvas(side), plan)),
        {"OpenCV in threads": opencv},
        agree=lambda ours, theirs: np.abs(ours.astype(int) - theirs).mean() < 1,
        items=count,
    )


def _last(batches: Iterable[Any]) -> Any:
    for batch in batches:
        last = batch
    return last
