import numpy as np
from scipy.special import softmax

from prcnn_jax.ops.calibration import calibrate


def test_recovers_the_model_that_made_the_labels():
    rng, count = np.random.default_rng(0), 6000
    scores = rng.normal(0, 0.6, (count, 3, 5)).astype(np.float32)
    bias = rng.normal(0, 0.2, (count, 5)).astype(np.float32)
    present = rng.random((count, 3)) < [1, 0.6, 0.6]
    total = np.einsum("nsc,ns->nc", scores, present * [1, 2, 0.4]) + bias
    truth = softmax(1.5 * total * (3 / present.sum(axis=1, keepdims=True)) ** 0.5, axis=1)
    labels = rng.multinomial(1, truth).argmax(axis=1)
    fitted = calibrate(scores, bias, present[None], labels, float(count), True)
    assert np.abs(fitted.probabilities(scores, bias, present) - truth).mean() < 0.01
    assert abs(fitted.loss + np.log(truth[np.arange(count), labels]).mean()) < 0.005
    assert (calibrate(scores, bias, present[None], labels, float(count), False).shares == 1).all()


def test_confidence_grows_with_evidence_when_every_example_is_right():
    scores, bias = np.float32([[[0.5, -0.5]], [[-0.5, 0.5]]]), np.zeros((2, 2), np.float32)
    present, labels = np.ones((2, 1), bool), np.arange(2)
    fits = [calibrate(scores[:0], bias[:0], present[None, :0], labels[:0], 0.0, True)]
    fits += [calibrate(scores, bias, present[None], labels, worth, True) for worth in (4.0, 400.0)]
    none, few, many = (fit.probabilities(scores, bias, present)[0, 0] for fit in fits)
    assert 0.5 < none < few < 0.95 < many < 1
