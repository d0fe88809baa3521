"""The tree of an R expression, and its text as R's `deparse` writes it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from glmkit.frames.labels import format_number


@dataclass(frozen=True)
class Number:
    """A number."""

    value: float


@dataclass(frozen=True)
class Text:
    """A quoted string."""

    value: str


@dataclass(frozen=True)
class Name:
    """A column or constant, without any backticks."""

    name: str


@dataclass(frozen=True)
class Call:
    """A function call. `keywords` has the name of each argument, or None."""

    function: str
    operands: tuple[Node, ...]
    keywords: tuple[str | None, ...]

    @property
    def name(self) -> str:
        """The function, without any package's name."""
        return self.function.rpartition("::")[2]


@dataclass(frozen=True)
class Unary:
    """A prefix `-`, `+`, `!` or `~`, or parentheses, whose operator is `(`."""

    operator: str
    operand: Node


@dataclass(frozen=True)
class Chain:
    """Operators of one precedence, applied from the left: `a - b + c`.

    A long sum is one node, so walking it needs no deep recursion. A power has two operands.
    """

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


Node: TypeAlias = Number | Text | Name | Call | Unary | Chain

#: The function of the call that stands for `x[, j]`.
COLUMN_OF = "["
NAME = r"(?:[^\W\d_]|\.(?!\d)|_)[\w.]*"
_PLAIN_NAME = re.compile(rf"(?!_){NAME}")
_RESERVED = frozenset({"if", "else", "for", "in", "while", "repeat", "function", "next", "break"})
_UNSPACED = frozenset({"/", "^", ":", "%%", "%/%"})
_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"})


def deparse(node: Node) -> str:
    """The text of an expression, spaced as R spaces it. It is a variable's name and identity."""
    match node:
        case Name(name):
            plain = _PLAIN_NAME.fullmatch(name) and name not in _RESERVED
            return name if plain else _quote(name, "`")
        case Number(value):
            return format_number(value)
        case Text(text):
            return _quote(text, '"')
        case Unary(operator, operand):
            return f"({deparse(operand)})" if operator == "(" else operator + deparse(operand)
        case Call(function, (matrix, position)) if function == COLUMN_OF:
            return f"{deparse(matrix)}[, {deparse(position)}]"
        case Call(function, operands, keywords):
            arguments = [
                deparse(operand) if key is None else f"{deparse(Name(key))} = {deparse(operand)}"
                for key, operand in zip(keywords, operands, strict=True)
            ]
            return f"{function}({', '.join(arguments)})"
        case Chain(operands, operators):
            pieces = [deparse(operands[0])]
            for operator, operand in zip(operators, operands[1:], strict=True):
                pieces += [operator if operator in _UNSPACED else f" {operator} ", deparse(operand)]
            return "".join(pieces)


def _quote(text: str, mark: str) -> str:
    return mark + text.translate(_ESCAPES).replace(mark, "\\" + mark) + mark


def shorten(text: str) -> str:
    """The text, cut to a length that suits a message."""
    return text if len(text) <= 120 else f"{text[:80]} ... {text[-30:]}"


def is_call(node: Node | None, *functions: str) -> bool:
    """Whether this is a call to one of the functions, with or without a package's name."""
    return isinstance(node, Call) and node.name in functions


def is_bar(node: Node) -> bool:
    """Whether this is the inside of a random term."""
    return isinstance(node, Chain) and node.operators[0] in ("|", "||")


def children(node: Node) -> tuple[Node, ...]:
    """The expressions directly inside this one."""
    if isinstance(node, Unary):
        return (node.operand,)
    return node.operands if isinstance(node, Call | Chain) else ()


def names_in(node: Node) -> Iterator[str]:
    """The names of the values that an expression reads, from left to right."""
    if isinstance(node, Name):
        yield node.name
    for child in children(node):
        yield from names_in(child)
