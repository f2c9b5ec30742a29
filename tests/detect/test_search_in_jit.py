"""XLA once miscompiled the search on a CPU when other gathers stood in the same program."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prcnn_jax as prcnn
from prcnn_jax.detect.search import search_all_triples

RANDOM = np.random.default_rng(0)
CORNERS = RANDOM.uniform(0, 300, (4, 200, 2))
BOXES = np.float32(np.concatenate([CORNERS, CORNERS + RANDOM.uniform(20, 250, CORNERS.shape)], -1))
SCORES = np.float32(-RANDOM.exponential(1, (4, 3, 200)))


def mixture(*shape):
    covariances = np.broadcast_to(0.02 * np.eye(4, dtype="f4"), (*shape, 4, 4))
    means = np.float32(RANDOM.uniform(0.2, 0.8, (*shape, 4)))
    return prcnn.MixturePrior(np.full(shape, 1 / shape[-1], "f4"), means, covariances)


PRIORS = {
    "null": {"epsilon": math.inf},
    "box": {},
    "mg": {"prior": mixture(2, 4)},
    "np": {"prior": mixture(4, 2, 1)},
}


@pytest.mark.parametrize("prune", [True, False])
@pytest.mark.parametrize("prior", PRIORS)
def test_the_search_inside_a_callers_jit_equals_the_search_alone(prior, prune):
    @jax.jit
    def program(boxes, scores, table, at):
        found = prcnn.search(boxes, scores, prune=prune, **PRIORS[prior])
        return found, [jnp.take(table, jnp.array([at + i]), mode="clip") for i in range(7)]

    inside, _ = program(BOXES, SCORES, jnp.arange(99.0), 3)
    alone = prcnn.search(BOXES, SCORES, prune=prune, **PRIORS[prior])
    np.testing.assert_array_equal(inside.index, alone.index)
    np.testing.assert_allclose(inside.score, alone.score, atol=1e-5)
    if prune:
        every = search_all_triples(BOXES, SCORES, **PRIORS[prior])
        np.testing.assert_array_equal(inside.index, every.index)
