"""How every command ends: a user's mistake is one message and status 2, never a traceback."""

import errno
import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from prcnn_jax.core.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console


def run(app: typer.Typer, name: str | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGINT, _interrupted)
    try:
        app(prog_name=name)
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        if error.errno is None:
            raise
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " Make room, then run the same command: finished work is kept." if full else ""
        _fail(f"{error.filename or 'Writing'}: {error.strerror}.{advice}")


def script(command: Callable[..., Any]) -> None:
    """Run one function as a command of its own."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(command)
    run(app)


def terminal() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def _interrupted(*_: Any) -> NoReturn:
    # Every file is whole at every moment, so there is nothing to wait for; unwinding would wait
    # for the loaders' threads.
    show_cursor = "\x1b[?25h" if sys.stderr.isatty() else ""
    os.write(2, f"{show_cursor}\nStopped. Finished work is kept.\n".encode())
    os._exit(130)
