import csv
import functools
import json

import numpy as np
import pytest

from prcnn_jax.data import check
from prcnn_jax.data.dataset import load_dataset


@pytest.mark.parametrize(
    "name, message",
    [("a.xlsx", "CSV UTF-8"), ("a.zip", "Extract it"), ("a.jpg", "not a data set")],
)
def test_what_is_no_data_set(write, refusal, name, message):
    assert message in refusal(write(name, "x"))


def test_a_wrong_folder(tmp_path, photos, refusal):
    assert "no such file or folder" in refusal(tmp_path / "gone")
    photos("a.jpg")
    assert "1 photo in no class's folder" in refusal(tmp_path)


def test_part_options_are_never_ignored(tmp_path, photos, write, refusal):
    photos("set/crow/a.jpg")
    assert "no keypoints" in refusal(tmp_path / "set", write("p.toml", 'head = ["nose"]'))
    assert "0 to 1" in refusal(tmp_path / "set", part_padding=16)


def test_birds20_as_cub_coco_and_csv(birds20, test_data, tmp_path, write, monkeypatch):
    monkeypatch.setattr(check, "inspect_photo", functools.cache(check.inspect_photo))
    (tmp_path / "images").symlink_to(birds20 / "images")

    def column(name):
        return dict(line.split(" ", 1) for line in (birds20 / name).read_text().splitlines())

    paths, labels = column("images.txt"), column("image_class_labels.txt")
    objects, flags = column("bounding_boxes.txt"), column("train_test_split.txt")
    names, points = column("parts/parts.txt"), np.loadtxt(birds20 / "parts/part_locs.txt")
    for split, flag in (("train", "1"), ("test", "0")):
        ids = [key for key in reversed(paths) if flags[key] == flag]
        document = {
            "images": [{"id": int(key), "file_name": paths[key]} for key in ids],
            "categories": [
                {"id": int(key), "name": name, "keypoints": list(names.values())}
                for key, name in column("classes.txt").items()
            ],
            "annotations": [
                {
                    "image_id": int(key),
                    "category_id": int(labels[key]),
                    "bbox": [float(value) for value in objects[key].split()],
                    "keypoints": (points[points[:, 0] == int(key), 2:] * (1, 1, 2))
                    .ravel()
                    .tolist(),
                }
                for key in ids
            ],
        }
        write(f"{split}.json", json.dumps(document))

    corners = [f"{s}_{c}" for s in ("object", "head", "body") for c in ("x0", "y0", "x1", "y1")]
    rows, wanted = [["image", "split", *corners, "class"]], set(paths.values())
    with (test_data / "data/cub-annotations/authors_boxes.csv").open() as file:
        for image, split, *cells in (row for row in csv.reader(file) if row[0] in wanted):
            far = [0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1]
            cells = ["" if c == "-1" else str(int(c) + f) for c, f in zip(cells, far, strict=True)]
            rows.append([f"images/{image}", split, *cells, image.split("/")[0]])
    table = write("birds.csv", "\n".join(map(",".join, rows)))

    cub = load_dataset(birds20)
    assert (len(cub.split("train")), len(cub.split("test")), len(cub.classes)) == (600, 579, 20)
    for other in (load_dataset(tmp_path), load_dataset(table)):
        assert (other.examples, other.classes, other.parts) == (
            cub.examples,
            cub.classes,
            cub.parts,
        )
