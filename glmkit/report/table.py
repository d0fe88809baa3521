"""The blocks that a document is made of. All their text is plain: renderers escape it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeAlias

from glmkit.report import numbers

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_LONGEST_UNFOLDED = 20
_KEPT_AT_EACH_END = 4


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Lines:
    """Short lines that keep their breaks. Code is shown in a fixed-width font."""

    lines: Sequence[str]
    code: bool = False


@dataclass(frozen=True)
class Note:
    """A paragraph that flows to the width of the page."""

    text: str


@dataclass(frozen=True)
class Table:
    """Formatted cells. Columns are right-aligned unless in `left`; a rule sets off the footer."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    left: Collection[int] = (0,)
    footer: Sequence[Sequence[str]] = ()
    legend: str = ""
    #: An upper level of the header, for each column. Neighbours with the same one share it.
    groups: Sequence[str] = ()
    #: How many steps each row's first cell is set in, if any is.
    indents: Sequence[int] = ()

    @classmethod
    def of_columns(
        cls,
        title: str,
        columns: Sequence[tuple[str, Sequence[str]]],
        p_values: Iterable[float] = (),
    ) -> Table:
        """From each header and its cells. Any stars that the `p_values` earn come last."""
        starred = any(codes := [numbers.stars(p_value) for p_value in p_values])
        header, cells = zip(*columns, *[("", codes)] * starred, strict=True)
        table = cls(header, list(zip(*cells, strict=True)), title)
        if not starred:
            return table
        return replace(table, left=(0, len(columns)), legend=numbers.SIGNIFICANCE_LEGEND)

    @property
    def spans(self) -> list[tuple[str, list[int]]]:
        """Each heading of the upper level, with its columns."""
        return spans(self.groups)

    @property
    def depths(self) -> Sequence[int]:
        return self.indents or [0] * len(self.rows)

    def indented(self, space: str) -> list[list[str]]:
        """The rows, set in by two of these spaces for each step."""
        pairs = zip(self.rows, self.depths, strict=True)
        return [[2 * depth * space + row[0], *row[1:]] for row, depth in pairs]

    @property
    def alignment(self) -> list[str]:
        return ["left" if j in self.left else "right" for j in range(len(self.header))]

    def escaped(self, escape: Callable[[str], str]) -> Table:
        """The table with a function applied to all of its text."""
        return replace(
            self,
            header=[escape(cell) for cell in self.header],
            rows=[[escape(cell) for cell in row] for row in self.rows],
            footer=[[escape(cell) for cell in row] for row in self.footer],
            groups=[escape(cell) for cell in self.groups],
            title=escape(self.title),
            legend=escape(self.legend),
        )


Block: TypeAlias = Heading | Lines | Note | Table


def spans(groups: Sequence[str]) -> list[tuple[str, list[int]]]:
    return [(text, list(run)) for text, run in groupby(range(len(groups)), groups.__getitem__)]


def visible(text: str) -> str:
    r"""Text with line breaks and other control characters spelt out, so that rows stay rows.

    >>> print(visible("two\nlines"))
    two\nlines
    """
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def wrapped(text: str, width: int) -> list[str]:
    """Lines that end at a space, a colon or an underscore where they can.

    >>> wrapped("treatment:severity", 12)
    ['treatment:', 'severity']
    """
    ends = ["(?:$|(?<=[: ])|(?= ))", "(?<=_)", ""]
    lines = re.findall("|".join(f".{{1,{width}}}{end}" for end in ends), text)
    return [text] if len(text) <= width else [line.strip() for line in lines]


@dataclass(frozen=True)
class Fold:
    """Shows a long run of rows as its two ends, with a count of the rest between them."""

    length: int

    @property
    def hidden(self) -> int:
        return self.length - 2 * _KEPT_AT_EACH_END if self.length > _LONGEST_UNFOLDED else 0

    @property
    def shown(self) -> list[int]:
        """The positions of the rows to format."""
        if not self.hidden:
            return list(range(self.length))
        return [*range(_KEPT_AT_EACH_END), *range(self.length - _KEPT_AT_EACH_END, self.length)]

    def marked(self, rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
        """The formatted rows, with the count in place of those left out."""
        if not self.hidden:
            return list(rows)
        marker = [f"... {self.hidden:,} more", *[""] * (len(rows[0]) - 1)]
        return [*rows[:_KEPT_AT_EACH_END], marker, *rows[_KEPT_AT_EACH_END:]]
