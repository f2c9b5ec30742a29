import jax
import numpy as np
import pytest

from prcnn_jax.core import boxes as geometry
from prcnn_jax.core.progress import Progress
from prcnn_jax.core.settings.learned import LearnedSettings
from prcnn_jax.proposals.learned import propose, refine
from prcnn_jax.proposals.training import train_head

CELLS, STRIDE = 10, 8.0
GRID = (STRIDE / 2, STRIDE)
SETTINGS = LearnedSettings(steps=700, width=24, dropout=0)


def animal(corner, sides, headless=False):
    box = np.concatenate([corner, corner + sides])
    return np.stack([box, np.concatenate([corner, corner + sides / 2]) * (not headless)])


def feature_map(animals, rng):
    """How much of each cell each slot covers, noisy and badly scaled, and a dead channel."""
    y, x = np.indices((CELLS, CELLS))[..., None, None] * STRIDE
    cells = np.stack([x, y, x + STRIDE, y + STRIDE], axis=-1)
    cover = geometry.area(geometry.intersect(cells, animals)).sum(axis=2) / STRIDE**2
    noisy = (cover + rng.normal(0, 0.02, cover.shape)) * 0.01 + 0.05
    return np.pad(noisy, ((0, 0), (0, 0), (0, 1))).astype(np.float16)


def scenes(count, seed):
    """In turn: no animal, a headless one, a large and a small one, and two whole ones alone."""
    rng = np.random.default_rng(seed)
    targets = np.zeros((count, 3, 2, 4), np.float32)
    for i, animals in enumerate(targets):
        if i % 5 == 2:
            side = rng.permutation([0, 42])
            animals[0] = animal(np.array([side[0], rng.uniform(0, 40)]), rng.uniform(32, 38, 2))
            animals[1] = animal(np.array([side[1] + 8, rng.uniform(0, 50)]), rng.uniform(18, 22, 2))
        elif i % 5:
            sides = rng.uniform(20, 50, 2)
            animals[0] = animal(rng.uniform(0, CELLS * STRIDE - sides), sides, i % 5 == 1)
    return np.stack([feature_map(animals, rng) for animals in targets]), targets


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    maps, targets = scenes(500, seed=0)
    path = tmp_path_factory.mktemp("maps") / "maps.npy"
    np.save(path, maps)
    stored = np.load(path, mmap_mode="r")
    return train_head(stored, targets, GRID, SETTINGS, 0, Progress(quiet=True))


@pytest.fixture(scope="module")
def unseen(trained):
    """Proposals, refined best boxes and true boxes for new scenes."""

    def find(feature_map):
        found = propose(trained[0], feature_map, GRID, 100)
        return found, jax.vmap(refine)(found.boxes[:, 0], found.boxes, found.log_scores)

    maps, targets = scenes(100, seed=1)
    return *jax.device_get(jax.jit(jax.vmap(find))(maps)), targets


def test_the_loss_is_recorded_and_falls(trained):
    loss = trained[1]["loss"]
    assert loss.shape == (SETTINGS.steps,)
    assert loss[-50:].mean() < loss[:10].mean() / 2


def test_the_head_learns_the_boxes_of_the_largest_animal(unseen):
    _, best, targets = unseen
    overlap = geometry.iou(best, targets[:, 0])[geometry.present(targets[:, 0])]
    assert (overlap > 0.7).mean() > 0.95


def test_a_smaller_animal_is_proposed_too(unseen):
    found, _, targets = unseen
    overlap = geometry.iou(found.boxes[2::5], targets[2::5, 1, :, None]).max(axis=-1)
    assert (overlap > 0.5).mean() > 0.9


def test_the_head_learns_what_is_absent(unseen):
    found, _, targets = unseen
    assert ((found.presence > 0.5) == geometry.present(targets[:, 0])).mean() > 0.98


def test_training_repeats_exactly_with_one_slot_and_fewer_views_than_a_batch():
    maps, targets = scenes(3, seed=0)
    settings = LearnedSettings(steps=3, width=8)
    first, second = (
        train_head(maps, targets[:, :, :1], GRID, settings, 5, Progress(quiet=True))
        for _ in range(2)
    )
    assert np.isfinite(first[1]["loss"]).all()
    np.testing.assert_equal((first[0].export(), first[1]), (second[0].export(), second[1]))
