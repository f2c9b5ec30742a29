from rich.console import Console

from prcnn_jax.data.dataset import load_dataset
from prcnn_jax.data.summary import print_summary


def test_counts_and_names_as_typed(photos, write):
    photos("a.jpg", "b.jpg", "c.jpg")
    rows = [
        "image,class,split,x0,y0,x1,y1,[b]_x0,[b]_y0,[b]_x1,[b]_y1",
        "a.jpg,[/red]:bird:,train,1,1,9,9,2,2,4,4",
        "a.jpg,[/red]:bird:,train,9,9,30,30",
        "b.jpg,é,train,1,1,9,9",
        "c.jpg,é,test,1,1,9,9",
    ]
    console = Console(record=True, width=80)
    print_summary(load_dataset(write("t.csv", "\n".join(rows))), console)
    lines = [" ".join(line.split()) for line in console.export_text().splitlines()]
    assert lines[0].endswith("2 classes, 3 photos, 4 animals")
    assert {"[/red]:bird: 1 0", "é 1 1", "all 2 1", "[b] 1 0 25.0%"} <= set(lines)
    assert lines[-1] == "Note: 1 class with no test photo: [/red]:bird:."
