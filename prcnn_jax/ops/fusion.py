"""Keeping XLA from fusing work into a loop where it would run slowly."""

from typing import Any

import jax
import jax.numpy as jnp

from prcnn_jax.core.hardware import for_platform


def materialize(arrays: Any) -> Any:
    """The same arrays, computed once and written to memory before they are used.

    What feeds a gather or a reduction is otherwise redone for each element. The CPU's compiler
    drops optimisation barriers before it fuses, but it does not fuse across a branch.
    """
    if for_platform(cpu=False, accelerator=True):
        return jax.lax.optimization_barrier(arrays)
    always = jax.lax.optimization_barrier(jnp.asarray(True))
    return jax.lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), arrays)
