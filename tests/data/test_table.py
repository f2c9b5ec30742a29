import unicodedata

import pytest

from prcnn_jax.data import reading
from prcnn_jax.data.dataset import load_dataset

CLEAN = """image,class,split,object_x0,object_y0,object_x1,object_y1,head_x0,head_y0,head_x1,head_y1
photos/one.jpg,Crow,train,10.5,20,90,70,12,22,30,40.25
photos/two.jpg,Crow,test,1,2,50,60,,,,
photos/été 山.jpg,Mésange,train,5,6,70,80,7,8,20,30
"""
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture(autouse=True)
def _photos(photos):
    photos("photos/one.jpg", "photos/two.jpg", "photos/été 山.jpg", "photos/unlisted.jpg")


def test_the_clean_table(write):
    dataset = load_dataset(write("t.csv", CLEAN))
    assert (dataset.classes, dataset.parts) == (("Crow", "Mésange"), ("head",))
    assert [(e.photo.path.name, e.label, e.split, e.boxes) for e in dataset.examples] == [
        ("one.jpg", 0, "train", ((10.5, 20, 90, 70), (12, 22, 30, 40.25))),
        ("two.jpg", 0, "test", ((1, 2, 50, 60), None)),
        ("été 山.jpg", 1, "train", ((5, 6, 70, 80), (7, 8, 20, 30))),
    ]


SAME = {
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
    "quoted decimal commas": CLEAN.replace("10.5", '"10,5"').replace("40.25", '"40,25"'),
    "spaces": CLEAN.replace(",", " , "),
    "title": "sep=,\nSurvey of 2024,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "rows reversed": "\n".join([HEADER, *ROWS[::-1]]),
    "columns reversed": "\n".join(",".join(r.split(",")[::-1]) for r in [HEADER, *ROWS]),
    "two files joined": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "index and notes": "\n".join([f",{HEADER},notes", *(f'7,{r},"a,\nb"' for r in ROWS)]),
    "header's case": CLEAN.replace(HEADER, HEADER.title().replace("_", " ")),
    "other names": CLEAN.replace("image,class", "filename,species").replace(
        "object_x0,object_y0,object_x1,object_y1", "xmin,ymin,xmax,ymax"
    ),
    "split's case": CLEAN.replace("train", "Training").replace("test", "ＶＡＬ"),
    "short row": CLEAN.replace(",,,,", ""),
    "NA": CLEAN.replace(",,,,", ",NA,NaN,n/a,"),
    "minus ones": CLEAN.replace(",,,,", ",-1,-1,-1,-1"),
    "zeros": CLEAN.replace(",,,,", ",0,0,0,0"),
    "backslashes": CLEAN.replace("photos/", ".\\photos\\"),
    "another machine": CLEAN.replace("photos/", "C:\\Users\\Ann\\photos\\"),
    "path's case": CLEAN.replace("photos/one.jpg", "Photos/ONE.JPG"),
    "macOS accents": unicodedata.normalize("NFD", CLEAN),
    "invisible characters": CLEAN.replace("Crow,train", "Crow\u200b\0,train"),
}


@pytest.mark.parametrize("change", SAME)
def test_a_table_as_people_save_it(write, change):
    clean, other = load_dataset(write("t.csv", CLEAN)), load_dataset(write("U.CSV", SAME[change]))
    assert (other.examples, other.classes, other.parts) == (
        clean.examples,
        clean.classes,
        ("head",),
    )


@pytest.mark.parametrize(
    "separator, cells, width",
    [
        (",", '10.5,"1,234"', 1234),
        (",", "10,12.345", 12.345),
        (";", "10,5;1.234", 1234),
        (";", "10;1.234,5", 1234.5),
        (";", "10;1\u202f234,5", 1234.5),
        (";", "10;123.456", 123.456),
    ],
)
def test_thousands_and_decimals(write, photos, separator, cells, width):
    photos("wide.jpg", size=(2000, 10))
    text = "image,class,y0,y1,x0,x1\nwide.jpg,Crow,0,9,".replace(",", separator) + cells
    assert load_dataset(write("t.csv", text)).examples[0].boxes[0][2] == width


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "no header"),
        (HEADER, "no rows"),
        (CLEAN.replace("山", "").encode("cp1252"), "line 4: not UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace("10.5", "10,5"), "line 2: more cells"),
        (CLEAN.replace("Crow,test", '"Crow,test'), "line 3: unexpected end"),
        (CLEAN.replace("head_x0", "head_x2"), "line 1: no column head_x0"),
        (CLEAN.replace("object", "bird"), "no column object_x0"),
        (CLEAN.replace("split", "Class"), "Class appears twice"),
        (CLEAN.replace("90", "inf"), 'line 2, object_x1: "inf" is not a number'),
        (CLEAN.replace("40.25", ""), "line 2: head has 3 of 4"),
        (CLEAN.replace("Crow,test", ",test"), "line 3: the class is empty"),
        ("image;class;x0;y0;x1;y1\nphotos/one.jpg;Crow;0;0;1.234;9", "a decimal or 1234"),
        ("image,class\nD:/a/photos/one.jpg,Crow\nD:/b/photos/one.jpg,Crow", "both lead here"),
    ],
)
def test_a_fault_is_named_once(write, refusal, text, message):
    said = refusal(write("t.csv", text))
    assert message in said and len(said.splitlines()) <= 2


def test_a_table_without_boxes(write):
    dataset = load_dataset(write("t.csv", "image,class,group\nphotos/one.jpg,Crow,pond"))
    assert not dataset.has_boxes and dataset.parts == ()
    assert (dataset.examples[0].boxes, dataset.examples[0].group) == ((None,), "pond")


def test_a_file_past_the_limit_is_refused_unread(write, refusal):
    with write("t.csv", "").open("wb") as file:
        file.truncate(reading.MAX_FILE_BYTES + 1)
    assert "larger than 256 MB" in refusal(file.name)
