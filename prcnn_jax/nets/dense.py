"""Flax's dense layer, set up for products in either float32 or bfloat16."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from prcnn_jax.core.hardware import precision_of


def dense(
    features: int, dtype: Any, result: Any = jnp.float32, kind: Any = nn.Dense, **fields: Any
) -> nn.Dense:
    """The factors are rounded to `dtype`, and their product to `result`.

    The bias stays float32, since its gradient is a sum over all rows.
    """
    return kind(
        features,
        precision=precision_of(dtype),
        promote_dtype=lambda x, w, b, **_: (x.astype(dtype), w.astype(dtype), b),
        dot_general=functools.partial(jax.lax.dot_general, preferred_element_type=result),
        **fields,
    )
