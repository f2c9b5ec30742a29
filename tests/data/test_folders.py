import pytest

from prcnn_jax.data.dataset import load_dataset
from prcnn_jax.data.folders import find_photos


def contents(dataset, root):
    return [
        (dataset.classes[e.label], e.photo.path.relative_to(root).as_posix())
        for e in dataset.examples
    ]


def test_class_folders_with_litter(tmp_path, photos, write):
    photos("Mésange bleue/1.JPG", "山雀/1.JPG", "山雀/May/2.png", "cover.jpg")
    photos("__MACOSX/山雀/1.JPG", ".thumbnails/1.jpg", "山雀/@eaDir/1.jpg")
    for name in (
        "山雀/._1.JPG",
        "山雀/Thumbs.db",
        "山雀/notes.txt",
        "山雀/1.CR2",
        "empty/.DS_Store",
    ):
        write(name, "x")
    write("settings.json", "{}")
    dataset = load_dataset(tmp_path)
    assert contents(dataset, tmp_path) == [
        ("Mésange bleue", "Mésange bleue/1.JPG"),
        ("山雀", "山雀/1.JPG"),
        ("山雀", "山雀/May/2.png"),
    ]
    assert not dataset.has_boxes and not dataset.split_given and dataset.parts == ()
    notes = " ".join(dataset.notes)
    assert all(name in notes for name in ("cover.jpg", "empty", "notes.txt", "1.CR2"))
    assert "Thumbs" not in notes


@pytest.mark.parametrize(
    "folders, sides",
    [
        (["Train", "test"], ["train", "test"]),
        (["training_set", "validation"], ["train", "test"]),
        (["train", "val", "test"], ["train", "train", "test"]),
        (["test"], ["test"]),
    ],
)
def test_split_folders(tmp_path, photos, folders, sides):
    photos(*(f"{folder}/crow/{n}.jpg" for n, folder in enumerate(folders)))
    dataset = load_dataset(tmp_path)
    assert [example.split for example in dataset.examples] == sides and dataset.split_given


def test_training_photos_alone_get_a_made_split(tmp_path, photos):
    photos(*(f"train/crow/{n}.jpg" for n in range(4)))
    dataset = load_dataset(tmp_path)
    assert not dataset.split_given and len(dataset.split("test")) == 1


def test_what_cannot_be_used_is_listed(tmp_path, photos, write, refusal):
    photos("train/crow/1.jpg", "test/rook/1.jpg", "jay/1.jpg")
    write("train/crow/2.HEIC", "ftypheic")
    said = refusal(tmp_path)
    assert all(f in said for f in ("2.HEIC", '"rook" has no training', "jay: a folder of photos"))


def test_a_tables_folder_is_not_one_class_called_images(tmp_path, photos, write, refusal):
    photos("images/1.jpg")
    write("boxes.csv", "image,class\nimages/1.jpg,crow")
    assert "boxes.csv holds the labels" in refusal(tmp_path)


def test_find_photos_keeps_the_order_and_what_will_fail(tmp_path, photos, write):
    photos("z.jpg", "trip/b/1.jpg", "trip/a/1.JPG", "trip/c.png", "trip/.hidden/1.jpg")
    for name in ("trip/d.heic", "trip/e.NEF", "trip/._c.png", "trip/Thumbs.db", "trip/list.txt"):
        write(name, "x")
    (tmp_path / "trip/b/loop").symlink_to(tmp_path / "trip")
    found = find_photos([tmp_path / name for name in ("z.jpg", "trip", "gone.jpg", "z.jpg")])
    assert [path.relative_to(tmp_path).as_posix() for path in found] == [
        *("z.jpg", "trip/a/1.JPG", "trip/b/1.jpg", "trip/c.png", "trip/d.heic", "trip/e.NEF"),
        *("gone.jpg", "z.jpg"),
    ]
