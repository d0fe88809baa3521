"""SciPy's distributions with their parameters filled in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Frozen:
    """Like `distribution(*shapes)`, which builds its docstrings anew and so costs more than most
    uses of it on small data."""

    def __init__(self, distribution: Any, *shapes: Any, **named: Any) -> None:
        self._distribution, self._shapes, self._named = distribution, shapes, named

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._distribution, name)
        return lambda *at, **options: method(*at, *self._shapes, **self._named, **options)
