import numpy as np
import pytest
from sklearn.covariance import ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from prcnn_jax.ops.lda import fit_lda


def blobs(counts, width, seed=0):
    means = np.random.default_rng(9).normal(0, 0.4, (len(counts), width))
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), width))
    return (3 + means[labels] + noise * np.linspace(0.5, 1.5, width)).astype(np.float32), labels


@pytest.mark.parametrize("width", [8, 100])
def test_directions_equal_scikit_learns(width):
    features, labels = blobs([12] * 4, width)
    weights, offsets = fit_lda(features, labels, 4, [0.1, 2.0])
    within = np.mean([features[labels == c].var(axis=0) for c in range(4)])
    for ours, shift, shrinkage in zip(weights, offsets, [0.1, 2.0], strict=True):
        ridge = shrinkage * features.var(axis=0).mean() / within
        estimator = ShrunkCovariance(shrinkage=ridge / (1 + ridge))
        peer = LinearDiscriminantAnalysis("lsqr", covariance_estimator=estimator)
        peer.fit(features - features.mean(axis=0), labels)
        theirs = peer.coef_.T / np.sqrt((peer.coef_ * peer.means_).sum(axis=1))
        np.testing.assert_allclose(
            ours / np.linalg.norm(ours), theirs / np.linalg.norm(theirs), atol=1e-4
        )
        np.testing.assert_allclose((features @ ours + shift).mean(axis=0), 0, atol=1e-3)


def test_a_class_with_one_example_still_wins_its_own():
    (weights,), (offsets,) = fit_lda(*blobs([1] + [30] * 9, 200), 10, [1.0])
    unseen, labels = blobs([50] * 10, 200, seed=1)
    right = (unseen @ weights + offsets).argmax(axis=1) == labels
    assert right[labels == 0].mean() > 0.4 and right[labels > 0].mean() > 0.95


def test_what_was_never_seen_scores_zero():
    features, labels = blobs([5, 0, 5], 6)
    weights, offsets = fit_lda(features, labels, 3, [1.0])
    assert weights[..., 0].any() and not weights[..., 1].any() and offsets[0, 1] == 0
    for rows in (features[:0], features[:5], np.full_like(features, 0.1)):
        assert not any(a.any() for a in fit_lda(rows, labels[: len(rows)], 3, [1.0]))
