import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from prcnn_jax.core.errors import InputError
from prcnn_jax.core.hardware import forms_of
from prcnn_jax.detect.priors import MixturePrior
from prcnn_jax.detect.search import search, search_all_triples

PRIORS = ["null", "box", "mg", "np"]


def scene(seed, prior="mg", images=3, windows=70, parts=2):
    """Keyword arguments of a search, with whole-pixel boxes so that some fit with none to spare."""
    rng = np.random.default_rng(seed)
    near = rng.integers(0, 100, (images, windows, 2))
    boxes = np.concatenate([near, near + rng.integers(5, 100, near.shape)], -1).astype(np.float32)
    shape = {"mg": (parts, 3), "np": (images, parts, 1)}.get(prior)
    mixture = None
    if shape:
        spread = 0.1 * rng.normal(size=(*shape, 4, 6))
        weights = rng.dirichlet(np.ones(shape[-1]), shape[:-1])
        mixture = MixturePrior(weights, rng.uniform(0.2, 0.8, (*shape, 4)), spread @ spread.mT)
    return {
        "boxes": boxes,
        "log_scores": -rng.exponential(size=(images, 1 + parts, windows)).astype(np.float32),
        "prior": mixture,
        "alpha": 0.1,
        "epsilon": np.inf if prior == "null" else 10.0,
        "valid": np.ones((images, windows), bool),
    }


def brute_force(boxes, log_scores, prior, alpha, epsilon, valid, absent=None):
    """Every combination, in float64 with SciPy's densities."""
    images, slots, windows = log_scores.shape
    indices, totals = np.full((images, slots), -1), np.full(images, -np.inf)
    for b in range(images):
        root, part = np.float64(boxes[b, :, None]), np.float64(boxes[b, None])
        size = root[..., 2:] - root[..., :2]
        centre = ((part[..., :2] + part[..., 2:]) / 2 - root[..., :2]) / size
        geometry = np.concatenate([centre, (part[..., 2:] - part[..., :2]) / size], -1)
        fits = ((part - root) * [-1, -1, 1, 1] <= epsilon).all(-1)
        scores = np.where(valid[b], np.float64(log_scores[b]), -np.inf)
        table = scores[0]
        for i in range(slots - 1):
            pairs = np.where(fits, scores[1 + i], -np.inf)
            if prior is not None:
                weights, means, covariances = (
                    x[b, i] if prior[0].ndim == 3 else x[i] for x in prior
                )
                logs = [
                    multivariate_normal(*gaussian).logpdf(geometry).reshape(pairs.shape)
                    for gaussian in zip(means, covariances, strict=True)
                ]
                pairs += alpha * logsumexp(logs, axis=0, b=weights[:, None, None])
            none = np.full(windows, -np.inf if absent is None else absent[b, i])
            table = table[..., None] + np.c_[pairs, none].reshape(windows, *[1] * i, -1)
        if table.max() > -np.inf:
            best = np.array(np.unravel_index(table.argmax(), table.shape))
            indices[b], totals[b] = np.where(best == windows, -1, best), table.max()
    return indices, totals


def assert_same(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-4, atol=1e-4)


def check(arguments):
    expected = brute_force(**arguments)
    for prune in (False, True):
        assert_same(search(**arguments, prune=prune), expected)
    return expected[0]


@pytest.mark.parametrize("prior", PRIORS)
def test_equals_brute_force(prior):
    for seed, alpha in enumerate([0.0, 0.1, 3.0]):
        assert (check(scene(seed, prior) | {"alpha": alpha}) >= 0).all()


@pytest.mark.parametrize("prior", PRIORS)
def test_ties_go_to_the_lowest_index(prior):
    arguments = scene(1, prior)
    copies = np.random.default_rng(0).integers(0, 30, 70)
    arguments["boxes"] = arguments["boxes"][:, copies]
    arguments["log_scores"] = arguments["log_scores"][..., copies].round()
    check(arguments)
    check(arguments | {"log_scores": 0 * arguments["log_scores"], "alpha": 0.0})


@pytest.mark.parametrize("prior", PRIORS)
def test_padding_is_ignored_whatever_it_holds(prior):
    arguments = scene(2, prior)
    valid = arguments["valid"] = np.random.default_rng(0).random((3, 70)) < [[0.5], [0.05], [0]]
    expected = brute_force(**arguments)
    assert (expected[0][2] == -1).all()
    for junk, prune in itertools.product([0, 1e30, np.nan], [False, True]):
        arguments["boxes"][~valid] = arguments["log_scores"].mT[~valid] = junk
        assert_same(search(**arguments, prune=prune), expected)


@pytest.mark.parametrize("prior", PRIORS[1:])
def test_a_part_with_no_admissible_window(prior):
    arguments = scene(3, prior)
    arguments["boxes"][:, 7] = [900, 900, 950, 950]
    arguments["log_scores"][:, 0, 7] = -np.inf
    arguments["log_scores"][:, 2, np.arange(70) != 7] = -np.inf
    assert (check(arguments) == -1).all()
    index = check(arguments | {"absent": np.full((3, 2), -50.0)})
    assert (index[:, :2] >= 0).all()
    assert (index[:, 2] == -1).all()


@given(
    seed=st.integers(0, 10**6),
    prior=st.sampled_from(PRIORS),
    epsilon=st.sampled_from([0, 3.5, 40, np.inf]),
    spread=st.sampled_from([0.01, 1, 30]),
    barred=st.sampled_from([0, 0.7, 0.98]),
)
def test_any_scores_with_absence_and_barred_windows(seed, prior, epsilon, spread, barred):
    arguments, rng = scene(seed, prior), np.random.default_rng(seed)
    arguments["log_scores"] *= spread
    arguments["log_scores"][rng.random((3, 3, 70)) < barred] = -np.inf
    arguments |= {"epsilon": epsilon, "absent": -spread * rng.exponential(size=(3, 2))}
    expected = search_all_triples(**arguments)
    for prune in (False, True):
        found = search(**arguments, prune=prune)
        np.testing.assert_allclose(found.score, expected.score, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("prior", PRIORS)
def test_the_literal_search_equals_brute_force(prior):
    arguments = scene(4, prior) | {"absent": np.array([[0.5, -9], [-9, -9], [0, 0]])}
    assert_same(search_all_triples(**arguments), brute_force(**arguments))


@pytest.mark.parametrize(("parts", "windows"), [(0, 40), (1, 700), (4, 12), (2, 1)])
def test_any_number_of_parts(parts, windows):
    arguments = scene(5, "np" if parts < 2 else "box", 2, windows, parts)
    assert_same(search(**arguments), brute_force(**arguments))


def test_no_windows_and_no_images():
    assert search(**scene(0, "box", windows=0)).index.tolist() == [[-1] * 3] * 3
    assert search(**scene(0, "box", images=0)).index.shape == (0, 3)


def test_a_component_of_no_weight_and_windows_of_no_area():
    arguments = scene(6)
    arguments["prior"].weights[:, 0] = 0
    arguments["log_scores"][:, :, :5] = -np.inf
    expected = brute_force(**arguments)
    arguments["boxes"][:, :5, 2:] = arguments["boxes"][:, :5, :2]
    arguments["log_scores"][:, 0, :5] = 5
    for prune in (False, True):
        assert_same(search(**arguments, prune=prune), expected)


@pytest.mark.parametrize("prior", PRIORS[1:])
def test_the_accelerators_form_under_an_outer_jit(prior):
    arguments = scene(7, prior) | {"absent": np.array([[0.5, -9], [-9, -9], [0, 0]])}
    arguments["valid"][:, :3] = False
    expected = brute_force(**arguments)
    arguments["boxes"][:, :3] = 0
    with forms_of("gpu"):
        assert_same(jax.jit(search)(**arguments), expected)


def test_constant_arguments_under_an_outer_jit():
    arguments = scene(8, "box", parts=0)
    assert_same(jax.jit(lambda: search(**arguments))(), brute_force(**arguments))


def test_new_values_compile_nothing(caplog):
    search(**scene(0))
    with jax.log_compiles():
        search(**scene(1) | {"alpha": 1, "epsilon": np.inf, "valid": None}, absent=np.zeros((3, 2)))
        assert "Compiling" not in caplog.text
        search(**scene(0, "box", images=1, windows=2, parts=0))
        assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("boxes", lambda x: x[0], r"boxes must have shape \[images, windows, 4\]"),
        ("log_scores", lambda x: x.mT, r"log_scores must have shape \[3, 1 \+ parts, 70\]"),
        ("log_scores", lambda x: x[:, :0], "for the root"),
        ("log_scores", lambda x: x[:, :2], r"prior.weights must have shape \[1, components\]"),
        ("valid", lambda x: x[:, 1:], "valid must"),
        ("alpha", lambda x: -x, "zero or more"),
        ("alpha", lambda x: [x, x], "one number"),
        ("epsilon", lambda x: np.nan, "a distance"),
        ("prior", lambda x: x._replace(means=x.means[..., :2]), "prior.means"),
        ("prior", lambda x: x._replace(means=x.means * np.nan), "NaN"),
        ("prior", lambda x: x._replace(covariances=0 * x.covariances), "positive definite"),
    ],
)
def test_mistakes_are_named(name, spoil, message):
    arguments = scene(0)
    with pytest.raises(InputError, match=message):
        search(**arguments | {name: spoil(arguments[name])})


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(InputError, match="Use search"):
        search_all_triples(**scene(0, windows=201))
    with pytest.raises(InputError, match="at most 100,000"):
        search(**scene(0, images=1, windows=100_001))
