"""How numbers and dates are written as labels, and how labels sort."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Ints
from glmkit.frames.times import NAIVE, date_labels

#: From here on, a float cannot tell neighbouring whole numbers apart.
LONG = 2**53

_END = r"\s*([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf))(?: days[^,]*)?"
_INTERVAL = re.compile(rf"[(\[]{_END},{_END}[)\]]", re.IGNORECASE)


def format_number(value: float) -> str:
    """A number as R prints it: 15 digits, in the shorter of fixed and scientific notation."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    rounded = float(f"{value:.15g}")
    fixed = np.format_float_positional(rounded, trim="-")
    scientific = np.format_float_scientific(rounded, trim="-")
    return fixed if len(fixed) <= len(scientific) else scientific


def number_label(value: float) -> str:
    """The label of a level that is a number. Whole numbers are written in full."""
    if isinstance(value, int) or (abs(value) <= LONG and value == int(value)):
        return str(int(value))
    return f"{value:.15g}" if 1e-3 <= abs(value) < 1e14 else format_number(value)


def float32_label(value: float) -> str:
    """The shortest label that reads back as the same float32: 0.2, not 0.200000002980232."""
    return number_label(float(str(np.float32(value))))


def date_label(days: float, zone: str = NAIVE) -> str:
    """The ISO form of a time given in days since 1970."""
    return date_labels(np.array([days]), zone)[0]


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Alphabetical order, whatever the case or locale. Lower case wins a tie, as in R.

    Intervals such as "(5, 10]" are in the order of their ends.
    """
    labels = list(labels)
    return [labels[at] for at in label_order(labels)]


def label_order(labels: Sequence[str]) -> list[int]:
    """The positions of the labels in the order of `sort_labels`."""
    if all(map(_INTERVAL.fullmatch, labels)):
        ends = [[*map(float, _INTERVAL.findall(label)[0]), label] for label in labels]
        return sorted(range(len(labels)), key=ends.__getitem__)
    keys = list(map(str.lower if all(map(str.isascii, labels)) else _collation_key, labels))
    order = list(range(len(labels)))
    if len(set(keys)) < len(keys):
        order.sort(key=labels.__getitem__, reverse=True)
    return sorted(order, key=keys.__getitem__)


def _collation_key(label: str) -> str:
    if label.isascii():
        return label.lower()
    letters = unicodedata.normalize("NFKD", label.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@dataclass(frozen=True, eq=False)
class Labels(Sequence[str]):
    """The labels of numeric keys, written when read: those of a million ids seldom are."""

    keys: NDArray[Any]
    #: With a zone, the keys are times, and are written as such.
    zone: str | None = None
    #: Whether the keys were stored in single precision, and so have fewer digits.
    float32: bool = False

    def _write(self, key: Any) -> str:
        return float32_label(key) if self.float32 else number_label(key)

    @cached_property
    def written(self) -> tuple[str, ...]:
        """Every label."""
        if self.zone is not None:
            return tuple(date_labels(self.keys, self.zone))
        return tuple(map(self._write, self.keys.tolist()))

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self.written)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice) or self.zone is not None:
            return self.written[position]
        return self._write(self.keys.item(position))


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossedLabels(Labels):
    """The labels of pairs. The key of `fast[i]` with `slow[j]` is `i + j * len(fast)`."""

    fast: Sequence[str]
    slow: Sequence[str]
    separator: str
    slow_first: bool

    def _write(self, key: int) -> str:
        labels = self.fast[key % len(self.fast)], self.slow[key // len(self.fast)]
        return self.separator.join(labels[::-1] if self.slow_first else labels)


def pick_labels(labels: Sequence[str], positions: Ints) -> Sequence[str]:
    """The labels at some positions."""
    if isinstance(labels, Labels):
        return replace(labels, keys=labels.keys[positions])
    return tuple(labels[position] for position in positions.tolist())
