"""The reader's words for variables and their levels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.frames.labels import number_label


def _spelt(level: Any) -> str:
    """As the model labels it, so that 1, 1.0 and "1" are one level."""
    if isinstance(level, bool | np.bool_) or str(level) in ("True", "False"):
        return str(level).upper()
    return number_label(float(level)) if isinstance(level, Real) else str(level)


@dataclass(frozen=True)
class Labels:
    """Names that a table lacks are ignored, so that one dict serves a whole paper."""

    names: Mapping[str, str]
    levels: Mapping[tuple[str, str], str]

    @classmethod
    def of(cls, labels: Mapping[Any, str] | None) -> Labels:
        given = {} if labels is None else labels
        if not isinstance(given, Mapping) or not all(
            isinstance(label, str) and (not isinstance(key, tuple) or len(key) == 2)
            for key, label in given.items()
        ):
            raise GlmkitError(
                "labels maps a variable, or a pair of a variable and a level, to its text: "
                '{"smoke": "Smoking", ("smoke", 1): "Yes"}.'
            )
        pairs = {key: label for key, label in given.items() if isinstance(key, tuple)}
        return cls(
            {str(key): label for key, label in given.items() if key not in pairs},
            {(str(name), _spelt(level)): label for (name, level), label in pairs.items()},
        )

    def variable(self, name: str) -> str:
        return self.names.get(name, name)

    def level(self, name: Any, level: Any) -> str:
        """In a list of variables or coefficients, which has no name, a level is one of those."""
        own = self.variable(str(level)) if name in (None, "variable") else str(level)
        return self.levels.get((str(name), _spelt(level)), own)

    def event(self, event: str) -> str:
        """Of a binary model's event, such as "low = 1"."""
        name, equals, level = event.partition(" = ")
        return self.variable(name) + (equals and equals + self.level(name, level))
