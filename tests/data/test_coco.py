import json

import numpy as np
import pytest

from prcnn_jax.core import boxes
from prcnn_jax.data.dataset import load_dataset

NAMES = ["nose", "left_eye", "neck", "left_hip", "left_paw"]


def coco(*file_names, keypoints=NAMES, **changes):
    points = [20, 20, 2, 30, 25, 1, 40, 30, 2, 70, 50, 2, 0, 0, 0]
    animal = {"category_id": 9, "bbox": [10, 10, 80, 45], "keypoints": points, "iscrowd": 0}
    return {
        "images": [
            {"id": 5 * n, "file_name": name, "width": 100, "height": 80}
            for n, name in enumerate(file_names)
        ],
        "annotations": [
            {"id": 100 + n, "image_id": 5 * n} | animal | changes for n in range(len(file_names))
        ],
        "categories": [
            {"id": 0, "name": "animals"},
            {"id": 9, "name": "fox", "keypoints": keypoints},
        ],
    }


@pytest.fixture
def save(write, photos):
    photos("a.jpg", "b.jpg")
    return lambda document, name="set.json": write(name, json.dumps(document))


def test_parts_are_proposed_and_padded_within_the_object(save):
    dataset = load_dataset(save(coco("a.jpg")))
    assert (dataset.classes, dataset.parts) == (("fox",), ("head", "body"))
    # The object's size is 60, so the padding is 4.8.
    padded = ((10, 10, 90, 55), (15.2, 15.2, 35.8, 30.8), (35.2, 25.2, 75.8, 55))
    assert dataset.examples[0].boxes == padded


def test_the_printed_grouping_is_a_parts_file(save, write):
    path = save(coco("a.jpg"))
    proposed = load_dataset(path)
    parts = write("parts.toml", proposed.notes[0].split("\n", 1)[1])
    assert load_dataset(path, parts).examples == proposed.examples


def test_any_parts_with_padding_and_points_set(save, write):
    parts = write("p.toml", '\ufeffsnout = "Nose"\r\n"hind leg" = ["Left Hip", "left_paw"]')
    path = save(coco("a.jpg"))
    assert load_dataset(path, parts).parts == ("snout",)
    dataset = load_dataset(path, parts, part_padding=0, min_points=1)
    assert dataset.examples[0].boxes[1:] == ((20, 20, 21, 21), (70, 50, 71, 51))


@pytest.mark.parametrize(
    "text, message",
    [
        ('head = ["noze"]', "Did you mean nose?"),
        ("head = [nose]", "not TOML"),
        ("head = []", "not a list"),
        ('object = ["nose"]', "name is taken"),
        ("", "names no parts"),
    ],
)
def test_a_faulty_parts_file(save, write, refusal, text, message):
    assert message in refusal(save(coco("a.jpg")), write("p.toml", text))


def test_a_keypoint_beyond_the_edge_is_clipped_and_counted(save):
    document = coco("a.jpg")
    document["annotations"][0]["keypoints"][0] = -30
    dataset = load_dataset(save(document))
    assert dataset.examples[0].boxes[1][0] == 0 and "Clipped 1 part box" in " ".join(dataset.notes)


def test_each_object_is_an_example_and_crowds_are_skipped(save):
    document = coco("a.jpg", "b.jpg")
    first = document["annotations"][0]
    document["annotations"] = [first, first | {"bbox": [1, 1, 9, 9]}, first | {"iscrowd": 1}]
    dataset = load_dataset(save(document))
    assert [example.photo.path.name for example in dataset.examples] == ["a.jpg", "a.jpg"]
    assert {"Skipped 1 crowd annotation.", "Skipped 1 unlabelled photo."} <= set(dataset.notes)


def test_loose_types_read_as_the_clean_file(save, write):
    clean = load_dataset(save(coco("a.jpg", "b.jpg"))).examples
    document = coco("a.jpg", "b.jpg", category_id="9", bbox=["10", "10.0", 80, 45], iscrowd=False)
    for entry in document["annotations"]:
        entry["keypoints"] = np.reshape(entry["keypoints"], (-1, 3)).tolist()
        entry["image_id"] = float(entry["image_id"])
    document["annotations"].reverse()
    for encoding in ("utf-8-sig", "utf-16"):
        assert (
            load_dataset(write("u.json", json.dumps(document).encode(encoding))).examples == clean
        )


def test_boxes_alone_and_keypoints_without_telling_names(save):
    document = coco("a.jpg", keypoints=None)
    dataset = load_dataset(save(document))
    assert dataset.parts == () and "--parts" in dataset.notes[0]
    del document["annotations"][0]["keypoints"]
    assert load_dataset(save(document)).examples[0].boxes == ((10, 10, 90, 55),)


@pytest.mark.parametrize(
    "annotations, pictures",
    [
        ("{}/_annotations.coco.json", "{}"),
        ("annotations/person_keypoints_{}.json", "images/{}"),
        ("annotations/person_keypoints_{}2017.json", "{}2017"),
        ("{}/annotations/instances_default.json", "{}/images/default"),
        ("{}/labels.json", "{}/data"),
        ("{}.json", "{}/images"),
    ],
    ids=["Roboflow", "CVAT", "COCO", "a CVAT task a split", "FiftyOne", "side by side"],
)
def test_layouts_with_one_file_name_in_both_splits(tmp_path, save, photos, annotations, pictures):
    for split in ("train", "valid"):
        photos(f"set/{pictures.format(split)}/1.jpg")
        save(coco("1.jpg"), f"set/{annotations.format(split)}")
    dataset = load_dataset(tmp_path / "set")
    for split, side in (("train", "train"), ("valid", "test")):
        expected = tmp_path / "set" / pictures.format(split) / "1.jpg"
        assert [example.photo.path for example in dataset.split(side)] == [expected]
        alone = load_dataset(tmp_path / "set" / annotations.format(split))
        assert alone.examples[0].photo.path == expected and not alone.split_given


def test_two_files_for_one_split_are_not_merged(tmp_path, save, photos, refusal):
    photos("set/data/1.jpg", "set/data/2.jpg")
    save(coco("1.jpg"), "set/annotations/ap10k-train-split1.json")
    save(coco("2.jpg"), "set/annotations/ap10k-test-split1.json")
    assert len(load_dataset(tmp_path / "set").split("test")) == 1
    save(coco("2.jpg"), "set/annotations/ap10k-train-split2.json")
    assert "train-split2.json" in refusal(tmp_path / "set")


@pytest.mark.parametrize(
    "document, message",
    [
        (coco("a.jpg") | {"annotations": []}, "holds no annotations"),
        ([{"data": {"image": "a.jpg"}}], "not COCO"),
        (coco("a.jpg") | {"annotations": [3]}, "not a list of objects"),
        (coco("a.jpg", image_id=77), "annotation 100: no image has the id 77"),
        (coco("a.jpg", category_id=None), "annotation 100: no category_id"),
        (coco("a.jpg", bbox=[1, 2, None, 4]), "annotation 100: bbox is not four numbers"),
        (coco("a.jpg", keypoints=NAMES[:4]), "keypoints is not 12 numbers"),
        (coco(""), "images entry 1: no file_name"),
        (coco("c.jpg"), "c.jpg: no such file"),
    ],
)
def test_a_fault_is_named_once(save, refusal, document, message):
    said = refusal(save(document))
    assert message in said and len(said.splitlines()) <= 2


def test_broken_json_gives_its_line(write, refusal):
    assert "line 2, column 1: not valid JSON" in refusal(write("a.json", '{"images": [\n}'))


@pytest.mark.parametrize("name, count", [("ak", 2), ("animalpose", 2), ("ap10k", 2), ("coco", 14)])
def test_real_keypoint_sets(test_data, name, count):
    dataset = load_dataset(test_data / "data" / "coco-keypoints" / name)
    assert dataset.parts == ("head", "body") and len(dataset.examples) == count
    for example in dataset.examples:
        if all(example.boxes):
            whole, head, body = boxes.stack(example.boxes)
            assert 0.02 < boxes.area(head) / boxes.area(whole) < 0.4
            assert boxes.area(boxes.intersect(body, whole)) > 0.9 * boxes.area(body)
