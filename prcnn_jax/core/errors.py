"""Errors that a user can put right. The command line prints them and exits with status 2."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or usage. The message names the file or setting, the cause and the remedy."""


class PhotoError(InputError):
    """One photo cannot be used; others may be fine."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest choice, or all of them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."
