"""SVM training, from features on the host to weights on the host."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from prcnn_jax.ops.svm import fit_svm

from .harness import Case, Options, Target


def cases(options: Options) -> Iterator[Case]:
    for rows, width in [(1000, 256)] if options.quick else [(5000, 4096), (20_000, 4096)]:
        yield _case("detectors", *_problem(rows, width, [0.05] * 3, 20), c=0.001)
    for rows, width, classes in [(100, 512, 5)] if options.quick else [(600, 12_288, 20)]:
        yield _case("classifier", *_problem(rows, width, [1 / classes] * classes, 50), c=1.0)


def _problem(rows: int, width: int, shares: list[float], norm: float) -> tuple[Any, Any]:
    """Features like a network's: rectified, correlated, with classes that overlap."""
    rng = np.random.default_rng(0)
    labels = rng.choice(len(shares) + 1, rows, p=[*shares, max(0, 1 - sum(shares))])
    causes = rng.standard_normal((rows, 128), np.float32)
    causes += 0.25 * rng.standard_normal((len(shares) + 1, 128), np.float32)[labels]
    strengths = 0.4 / np.sqrt(np.arange(1, 129, dtype=np.float32))
    features = (causes * strengths) @ rng.standard_normal((128, width), np.float32)
    features = np.maximum(features + 0.7 * rng.standard_normal(features.shape, np.float32) - 0.6, 0)
    features *= norm / np.linalg.norm(features, axis=1).mean()
    return features.astype(np.float16), labels[:, None] == np.arange(len(shares))


def _case(job: str, features: np.ndarray, positive: np.ndarray, c: float) -> Case:
    def ours() -> np.ndarray:
        svm = fit_svm(features, np.where(positive, 1, -1), c)
        return np.vstack([svm.weights, svm.bias])

    def liblinear(wide: np.ndarray, dual: bool, tolerance: float) -> np.ndarray:
        # liblinear frees the GIL, so threads give it every core with no copies between processes.
        svm = OneVsRestClassifier(LinearSVC(C=c, dual=dual, tol=tolerance), n_jobs=-1)
        with parallel_config(backend="threading"):
            columns = svm.fit(wide, positive).estimators_
        return np.stack([np.append(one.coef_[0], one.intercept_) for one in columns], axis=1)

    def agree(a: np.ndarray, b: np.ndarray) -> bool:
        return bool((np.linalg.norm(a - b, axis=0) < 0.02 * np.linalg.norm(a, axis=0)).all())

    # The dual solver is its faster one here. 0.1 is liblinear's own, loose, tolerance.
    baseline = {"scikit-learn": functools.partial(liblinear, features.astype(float), True, 0.1)}
    rows, width = features.shape
    size = f"{job}, {rows} x {width} x {positive.shape[1]}"
    return Case("svm", size, ours, baseline, agree, [Target(2)], rows, never_compile=baseline)
