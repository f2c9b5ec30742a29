import json

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.svm import LinearSVC

from prcnn_jax.classify import classify
from prcnn_jax.classify.fit import cross_validate, fit_classifier
from prcnn_jax.core.errors import InputError
from prcnn_jax.core.settings.classifier import ClassifierSettings

LDA, SVM = ClassifierSettings(method="lda"), ClassifierSettings(method="svm")
CLASSES, WIDTH = 10, 48
OBJECT_ALONE = (True, False, False)


def birds(each, seed, signal=(0.3, 0.45, 0.25)):
    """Three slots that tell the classes apart by these amounts, through noise."""
    fixed = np.random.default_rng(99)
    means = fixed.normal(size=(CLASSES, 3, WIDTH)) * np.reshape(signal, (3, 1))
    labels = np.repeat(np.arange(CLASSES), each)
    noise = np.random.default_rng(seed).normal(size=(len(labels), 3, WIDTH))
    return (fixed.normal(size=WIDTH) + means[labels] + noise).astype(np.float32), labels


def inputs(features, labels, present=None, groups=None, settings=LDA):
    present = np.ones(features.shape[:2], bool) if present is None else present
    groups = np.arange(len(labels)) if groups is None else groups
    return features[None], present, labels, groups, CLASSES, settings, 0


def fit(*arguments, **options):
    return fit_classifier(*inputs(*arguments, **options))


def judge(classifier, features, shown=True):
    present = np.broadcast_to(shown, features.shape[:2])
    return jax.device_get(jax.jit(classify)(classifier, features, present))


def accuracy(classification):
    return np.mean(classification.probabilities.argmax(axis=1) == TEST_LABELS)


def calibration_error(classification):
    top = classification.probabilities.max(axis=1)
    excess = top - (classification.probabilities.argmax(axis=1) == TEST_LABELS)
    return np.abs(np.bincount((top * 10).astype(int), excess)).sum() / len(top)


TEST, TEST_LABELS = birds(300, seed=1000)


@pytest.fixture(scope="module")
def classifier():
    return fit(*birds(20, seed=0))[0]


def test_contributions_add_up_and_a_missing_part_gives_none(classifier):
    spoilt = TEST.copy()
    spoilt[:, 1] = np.nan
    classification = judge(classifier, spoilt, (True, False, True))
    expected = softmax(classification.contributions.sum(axis=1) + classification.bias, axis=1)
    np.testing.assert_allclose(classification.probabilities, expected, atol=1e-6, equal_nan=False)
    assert not classification.contributions[:, 1].any() and classification.contributions[:, 2].all()


def test_parts_help_and_their_absence_does_no_harm(classifier):
    features, labels = birds(20, seed=0)
    alone = accuracy(judge(fit(features[:, :1], labels)[0], TEST[:, :1]))
    assert accuracy(judge(classifier, TEST)) > alone + 0.3
    assert accuracy(judge(classifier, TEST, (True, False, True))) > alone
    assert accuracy(judge(classifier, TEST, OBJECT_ALONE)) > alone - 0.02


def test_a_part_that_says_nothing_is_given_little_weight():
    _, choice = fit(*birds(20, seed=0, signal=(0.0, 0.45, 0.0)))
    nothing, head, _ = json.loads(json.dumps(choice))["slot_weights"]
    assert head > 2 * nothing and choice["held_out"] == 200


@pytest.mark.parametrize("shown", [True, (True, False, True), OBJECT_ALONE])
def test_probabilities_are_calibrated_whatever_is_missing(classifier, shown):
    assert calibration_error(judge(classifier, TEST, shown)) < 0.05


def test_three_photos_a_class_are_calibrated_on_average():
    classifications = [judge(fit(*birds(3, seed))[0], TEST) for seed in range(10)]
    excess = [v.probabilities.max(axis=1).mean() - accuracy(v) for v in classifications]
    assert abs(np.mean(excess)) < 0.05


def is_sure(classification):
    return classification.likely & classification.familiar


def test_novel_and_doubtful_photos_are_not_sure(classifier):
    known = judge(classifier, TEST)
    doubtful = known.probabilities.max(axis=1) < LDA.least_probability
    assert doubtful.any() and not is_sure(known)[doubtful].any() and is_sure(known).mean() > 0.85
    strange = judge(classifier, TEST + 3 * np.random.default_rng(1).normal(size=TEST.shape))
    assert strange.probabilities.max(axis=1).mean() > 0.7 and is_sure(strange).mean() < 0.02
    assert not is_sure(judge(classifier, TEST, False)).any()


@pytest.mark.parametrize("each", [1, [1] * 5 + [6] * 5, [0, 0] + [2] * 8, [1, 1] + [0] * 8])
def test_scarce_classes_and_an_unseen_part_are_sound(each):
    features, labels = birds(each, seed=0, signal=(2, 2, 2))
    present = np.tile([True, False, True], (len(labels), 1))
    classifier, choice = fit(features.astype(np.float16), labels, present)
    json.dumps(choice, allow_nan=False)
    assert all(np.isfinite(array).all() for array in classifier)
    classification = judge(classifier, birds(300, seed=1, signal=(2, 2, 2))[0])
    taught = np.isin(TEST_LABELS, labels)
    assert (classification.probabilities.argmax(axis=1) == TEST_LABELS)[taught].all()
    assert is_sure(classification)[taught].mean() > 0.6
    assert not classification.probabilities[:, ~np.isin(np.arange(CLASSES), labels)].any()


def test_one_group_leaves_nothing_to_validate_on():
    features, labels = birds(5, seed=0)
    classifier, choice = fit(features, labels, groups=np.zeros(len(labels), int))
    assert choice["accuracy"] is None and accuracy(judge(classifier, TEST)) > 0.6


def test_svm_is_the_papers():
    features, labels = birds(8, seed=0)
    present = np.random.default_rng(0).random(features.shape[:2]) < [1, 0.8, 0.8]

    def joined(values):
        return (np.sign(values) * np.abs(values) ** 0.3).reshape(len(values), -1)

    peer = LinearSVC(C=1, tol=1e-7, max_iter=10**5, random_state=0)
    peer.fit(joined(features * present[..., None]), labels)
    classification = judge(fit(features, labels, present, settings=SVM)[0], TEST)
    ours, theirs = (
        classification.contributions.sum(1) + classification.bias,
        peer.decision_function(joined(TEST)),
    )
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=0.02)
    assert calibration_error(classification) < 0.1


def test_cross_validation_foretells_unseen_photos(classifier):
    features, labels = birds(20, seed=0)
    probabilities = cross_validate(*inputs(features, labels))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    found = np.mean(probabilities.argmax(axis=1) == labels)
    # Folds learn from four fifths of the photos, so they do a little worse.
    assert -0.1 < found - accuracy(judge(classifier, TEST)) < 0.02


def test_copies_in_one_group_do_not_leak():
    features, labels = (np.repeat(a, 2, axis=0) for a in birds(4, seed=0, signal=(0, 0, 0)))
    apart, together = (
        np.mean(cross_validate(*inputs(features, labels, groups=groups)).argmax(axis=1) == labels)
        for groups in (np.arange(80), np.arange(80) // 2)
    )
    assert together < 0.25 and apart > 0.6


def test_features_that_are_not_numbers_are_refused():
    features, labels = birds(2, seed=0)
    features[3, 1, 0] = np.inf
    with pytest.raises(InputError, match="NaN or infinite"):
        fit(features, labels)
