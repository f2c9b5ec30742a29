from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from prcnn_jax.core import boxes as geometry
from prcnn_jax.core.settings.learned import LearnedSettings
from prcnn_jax.proposals import scenery
from prcnn_jax.proposals.views import KINDS, MAX_OBJECTS, training_view, view_count

SIZE = 160
ANIMAL = np.array([[70, 40, 190, 140], [72, 42, 108, 72], [112, 76, 182, 132]], np.float32)
HEAD, BODY, COAT = (250, 5, 5), (5, 5, 250), (250, 250, 5)


def photo():
    """An animal of three flat colours on green. Its parts are ellipses, which tilt true."""
    pixels = np.full((180, 260, 3), (40, 120, 40), np.uint8)
    y, x = np.indices(pixels.shape[:2]) + 0.5
    pixels[40:140, 70:190] = COAT
    for (x0, y0, x1, y1), colour in zip(ANIMAL[1:], (HEAD, BODY), strict=True):
        pixels[np.hypot((2 * x - x0 - x1) / (x1 - x0), (2 * y - y0 - y1) / (y1 - y0)) < 1] = colour
    return pixels


def views_of(kind, count, augmentation=0.5, objects=ANIMAL[None]):
    settings = LearnedSettings(input_size=SIZE, augmentation=augmentation)
    indices = [i for i in range(count * len(KINDS)) if KINDS[i % len(KINDS)] == kind][:count]
    return [training_view(photo(), objects, index, 0, settings) for index in indices]


def coloured(pixels, colour, tolerance=110):
    return np.abs(pixels.astype(int) - colour).max(axis=-1) < tolerance


def box_round(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.fixture
def true_colours(monkeypatch):
    """No recolouring and no paint that could pass for the animal."""
    monkeypatch.setattr(scenery, "recolour", lambda pixels, *_: pixels)
    monkeypatch.setattr(scenery, "_artificial", lambda w, h, _: np.zeros((h, w, 3), np.uint8))


@pytest.mark.usefixtures("true_colours")
@pytest.mark.parametrize("kind", ["whole", "zoomed", "distant"])
@pytest.mark.parametrize("augmentation", [0, 1])
def test_boxes_follow_the_pixels(kind, augmentation):
    errors = np.array(
        [
            box_round(coloured(pixels, colour)) - boxes[0, slot]
            for pixels, boxes in views_of(kind, 40, augmentation)
            for slot, colour in ((1, HEAD), (2, BODY))
            if geometry.sides(boxes[0, slot]).min() > 4
        ]
    )
    assert len(errors) > 40
    assert np.quantile(np.abs(errors), 0.9) < 1.6
    assert np.abs(np.median(errors[:, :2] + errors[:, 2:], axis=0)).max() < 0.5


@pytest.mark.usefixtures("true_colours")
@pytest.mark.parametrize("kind", ["painted", "cut"])
def test_a_part_is_absent_when_its_pixels_are_gone(kind):
    views = views_of(kind, 40, augmentation=0)
    for slot, colour in ((1, HEAD), (2, BODY)):
        labelled = np.array([geometry.present(boxes[0, slot]) for _, boxes in views])
        masks = np.array([coloured(pixels, colour, tolerance=15) for pixels, _ in views])
        visible = masks.mean(axis=(1, 2)) > 0.005
        cut_off = masks.sum(axis=(1, 2)) > masks[:, 4:-4, 4:-4].sum(axis=(1, 2))
        assert 0 < labelled.sum() < len(views)
        assert visible[labelled].all()
        assert not (visible & ~cut_off)[~labelled].any()
    assert all(geometry.present(boxes[0, 0]) for _, boxes in views)


@pytest.mark.usefixtures("true_colours")
def test_empty_views_show_none_of_the_animal():
    for pixels, boxes in views_of("empty", 40):
        assert not boxes.any()
        assert not any(coloured(pixels, colour).any() for colour in (HEAD, BODY, COAT))


def test_distant_animals_go_down_to_a_tenth_of_the_width():
    widths = [geometry.sides(boxes[0, 0]).max() / SIZE for _, boxes in views_of("distant", 40)]
    assert min(widths) < 0.1 < 0.25 < max(widths) < 0.5


def test_an_unmarked_part_stays_absent():
    headless = ANIMAL[None] * [[1], [0], [1]]
    for kind in set(KINDS):
        assert not any(boxes[:, 1].any() for _, boxes in views_of(kind, 8, 1, headless))


def test_animals_come_largest_first():
    objects = np.stack([ANIMAL / 5, ANIMAL])
    both = [boxes for _, boxes in views_of("whole", 20, 0, objects) if boxes[1].any()]
    assert both
    assert all(geometry.area(boxes[0, 0]) > geometry.area(boxes[1, 0]) for boxes in both)


@pytest.mark.parametrize(
    ("shape", "objects"),
    [
        ((1, 1), [[[0, 0, 1, 1]]]),
        ((400, 30), [[[0, 0, 30, 400], [3, 3, 3.2, 3.2]]]),
        ((50, 50), np.zeros((0, 3, 4))),
        ((50, 50), np.zeros((1, 2, 4))),
        ((60, 200), [[[6 * i, 10, 6 * i + 5, 20 + i]] for i in range(MAX_OBJECTS + 9)]),
    ],
)
def test_odd_photos_give_well_formed_views(shape, objects):
    objects = np.array(objects, np.float32)
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    pixels.flags.writeable = objects.flags.writeable = False
    settings = LearnedSettings(input_size=56, augmentation=1)
    for index in range(3 * len(KINDS)):
        view, boxes = training_view(pixels, objects, index, 0, settings)
        assert (view.shape, view.dtype) == ((56, 56, 3), np.uint8)
        assert (boxes.shape, boxes.dtype) == ((MAX_OBJECTS, *objects.shape[1:]), np.float32)
        assert 0 <= boxes.min() <= boxes.max() <= 56
        assert not boxes[~geometry.present(boxes)].any()


def test_a_view_depends_on_its_index_and_seed_alone():
    def view(index, seed=0):
        settings = LearnedSettings(input_size=SIZE, augmentation=1)
        return training_view(photo(), ANIMAL[None], index, seed, settings)

    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(view, range(20)))
    np.testing.assert_equal([view(index) for index in reversed(range(20))], threaded[::-1])
    assert not np.array_equal(view(1, seed=1)[0], threaded[1][0])


def test_recolouring_changes_colours_and_moves_nothing():
    rng, plain = np.random.default_rng(0), photo()
    np.testing.assert_array_equal(scenery.recolour(plain, 0, rng), plain)
    changed = [scenery.recolour(plain, 1, rng) for _ in range(20)]
    assert len({tuple(pixels[55, 90]) for pixels in changed}) > 15
    assert all((pixels[:30] == pixels[0, 0]).all() for pixels in changed)


def test_small_sets_get_fewer_views():
    settings = LearnedSettings()
    assert 1 < view_count(1, settings) < view_count(60, settings) < settings.views
    assert view_count(10_000, settings) == settings.views
