"""Padding rows to whole batches, and preparing items ahead of their use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pad_rows(rows: Any, multiple: int, mode: str = "constant") -> Any:
    """A NumPy or JAX array, padded to a multiple of `multiple` rows."""
    padding = [(0, -len(rows) % multiple)] + [(0, 0)] * (rows.ndim - 1)
    return rows.__array_namespace__().pad(rows, padding, mode) if padding[0][1] else rows


def batch_plan(count: int, size: int) -> Int[np.ndarray, "batches size"]:
    """The item numbers of equal batches. The last item fills the last batch."""
    return pad_rows(np.arange(count), size, "edge").reshape(-1, size)


def prefetch[Item, Ready](
    prepare: Callable[[Item], Ready], items: Iterable[Item], depth: int, threads: int = CORES
) -> Iterator[Ready]:
    """`map` in threads, in order, at most `depth` items ahead of the one that is handed over."""
    pending: deque[Future[Ready]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(prepare, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def stack(items: Sequence[Any]) -> Any:
    """Trees of arrays as one tree with a leading axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *items)


def concatenate(batches: Iterable[Any]) -> Any:
    """Trees of arrays joined along their leading axis."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


def take(batch: Any, rows: Any) -> Any:
    """The same rows of every array in a tree."""
    return jax.tree.map(lambda leaf: leaf[rows], batch)
