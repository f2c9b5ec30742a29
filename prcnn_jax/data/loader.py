"""Feeding devices: items are loaded on all cores, in order, ahead of their use."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from prcnn_jax.core.batches import CORES, prefetch, stack

type Feed = Callable[[Callable[[int], Any], Int[np.ndarray, "batches rows"]], Iterable[Any]]
"""Given a loader of one item's arrays and a table of item numbers, yields a batch for each row."""


@functools.cache
def import_tensorflow() -> Any:
    """TensorFlow takes seconds to import and would claim the accelerator, so it comes late."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"  # It warns whenever a batch waits for the device.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import tensorflow as tf

    for kind in ("GPU", "TPU"):
        if tf.config.get_visible_devices(kind):
            tf.config.set_visible_devices([], kind)
    return tf


def tf_batches(load: Callable[[int], Any], plan: Int[np.ndarray, "batches rows"]) -> Iterator[Any]:
    """The feed of every pass over a data set."""
    tf = import_tensorflow()
    first, structure = jax.tree.flatten(load(int(plan[0, 0])))
    failures: list[BaseException] = []

    def load_leaves(index: np.ndarray) -> list[Any]:
        # TensorFlow would wrap an exception in one of its own, and log a traceback.
        try:
            return first if failures or index == plan[0, 0] else jax.tree.leaves(load(int(index)))
        except Exception as error:
            failures.append(error)
            return first

    @tf.autograph.experimental.do_not_convert
    def load_tensors(index: Any) -> tuple[Any, ...]:
        types = [np.asarray(leaf).dtype for leaf in first]
        return tuple(tf.nest.flatten(tf.numpy_function(load_leaves, [index], types)))

    # Nothing here is left to the autotuner, and a pass's end could wait a minute for it to wake.
    options = tf.data.Options()
    options.autotune.enabled = False
    batches = (
        tf.data.Dataset.from_tensor_slices(plan.ravel())
        .map(load_tensors, num_parallel_calls=CORES, deterministic=True)
        .batch(plan.shape[1])
        .prefetch(2)
        .with_options(options)
    )
    try:
        for leaves in batches.as_numpy_iterator():
            if failures:
                raise failures[0]
            yield jax.tree.unflatten(structure, leaves)
    finally:
        failures.append(GeneratorExit())  # Loads that are still queued return at once.


def thread_batches(
    load: Callable[[int], Any], plan: Int[np.ndarray, "batches rows"]
) -> Iterator[Any]:
    """The same batches from plain threads, for a machine without TensorFlow."""
    items = prefetch(load, plan.ravel().tolist(), 2 * plan.shape[1] + CORES)
    return map(stack, itertools.batched(items, plan.shape[1]))
