import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from prcnn_jax.core import boxes
from prcnn_jax.core.images import read_view
from prcnn_jax.data.dataset import load_dataset
from prcnn_jax.data.synthetic import MARKS, draw_birds
from prcnn_jax.proposals.selective_search import selective_search


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    return load_dataset(draw_birds(tmp_path_factory.mktemp("birds")))


def test_the_set_is_as_asked(birds):
    assert (len(birds.classes), birds.parts, birds.notes) == (4, ("head", "body"), ())
    assert (len(birds.split("train")), len(birds.split("test"))) == (96, 40)
    sizes = {(example.photo.width, example.photo.height) for example in birds.examples}
    assert len(sizes) > 2 and {max(size) for size in sizes} == {128}


def test_a_seed_gives_the_same_bytes(tmp_path):
    def files(name, seed):
        folder = draw_birds(tmp_path / name, 10, 1, 1, 48, seed).parent
        return [path.read_bytes() for path in sorted(folder.rglob("*.*"))]

    assert files("a", 0) == files("b", 0) != files("c", 1)
    assert len(load_dataset(tmp_path / "a" / "birds.csv").classes) == 10


def test_the_head_tells_the_species_and_the_whole_photo_does_not(birds):
    def accuracy(region_of):
        views = [read_view(e.photo.path, 48, region_of(e)).pixels for e in birds.examples]
        marks = np.array(list(MARKS.values()))
        shares = [(np.abs(v[..., None, :] - marks).max(-1) < 30).mean((0, 1)) for v in views]
        features, labels = np.array(shares) * 100, np.array([e.label for e in birds.examples])
        train = np.array([example.split == "train" for example in birds.examples])
        model = LogisticRegression(max_iter=1000).fit(features[train], labels[train])
        return model.score(features[~train], labels[~train])

    assert accuracy(lambda example: example.boxes[1]) > 0.95
    assert accuracy(lambda example: None) < 0.6


def test_selective_search_finds_every_box(birds):
    overlaps = [
        boxes.pairwise_iou(
            boxes.stack(example.boxes),
            selective_search(read_view(example.photo.path, 128).pixels, 50),
        ).max(axis=1)
        for example in birds.examples[::11]
    ]
    assert (np.mean(np.array(overlaps) >= 0.7, axis=0) > 0.75).all()
