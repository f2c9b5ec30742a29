"""Keeping XLA's CPU compiler from fusing work into a loop where it would run slowly."""

from typing import Any

import jax
import jax.numpy as jnp

from prcnn_jax.core.hardware import current_platform


def stored(arrays: Any) -> Any:
    """The same arrays, computed once and written to memory before they are used.

    On a CPU, what feeds a gather or an argmax is otherwise redone for each element, without
    vector instructions. That compiler drops optimisation barriers before it fuses, but it does
    not fuse across a branch.
    """
    if current_platform() != "cpu":
        return arrays
    always = jax.lax.optimization_barrier(jnp.asarray(True))
    return jax.lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), arrays)
