import jax
import numpy as np
import pytest
from sklearn.svm import LinearSVC

from prcnn_jax.core.errors import InputError
from prcnn_jax.ops.svm import LinearSVM, decision, fit_svm
from prcnn_jax.ops.svm_primal import solve_primal

TALL, SQUARE, WIDE = (700, 40), (300, 100), (90, 300)


def problem(shape, norm=20.0, seed=0):
    """Rectified features of three overlapping classes, and one-against-all targets."""
    rng = np.random.default_rng(seed)
    labels = np.arange(shape[0]) % 3
    features = np.maximum(0.4 * rng.normal(size=(3, shape[1]))[labels] + rng.normal(size=shape), 0)
    features *= norm / np.linalg.norm(features, axis=1).mean()
    return features.astype(np.float32), np.where(labels[:, None] == np.arange(3), 1.0, -1.0)


def scikit_learn(features, targets, c):
    columns = []
    for target in targets.T:
        used = target != 0
        svm = LinearSVC(C=c, dual=False, tol=1e-10, max_iter=100_000)
        svm.fit(features[used], target[used] > 0, sample_weight=np.abs(target[used]))
        columns.append(np.append(svm.coef_[0], svm.intercept_))
    return np.stack(columns, axis=1)


def assert_close(svm, expected, tolerance=5e-3):
    error = np.linalg.norm(np.vstack([svm.weights, svm.bias]) - expected, axis=0)
    assert svm.converged.all()
    assert (error < tolerance * np.linalg.norm(expected, axis=0)).all()


@pytest.mark.parametrize("shape", [TALL, SQUARE, WIDE])
@pytest.mark.parametrize(("c", "norm"), [(0.001, 20), (1.0, 1), (1.0, 20), (1.0, 100)])
def test_agrees_with_scikit_learn(shape, c, norm):
    features, targets = problem(shape, norm)
    assert_close(fit_svm(features, targets, c), scikit_learn(features, targets, c))


@pytest.mark.parametrize("shape", [(3300, 800), WIDE])
def test_half_precision_rows_that_are_weighted_or_left_out(shape):
    features, targets = problem(shape)
    features = features.astype(np.float16)
    targets *= np.random.default_rng(1).choice([0, 1, 2], targets.shape)
    assert_close(fit_svm(features, targets, 0.001), scikit_learn(features, targets, 0.001))


# The copies' large duals cancel in the weights, so long rows lose more to float32's rounding.
@pytest.mark.parametrize(("norm", "tolerance"), [(20, 5e-3), (100, 1e-2)])
def test_copies_of_a_row_with_opposite_labels(norm, tolerance):
    features, targets = problem(WIDE, norm)
    features[1::9] = features[::9]
    assert_close(fit_svm(features, targets, 1.0), scikit_learn(features, targets, 1.0), tolerance)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_columns_with_no_rows_or_one_sign(shape):
    features, targets = problem(shape)
    targets[:, 0], targets[:, 1] = 0, -1
    svm = fit_svm(features, targets, 0.01)
    scores = np.asarray(decision(svm, features))
    assert svm.converged.all()
    assert (scores[:, 0] == 0).all()
    assert (scores[:, 1] < -0.5).all()


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_features_that_are_all_zero_leave_the_bias(shape):
    features, targets = problem(shape)
    assert_close(fit_svm(0 * features, targets, 1.0), scikit_learn(0 * features, targets, 1.0))


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_bad_input_is_refused(shape):
    features, targets = problem(shape)
    with pytest.raises(InputError, match="one row of targets"):
        fit_svm(features, targets[1:], 1.0)
    features[5, 5] = np.nan
    with pytest.raises(InputError, match="NaN"):
        fit_svm(features, targets, 1.0)


def test_many_rows_need_little_memory_beyond_their_own():
    shapes = [((60_000, 9216), "float16"), ((60_000, 3), "float32")]
    compiled = solve_primal.lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).compile()
    memory = compiled.memory_analysis()
    share = 0.05 if jax.default_backend() == "cpu" else 0.6
    assert memory.temp_size_in_bytes < share * memory.argument_size_in_bytes


def test_decision_keeps_leading_axes():
    rng = np.random.default_rng(0)
    svm = LinearSVM(rng.normal(size=(8, 3)), rng.normal(size=3), np.ones(3, bool))
    features = rng.normal(size=(2, 5, 8)).astype(np.float16)
    np.testing.assert_allclose(
        decision(svm, features), features @ svm.weights + svm.bias, atol=1e-5
    )
