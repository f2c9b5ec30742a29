"""The `prcnn` command. JAX is imported inside the commands, so that `--help` is instant."""

import typer

from prcnn_jax.cli import data_commands, predict_command, train_commands
from prcnn_jax.cli.entry import run

app = typer.Typer(
    help="Find an animal and its parts in a photo, name the species, and show where it looked.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(train_commands.demo)
app.command()(data_commands.check)
app.command()(train_commands.train)
app.command()(data_commands.evaluate)
app.command()(predict_command.predict)


def main() -> None:
    run(app, "prcnn")
