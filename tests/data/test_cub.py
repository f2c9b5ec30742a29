import csv

import pytest

from prcnn_jax.data.cub import read_cub
from prcnn_jax.data.dataset import load_dataset
from prcnn_jax.data.parts import PartOptions
from prcnn_jax.data.reading import Reading

FILES = {
    "images.txt": ["3 007.Crow/a b.jpg", "40 007.Crow/c.jpg", "12 020.Rook/c.jpg"],
    "classes.txt": ["7 007.Crow", "20 020.Rook", "21 021.Unused"],
    "image_class_labels.txt": ["3 7", "40 7", "12 20"],
    "bounding_boxes.txt": ["3 1.0 2.0 50.0 60.0", "40 5 5 9 9", "12 6 6 9 9"],
    "train_test_split.txt": ["3 1", "40 0", "12 1"],
    "parts/part_locs.txt": [
        *("3 2 10 20 1", "3 5 30 5 1", "3 15 20 25 1", "3 6 0 0 0", "3 1 40 40 1"),
        *("12 1 7 7 1", "12 3 8 9 1", "12 14 9 8 1"),
    ],
}


@pytest.fixture
def cub(tmp_path, photos, write):
    photos(*(f"CUB_200_2011/images/{row.split(' ', 1)[1]}" for row in FILES["images.txt"]))

    def cub(changes=None, join="\n".join):
        for name, rows in (FILES | (changes or {})).items():
            write(f"CUB_200_2011/{name}", join(rows))
        return tmp_path / "CUB_200_2011"

    return cub


def test_the_folder_or_its_parent(cub, tmp_path):
    dataset = load_dataset(cub())
    assert (dataset.classes, dataset.parts) == (("007.Crow", "020.Rook"), ("head", "body"))
    assert [(e.label, e.split, e.boxes) for e in dataset.examples] == [
        (0, "train", ((1, 2, 51, 62), (10, 5, 31, 26), None)),
        (0, "test", ((5, 5, 14, 14), None, None)),
        (1, "train", ((6, 6, 15, 15), None, (7, 7, 10, 10))),
    ]
    assert load_dataset(tmp_path).examples == dataset.examples


def test_order_line_ends_and_extra_photos_change_nothing(cub, photos):
    clean = load_dataset(cub()).examples
    photos("CUB_200_2011/images/007.Crow/extra.jpg")
    untidy = cub(join=lambda rows: "\ufeff" + " \r\n\r\n".join(rows[::-1]).replace(" ", "\t", 1))
    assert load_dataset(untidy).examples == clean


def test_problems_in_several_files_are_listed_together(cub, refusal):
    changes = {
        "image_class_labels.txt": ["3 7", "40 99", "12 20", "12 7"],
        "bounding_boxes.txt": ["3 1 2 50", "40 5 5 9 9"],
        "train_test_split.txt": ["3 1", "40 0", "12 2"],
        "parts/part_locs.txt": ["3 16 1 1 1", "three"],
    }
    said = refusal(cub(changes))
    for fault in (
        "image_class_labels.txt, line 2: classes.txt has no class 99",
        "image_class_labels.txt, line 4: id 12 is on line 3 too",
        "bounding_boxes.txt, line 1: expected",
        "bounding_boxes.txt has no row for image 12",
        "train_test_split.txt, line 3: expected",
        "part_locs.txt, line 1: parts.txt has no keypoint 16",
        "part_locs.txt, line 2: expected",
    ):
        assert fault in said


def test_an_empty_split_file_is_not_replaced_by_a_made_split(cub, refusal):
    assert "train_test_split.txt: missing or empty" in refusal(cub({"train_test_split.txt": []}))


def test_boxes_equal_the_authors_on_all_of_cub(test_data):
    folder = test_data / "data" / "cub-annotations"
    reading = Reading(folder)
    read_cub(folder, PartOptions(), reading)
    ours = {"/".join(row.path.parts[-2:]): (row.split, row.boxes) for row in reading.annotations}
    theirs = {}
    with (folder / "authors_boxes.csv").open() as file:
        for image, split, *cells in list(csv.reader(file))[1:]:
            whole, *parts = (tuple(map(float, cells[at : at + 4])) for at in (0, 4, 8))
            parts = [None if a < 0 else (a, b, c + 1, d + 1) for a, b, c, d in parts]
            theirs[image] = (split, (whole, *parts))
    assert len(theirs) == 11_788 and ours == theirs
    assert not reading.problems and reading.part_padding == 0
