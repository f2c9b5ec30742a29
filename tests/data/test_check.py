import pytest
from PIL import Image

from prcnn_jax.data import check
from prcnn_jax.data.dataset import load_dataset

HEADER = "image,class,split,x0,y0,x1,y1,head_x0,head_y0,head_x1,head_y1"


@pytest.fixture
def table(write, photos):
    photos(*(f"{name}.jpg" for name in "abcdefgh"))
    return lambda *rows, header=HEADER: write("t.csv", "\n".join([header, *rows]))


def test_every_problem_is_listed_at_once_with_its_line(table, write, refusal, tmp_path):
    write("cut.jpg", (tmp_path / "a.jpg").read_bytes()[:-40])
    write("empty.jpg", b"")
    write("text.jpg", "hello")
    faults = {
        "cut.jpg,Crow,train,1,1,9,9": "cut short",
        "empty.jpg,Crow,train,1,1,9,9": "empty file",
        "text.jpg,Crow,train,1,1,9,9": "not a JPEG",
        "gone.jpg,Crow,train,1,1,9,9": "no such file",
        "a.jpg,Crow,train,50,50,9,9": "ends before it starts",
        "a.jpg,Crow,train,1,1,9,9,8,8,2,2": "the head box (8, 8, 2, 2)",
        "b.jpg,Crow,train,5,5,5,9": "no area",
        "c.jpg,Crow,train,200,200,300,300": "outside the photo",
        "d.jpg,Crow,train,0.1,0.1,0.9,0.9": "fractions",
        "e.jpg,Crow,train,,,,,1,1,9,9": "no object box",
        "f.jpg,Crow,train,1,x,9,9": "not a number",
        "g.jpg,crow,train,1,1,9,9": "letter case",
        "h.jpg,Crow,tset,1,1,9,9": 'unknown split "tset"',
        "h.jpg,Crow,,1,1,9,9": "no split",
        "h.jpg,Rook,test,1,1,9,9": '"Rook" has no training photo',
    }
    first, *lines = refusal(table(*faults)).splitlines()
    assert f"{len(faults)} problems" in first
    for number, fault in enumerate(faults.values(), 2):
        assert any(f"t.csv, line {number}" in line and fault in line for line in lines)


def test_a_common_problem_does_not_hide_a_rare_one(table, refusal):
    said = refusal(table(*(f"{n}.jpg,Crow,,1,1,9,9" for n in range(500)), "a.jpg,Crow,,9,9,1,1"))
    assert "400 more" in said and "line 502" in said and len(said.splitlines()) == 103


def test_boxes_are_clipped_and_counted(table):
    dataset = load_dataset(
        table(
            "a.jpg,Crow,test,-5,10,120,90,-1,10,20,20",
            "b.jpg,Crow,test,1,1,101,9,5,5,5,9",
            "c.jpg,Crow,test,1,1,9,9,100,5,120,9",
        )
    )
    assert [example.boxes for example in dataset.examples] == [
        ((0, 10, 100, 80), (0, 10, 20, 20)),
        ((1, 1, 100, 9), None),
        ((1, 1, 9, 9), None),
    ]
    for note in ("Clipped 2 object", "Clipped 1 part", "1 part with no area", "1 part outside"):
        assert note in " ".join(dataset.notes)


def test_a_part_that_is_never_visible_is_dropped(table):
    header = HEADER + ",tail_x0,tail_y0,tail_x1,tail_y1"
    dataset = load_dataset(table("a.jpg,Crow,,1,1,9,9,,,,,2,2,4,4", header=header))
    assert dataset.parts == ("tail",) and dataset.examples[0].boxes[1:] == ((2, 2, 4, 4),)
    assert any("Never visible" in note and "head" in note for note in dataset.notes)


@pytest.mark.parametrize("stated, cause", [("100,80", "EXIF"), ("40,50", "resized")])
def test_a_stated_size_that_differs_names_the_cause(table, photos, refusal, stated, cause):
    exif = Image.Exif()
    exif[0x0112] = 6
    photos("turned.jpg", exif=exif)
    header = "image,class,image_width,image_height"
    assert load_dataset(table("turned.jpg,Crow,80,100", header=header)).examples
    said = refusal(table("turned.jpg,Crow,80,100", f"turned.jpg,Crow,{stated}", header=header))
    assert cause in said and "line 3" in said


def test_what_bends_the_figures_is_noted(table, write, tmp_path):
    write("copy.jpg", (tmp_path / "a.jpg").read_bytes())
    rows = "a.jpg,Crow,train,", "copy.jpg,Crow,test,", "b.jpg,Rook,train,x", "b.jpg,Crow,train,"
    notes = load_dataset(table(*rows, "c.jpg,Crow,test,x", header="image,class,split,group")).notes
    for fact in ("1 photo in both", "1 group in both", "more than one class", "more than once"):
        assert fact in " ".join(notes)


def test_a_hundred_thousand_rows_decode_each_photo_once(table, monkeypatch):
    opened, inspect = [], check.inspect_photo
    monkeypatch.setattr(check, "inspect_photo", lambda path: opened.append(path) or inspect(path))
    rows = (f"{'abcd'[n % 4]}.jpg,c{n % 200},,{n / 1e4},1,90,70,11,2,30,30" for n in range(100_000))
    dataset = load_dataset(table(*rows))
    assert (len(dataset.examples), len(dataset.classes), len(opened)) == (100_000, 200, 4)
