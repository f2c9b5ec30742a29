import jax
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from prcnn_jax.ops.gaussians import (
    Mixture,
    fit_gaussian,
    fit_mixture,
    log_density,
    log_density_bound,
    whiten,
)

RNG = np.random.default_rng(0)
ROWS = np.concatenate(
    [
        RNG.normal(size=(n, 4)) @ RNG.normal(0, 0.5, (4, 4)) + 3 * i
        for i, n in enumerate([90, 150, 260])
    ]
).astype(np.float32)
MASK = RNG.random(len(ROWS)) < 0.8
SPOILED = np.where(MASK[:, None], ROWS, np.nan)


@pytest.fixture(scope="module")
def reference():
    model = GaussianMixture(3, reg_covar=1e-3, tol=1e-7, n_init=3, random_state=0)
    return model.fit(np.float64(ROWS[MASK]))


def test_em_on_masked_rows_agrees_with_scikit_learn_on_the_rows_kept(reference):
    mixture, converged = jax.device_get(fit_mixture(SPOILED, MASK, 3, 1e-3, jax.random.key(0)))
    ours, theirs = np.argsort(mixture.weights), np.argsort(reference.weights_)
    expected = reference.weights_, reference.means_, reference.covariances_
    assert converged
    for got, wanted in zip(mixture, expected, strict=True):
        np.testing.assert_allclose(got[ours], wanted[theirs], atol=3e-3)


def test_density_agrees_with_scikit_learn_even_far_away_and_stays_under_its_bound(reference):
    points = np.concatenate([ROWS, reference.means_, 100 * ROWS[:5]])

    @jax.jit
    def evaluate(mixture, points):
        return log_density(whiten(mixture), list(points.T)), log_density_bound(whiten(mixture))

    mixture = Mixture(reference.weights_, reference.means_, reference.covariances_)
    density, bound = jax.device_get(evaluate(mixture, points))
    np.testing.assert_allclose(density, reference.score_samples(points), rtol=1e-3, atol=1e-3)
    assert density.max() <= bound <= density.max() + np.log(3)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_fewer_rows_than_components(count):
    mask = np.arange(len(ROWS)) < count
    mixture, converged = jax.device_get(fit_mixture(ROWS, mask, 3, 1e-3, jax.random.key(0)))
    assert converged
    assert mixture.weights.sum() == pytest.approx(1)
    assert (np.linalg.eigvalsh(mixture.covariances) > 9e-4).all()
    for row in ROWS[:count]:
        assert np.abs(mixture.means - row).max(axis=1).min() < 1e-4


def test_one_gaussian_is_the_mean_and_covariance_of_the_rows_kept():
    mean, covariance = jax.jit(fit_gaussian)(SPOILED, MASK, 0.5)
    np.testing.assert_allclose(mean, ROWS[MASK].mean(axis=0), rtol=1e-4)
    np.testing.assert_allclose(
        covariance, np.cov(ROWS[MASK].T, bias=True) + np.eye(4) / 2, rtol=1e-4
    )
