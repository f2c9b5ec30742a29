"""What `prcnn check` prints."""

from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from prcnn_jax.core.phrases import counted
from prcnn_jax.core.records import Dataset, Split

_SPLITS: tuple[Split, ...] = ("train", "test")


def print_summary(dataset: Dataset, console: Console) -> None:
    """Everything is printed as Text, so that names are never read as markup."""
    photos = len({example.photo.path for example in dataset.examples})
    counts = [counted(len(dataset.classes), "class"), counted(photos, "photo")]
    if len(dataset.examples) != photos:
        counts.append(counted(len(dataset.examples), "animal"))
    console.print(Text(f"{dataset.source}: {', '.join(counts)}"), soft_wrap=True)
    console.print(_photos_by_class(dataset))
    if dataset.has_boxes:
        console.print(_boxes_present(dataset))
    else:
        advice = (
            "Train with --parts-from birds or --parts-from RUN, or whole photos are classified."
        )
        console.print(Text(f"No boxes. {advice}"), soft_wrap=True)
    for note in dataset.notes:
        console.print(Text(f"Note: {note}"), soft_wrap=True)


def _photos_by_class(dataset: Dataset) -> Table:
    distinct = {(example.label, example.split, example.photo.path) for example in dataset.examples}
    counts = Counter((label, split) for label, split, _ in distinct)
    table = _table("class", "train photos", "test photos")
    for label, name in enumerate(dataset.classes):
        table.add_row(Text(name), *(f"{counts[label, split]:,}" for split in _SPLITS))
    table.add_section()
    totals = (len({example.photo.path for example in dataset.split(s)}) for s in _SPLITS)
    table.add_row("all", *(f"{total:,}" for total in totals))
    return table


def _boxes_present(dataset: Dataset) -> Table:
    table = _table("box", *_SPLITS, "present")
    for slot, name in enumerate(dataset.slots):
        counts = Counter(example.split for example in dataset.examples if example.boxes[slot])
        share = counts.total() / len(dataset.examples)
        table.add_row(Text(name), f"{counts['train']:,}", f"{counts['test']:,}", f"{share:.1%}")
    return table


def _table(names: str, *numbers: str) -> Table:
    table = Table(box=box.HORIZONTALS)
    table.add_column(names, overflow="fold")
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table
