import jax
import numpy as np
import pytest

from prcnn_jax.detect.priors import (
    build_neighbour_index,
    fit_mixture_prior,
    neighbour_prior,
    relative_geometry,
)


def examples(count, seed=0):
    """Roots with a part to the left or right, and a second part that is never there."""
    rng = np.random.default_rng(seed)
    centre = np.where(np.arange(count)[:, None] % 4, [0.2, 0.3], [0.8, 0.3])
    geometry = np.c_[centre, np.full((count, 2), [0.2, 0.4])] + rng.normal(0, 0.02, (count, 4))
    near, size = rng.uniform(0, 50, (count, 2)), rng.uniform(50, 300, (count, 2))
    corners = [near + (geometry[:, :2] + sign * geometry[:, 2:] / 2) * size for sign in (-1, 1)]
    boxes = np.stack([np.c_[near, near + size], np.hstack(corners), np.zeros((count, 4))], axis=1)
    return boxes, geometry


def assert_sound(prior):
    assert all(np.isfinite(leaf).all() for leaf in prior)
    np.testing.assert_allclose(np.sum(prior.weights, axis=-1), 1, rtol=1e-5)
    assert (np.linalg.eigvalsh(prior.covariances) > 0.03**2).all()


def test_geometry_is_the_centre_and_size_in_the_roots_units():
    geometry = relative_geometry(np.array([20.0, 30, 40, 70]), np.array([10.0, 20, 110, 220]))
    np.testing.assert_allclose(geometry, [0.2, 0.15, 0.2, 0.2])


def test_the_mixture_finds_both_places_and_skips_missing_boxes():
    boxes, geometry = examples(400)
    boxes[:40, 0] = boxes[40:80, 1] = 0
    weights, means, covariances = fit_mixture_prior(boxes, 2, seed=0)
    rare, common = np.argsort(weights[0])
    assert isinstance(means, np.ndarray)
    np.testing.assert_allclose(weights[0, [rare, common]], [0.25, 0.75], atol=1e-3)
    np.testing.assert_allclose(means[0, rare], geometry[80::4].mean(axis=0), atol=1e-4)
    assert (np.linalg.eigvalsh(covariances[0]) < 0.03**2).all()
    assert (np.linalg.eigvalsh(covariances[1]) > 0.2**2).all()


@pytest.mark.parametrize("count", [0, 2])
def test_too_few_examples_give_a_broad_prior(count):
    boxes, _ = examples(count)
    assert_sound(fit_mixture_prior(boxes, 4, seed=0))
    index = build_neighbour_index(np.zeros((count, 8)), boxes)
    assert_sound(jax.jit(neighbour_prior, static_argnums=2)(index, np.zeros(8), 20))


def test_no_parts():
    boxes = examples(5)[0][:, :1]
    assert fit_mixture_prior(boxes, 3, seed=0).covariances.shape == (0, 3, 4, 4)
    index = build_neighbour_index(np.ones((5, 8)), boxes)
    assert jax.eval_shape(lambda: neighbour_prior(index, np.ones(8), 3)).means.shape == (0, 1, 4)


def test_neighbours_are_the_nearest_by_cosine_that_have_the_part():
    rng = np.random.default_rng(1)
    boxes, geometry = examples(100)
    boxes[::3, 1] = 0
    descriptors, queries = rng.normal(size=(100, 16)), rng.normal(size=(2, 16))
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    index = build_neighbour_index(descriptors * rng.uniform(1, 1e5, (100, 1)), boxes)
    prior = jax.jit(jax.vmap(lambda query: neighbour_prior(index, query, 20)))(queries)
    assert index.descriptors.dtype == np.float16
    for query, means, covariances in zip(queries, prior.means, prior.covariances, strict=True):
        nearest = geometry[[i for i in np.argsort(-descriptors @ query) if i % 3][:20]]
        np.testing.assert_allclose(means[0, 0], nearest.mean(axis=0), atol=1e-5)
        np.testing.assert_allclose(covariances[0, 0], np.cov(nearest.T, bias=True), atol=4e-4)
