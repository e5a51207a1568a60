"""Errors that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the user's input. The message names the cause and the remedy."""


class TrainingError(RuntimeError):
    """A run that cannot go on. Its last good checkpoint is kept."""


def unknown(what: str, name: str, choices: Iterable[str]) -> UserError:
    """An error for a name that is not among `choices`, which offers the closest of them."""
    choices = sorted(choices)
    close = difflib.get_close_matches(name, choices, n=3, cutoff=0.6)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {what} {name!r}. {hint}")
