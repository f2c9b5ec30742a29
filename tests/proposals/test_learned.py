import json

import jax
import numpy as np
import pytest
import torch

from prcnn_jax.core import boxes as geometry
from prcnn_jax.core.settings.learned import LearnedSettings
from prcnn_jax.proposals.learned import ProposalHead, cell_centres, propose, refine, vote_on_edges
from tests.ops.test_lowering import rounded_products

GRID = (7.0, 14.0)
DILATIONS = (1, 2, 4)

jitted_propose = jax.jit(propose, static_argnums=(2, 3))


def untrained(slots=3, channels=6, width=8):
    rng = np.random.default_rng(0)
    mean, deviation = rng.normal(size=channels), rng.uniform(0.5, 2, channels)
    return ProposalHead.untrained(mean, deviation, slots, width, DILATIONS, rng)


def feature_map(rows=7, columns=9):
    return np.random.default_rng(1).standard_normal((rows, columns, 6), np.float32)


def test_scores_equal_those_of_pytorch_convolutions():
    head = untrained()
    weights = {name: torch.tensor(array) for name, array in head.export()[1].items()}

    def convolve(x, name, shape, dilation=1):
        kernel = weights[f"{name}.kernel"].reshape(*shape, x.shape[1], -1).permute(3, 2, 0, 1)
        return torch.conv2d(x, kernel, weights[f"{name}.bias"], padding="same", dilation=dilation)

    x = (torch.tensor(feature_map()) - weights["mean"]) / weights["deviation"]
    x = convolve(x.permute(2, 0, 1)[None], "embed", (1, 1))
    for i, dilation in enumerate(DILATIONS):
        hidden = convolve(x, f"blocks.{i}.across", (1, 3), dilation).relu()
        x = x + convolve(hidden, f"blocks.{i}.down", (3, 1), dilation)
    expected = convolve(x.relu(), "output", (1, 1)).reshape(3, -1, 63)[:, 0] - np.log(63)

    cells = jax.jit(lambda head, maps: head(maps, GRID))(head, feature_map()[None])
    np.testing.assert_allclose(cells.logits[0], expected, atol=1e-3)


def test_cells_are_numbered_row_by_row():
    assert cell_centres(2, 2, GRID).tolist() == [[7, 7], [21, 7], [7, 21], [21, 21]]


@pytest.mark.parametrize(
    ("slots", "rows", "columns", "limit", "count"), [(3, 7, 9, 23, 23), (1, 1, 1, 200, 5)]
)
def test_proposals_are_sorted_boxes(slots, rows, columns, limit, count):
    found = jitted_propose(untrained(slots), feature_map(rows, columns), GRID, limit)
    boxes, log_scores, log_absent, presence = jax.device_get(found)
    assert boxes.shape == (slots, count, 4)
    assert geometry.present(boxes).all()
    assert (np.diff(log_scores) <= 0).all()
    np.testing.assert_allclose(np.exp(log_scores[:, 0]), presence, rtol=1e-5)
    np.testing.assert_allclose(np.exp(log_absent), 1 - presence, rtol=1e-5)


@pytest.mark.parametrize("bias", [-200, -0.3, 0.3, 200])
def test_the_best_window_beats_absent_when_the_part_is_likely(bias):
    architecture, arrays = untrained().export()
    arrays["output.bias"] = arrays["output.bias"] + bias
    head = ProposalHead.restore(architecture, arrays)
    found = jax.device_get(jitted_propose(head, feature_map(), GRID, 23))
    assert all(np.isfinite(field).all() for field in found)
    assert geometry.present(found.boxes).all()
    assert ((found.presence > 0.5) == (bias > 0)).all()
    assert ((found.log_scores[:, 0] > found.log_absent) == (bias > 0)).all()


def test_a_head_survives_json_and_float16():
    head = untrained()
    architecture, arrays = head.export()
    halved = {name: array.astype(np.float16) for name, array in arrays.items()}
    restored = ProposalHead.restore(json.loads(json.dumps(architecture)), halved)
    assert jax.tree.structure(restored) == jax.tree.structure(head)
    for ours, theirs in zip(jax.tree.leaves(restored), jax.tree.leaves(head), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


def test_the_default_head_ships_in_under_two_megabytes():
    _, arrays = untrained(channels=384, width=LearnedSettings().width).export()
    assert sum(array.size for array in arrays.values()) < 900_000


def test_each_edge_comes_from_the_cell_that_sees_it():
    boxes = np.array([[10, 10, 45, 50], [14, 10, 50, 50], [100, 100, 140, 140]], np.float32)
    trust = np.array([[9, 0, 0, 0], [0, 0, 9, 0], [9, 9, 9, 9]], np.float32)
    voted = jax.jit(vote_on_edges)(boxes[:1], boxes, trust)
    np.testing.assert_allclose(voted, [[10, 10, 50, 50]], atol=0.01)


def test_only_overlapping_boxes_refine_a_choice():
    boxes = np.array([[0, 0, 10, 10], [2, 0, 12, 10], [50, 50, 60, 60]], np.float32)
    log_scores = np.log(np.array([0.3, 0.1, 0.6], np.float32)) - 500
    jitted = jax.jit(refine)
    np.testing.assert_allclose(jitted(boxes[0], boxes, log_scores), [0.5, 0, 10.5, 10], atol=1e-3)
    np.testing.assert_array_equal(jitted(boxes[0] * 0, boxes, log_scores), [0, 0, 0, 0])


def test_proposing_lowers_for_accelerators():
    def find(head, maps):
        found = jax.vmap(lambda one: propose(head, one, GRID, 200))(maps)
        return jax.vmap(jax.vmap(refine))(found.boxes[:, :, 0], found.boxes, found.log_scores)

    lower = jax.export.export(
        jax.jit(lambda maps: find(untrained(), maps)), platforms=("cuda", "tpu")
    )
    exported = lower(jax.ShapeDtypeStruct((2, 22, 22, 6), np.float32))
    assert exported.out_avals[0].shape == (2, 3, 4)
    assert not rounded_products(exported.mlir_module())
