"""The errors and warnings that glmkit raises."""

from __future__ import annotations

import difflib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

_OWN_MODULES = ("glmkit.", "numpy.")


class GlmkitError(Exception):
    """The base of every glmkit error. The message names the cause and the remedy."""


class FormulaError(GlmkitError):
    """A formula or expression cannot be read or evaluated."""


class DataError(GlmkitError):
    """The data do not suit the model."""


class LimitError(GlmkitError):
    """A request is past one of glmkit's stated limits."""


class ConvergenceError(GlmkitError):
    """The likelihood has no maximum that glmkit could find."""


class GlmkitWarning(UserWarning):
    """The base of every glmkit warning."""


def warn(message: str) -> None:
    """Issue a GlmkitWarning that points at the user's own line."""
    frame, depth = sys._getframe(), 1
    # A function under `np.errstate` is called from a frame of NumPy's.
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, GlmkitWarning, stacklevel=depth)


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence offering the known name nearest to a misspelt one, or nothing."""
    by_folded = {candidate.strip().casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def require_whole(what: str, value: Any, least: int, most: int | None = None) -> None:
    """Refuse a value that is not a whole number in the range."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise GlmkitError(f"{what} must be a whole number {allowed}, not {value!r}.")


def require_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not one of the choices."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise GlmkitError(
            f"Unknown {what} {value!r}.{suggestion(value, choices)} "
            f"The choices are: {', '.join(choices)}."
        )


@contextmanager
def opening(path: Any, verb: str, example: str = "model.json") -> Iterator[Path]:
    """The path, with the system's errors turned into ours."""
    if not isinstance(path, str | os.PathLike):
        raise GlmkitError(f"path names the file, as in {example!r}, not a {type(path).__name__}.")
    try:
        yield Path(path).expanduser()
    except OSError as error:
        raise GlmkitError(f"Cannot {verb} {path}: {error.strerror or error}.") from error
