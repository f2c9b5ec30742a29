import cv2
import numpy as np
import pytest

from prcnn_jax import InputError, load_dataset
from prcnn_jax.core import boxes
from prcnn_jax.core.images import read_view
from prcnn_jax.proposals.selective_search import keep_best, selective_search


def test_windows_are_stable_and_find_the_object():
    pixels = np.random.default_rng(0).integers(90, 130, (60, 80, 3), dtype=np.uint8)
    pixels[10:30, 40:70] = (250, 20, 20)
    first = selective_search(pixels, 50)
    selective_search(pixels[:40], 50)
    np.testing.assert_array_equal(selective_search(pixels, 50), first)
    assert first[0].tolist() == [0, 0, 80, 60]
    assert boxes.iou(first, np.array([40, 10, 70, 30])).max() > 0.8


def test_a_single_pixel_is_its_own_window():
    assert selective_search(np.zeros((1, 1, 3), np.uint8), 50).tolist() == [[0, 0, 1, 1]]


def test_a_cap_keeps_large_windows_and_some_of_every_size(birds20):
    photo = load_dataset(birds20).examples[0].photo
    windows = selective_search(read_view(photo.path, 500).pixels, 50)
    kept = keep_best(windows, len(windows) // 3)
    np.testing.assert_array_equal(kept[:20], windows[:20])
    assert boxes.area(kept).min() < np.quantile(boxes.area(windows), 0.3)
    assert boxes.present(keep_best(windows, len(windows) + 5)).sum() == len(windows)


def test_a_plain_opencv_is_explained(monkeypatch):
    monkeypatch.delattr(cv2, "ximgproc")
    with pytest.raises(InputError, match="opencv-contrib-python-headless"):
        selective_search(np.zeros((20, 20, 3), np.uint8), 50)
