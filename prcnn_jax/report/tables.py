"""Results and predictions on the terminal. Names go in as `Text`, so none is read as markup."""

from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from prcnn_jax.core.records import Prediction
from prcnn_jax.report import wording
from prcnn_jax.report.wording import percent, printable

_STATUS_STYLES = {"ok": "", "unsure": "yellow", "no_animal": "dim", "error": "bold red"}
_SPECIES_WIDTH = 32


def print_results(results: dict[str, Any], console: Console) -> None:
    _say(console, wording.describe_data(results), "bold")
    for note in (*results["data"]["notes"], *wording.caveats(results)):
        _say(console, note)
    accuracies: list[tuple[str, ...]] = [
        (name, percent(rate["value"]), wording.interval(rate), f"{rate['count']:,}")
        for name, rate in wording.accuracy_rows(results)
    ]
    if accuracies:
        header = ("Condition", "Right", "95% interval", "Photos")
        _print_table(console, wording.Table("Accuracy", header, accuracies))
    for line in filter(None, [wording.describe_gain(results), *wording.describe_trust(results)]):
        _say(console, line)
    for table in wording.box_tables(results):
        _print_table(console, table)


class PredictionTable:
    """Prints each answer as it comes. The path stands last, since its width is not known ahead."""

    def __init__(self, console: Console, top: int) -> None:
        self._console, self._top = console, top
        self._started = False

    def add(self, prediction: Prediction) -> None:
        if not self._started:
            self._started = True
            self._row("Status", "Species", "Probability", "Photo", "bold")
        status, style = wording.STATUSES[prediction.status], _STATUS_STYLES[prediction.status]
        named = () if prediction.status == "no_animal" else prediction.classes[: self._top]
        first, *others = [(c.name, percent(c.probability)) for c in named] or [("-", "-")]
        self._row(status, *first, prediction.image, style)
        for other in others:
            self._row("", *other, "", "dim")
        if prediction.error:
            _say(self._console, f"{'':9}  {prediction.error}", style)

    def _row(self, status: str, species: str, probability: str, photo: str, style: str) -> None:
        padding = " " * (_SPECIES_WIDTH - cell_len(species))
        line = f"{status:9}  {species}{padding}  {probability:>11}  {photo}"
        _say(self._console, line.rstrip(), style)


def _say(console: Console, line: str, style: str = "") -> None:
    console.print(Text(printable(line), style), soft_wrap=True)


def _print_table(console: Console, content: wording.Table) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(content.header):
        table.add_column(Text(name), justify="right" if index else "left", overflow="fold")
    for row in content.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print()
    _say(console, content.title, "bold")
    console.print(table)
