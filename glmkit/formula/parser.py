"""A parser for R expressions, with R's precedence. The text is never run as Python."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from glmkit.errors import FormulaError, LimitError
from glmkit.formula.limits import MAX_CHARACTERS, MAX_NESTING
from glmkit.formula.syntax import (
    COLUMN_OF,
    NAME,
    Call,
    Chain,
    Name,
    Node,
    Number,
    Text,
    Unary,
    children,
    shorten,
)

_TOKEN = re.compile(
    rf"""(?P<space>\s+|(?<![\w.)`#])\#(?!\#\ ?[\w.]+\ *(?:$|\+))[^\n]*)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    | (?P<name>{NAME}(?:::{NAME})?)
    | (?P<quoted>`(?:[^`\\]|\\.)+`)
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<symbol>%[^%\s]*%|\*\*|[<>=!]=|&&|\|\||.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}
_LEVELS = ["=", "~", "| ||", "& &&", "!", "== != < > <= >=", "+ -", "* /", "%% %/% %in%", ":"]
_INFIX = {symbol: rank for rank, level in enumerate(_LEVELS) for symbol in level.split()}
_PREFIX = {"~": _INFIX["~"], "!": _INFIX.pop("!"), "-": len(_LEVELS), "+": len(_LEVELS)}
_INFIX["^"] = len(_LEVELS) + 1
_HINTS = {
    "$": "Name columns without their frame: x, not d$x.",
    "[": "The only indexing is as in scale(x)[, 1]. Use subset=, or add the column to the data.",
    "%": "The remainder is written %%.",
    "#": "Stata's a#b is written a:b, and a##b is a * b. A comment needs a space before it.",
    "{": "Write arithmetic inside I().",
    **dict.fromkeys("\"'`", "The quotation is not closed."),
}


_PYTHON_WORDS = {
    "and": "&",
    "or": "|",
    "not": "!, as in !(x > 1) or !(x %in% c(1, 2))",
    "in": "%in%, as in x %in% c(1, 2)",
    "is": "==, or is.na(x)",
    "if": "ifelse(test, yes, no)",
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse_expression(text: str) -> Node:
    """The tree of an R expression, made of the nodes in `glmkit.formula.syntax`.

    `=` is an operator of the lowest precedence, so an equation parses too.

    >>> parse_expression("a = 2")
    Chain(operands=(Name(name='a'), Number(value=2.0)), operators=('=',))
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"A formula or expression is a string such as 'y ~ x', not {type(text).__name__}."
        )
    if len(text) > MAX_CHARACTERS:
        raise LimitError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            "Use fewer terms, or write `.` for all other columns."
        )
    return _parse(text)


def column_or_expression(text: str, columns: Collection[str]) -> Node:
    """An argument such as `weights=`, in which a column's name needs no backticks."""
    return Name(text) if text in columns else parse_expression(text)


@lru_cache(maxsize=256)
def _parse(text: str) -> Node:
    parser = _Parser(text)
    tree = parser.expression(0, depth=0)
    parser.expect("")
    layer = [tree]
    for _ in range(MAX_NESTING + 1):
        layer = [child for node in layer for child in children(node)]
        if not layer:
            return tree
    raise _too_deep()


def _too_deep() -> LimitError:
    return LimitError(
        f"The formula nests more than {MAX_NESTING} levels deep. Compute the inner part as a "
        "column of the data."
    )


def _unquote(text: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        return chr(int(found[1], 16)) if found[1] else _ESCAPED.get(found[2], found[2])

    return re.sub(r"\\(?:u([0-9a-fA-F]{4})|(.))", unescape, text[1:-1], flags=re.DOTALL)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [
            _Token(str(found.lastgroup), "^" if found[0] == "**" else found[0], found.start())
            for found in _TOKEN.finditer(text)
            if found.lastgroup != "space"
        ]
        self.tokens += [_Token("end", "", len(text))] * 2
        self.at = 0

    @property
    def ahead(self) -> _Token:
        return self.tokens[self.at]

    def advance(self) -> _Token:
        self.at += 1
        return self.tokens[self.at - 1]

    def expect(self, text: str) -> None:
        if self.ahead.text != text:
            raise self.unexpected(self.ahead, f"A closing {text!r} is missing." if text else "")
        self.advance()

    def unexpected(self, token: _Token, hint: str = "") -> FormulaError:
        where = f"unexpected {token.text[:30]!r} at character {token.start + 1}"
        if token.kind == "end":
            where = "it ends too soon"
        elif token.kind in ("name", "number"):
            hint = "Put an operator before it, or `backticks` around a name such as `my var`."
            # `not x` reads as a name, and goes wrong only at the x.
            word = "not" if self.tokens[self.at - 1].text == "not" else token.text
            if word in _PYTHON_WORDS:
                hint = (
                    f"Python's `{word}` is written {_PYTHON_WORDS[word]}. "
                    "A name with spaces needs `backticks`."
                )
        hint = _HINTS.get(token.text, hint)
        return FormulaError(f"Cannot read {shorten(self.text)!r}: {where}. {hint}".strip())

    def expression(self, lowest: int, depth: int) -> Node:
        """Read operands for as long as their operators rank at least `lowest`."""
        if depth > MAX_NESTING:
            raise _too_deep()
        left = self.operand(depth + 1)
        while (rank := _INFIX.get(self.ahead.text, -1)) >= lowest:
            operands, operators = [left], []
            while _INFIX.get(self.ahead.text) == rank:
                operators.append(self.advance().text)
                # Only a power groups from the right.
                operands.append(self.expression(rank + (operators[-1] != "^"), depth + 1))
            left = Chain(tuple(operands), tuple(operators))
        return left

    def operand(self, depth: int) -> Node:
        token = self.advance()
        if token.kind == "number":
            value = float(token.text.removesuffix("L"))
            return Name("Inf") if math.isinf(value) else Number(value)
        if token.kind == "text":
            return Text(_unquote(token.text))
        if token.kind == "quoted":
            return Name(_unquote(token.text))
        if token.kind == "name":
            if self.ahead.text != "(":
                return Name(token.text)
            self.advance()
            match self.call(token.text, ")", depth):
                case Call("Q", (Text(name),), (None,)):  # patsy's backticks
                    return Name(name)
                case call:
                    return self.indexed(call, depth)
        if token.text == "[":
            return self.call("c", "]", depth)
        if token.text == "(":
            inner = self.expression(_INFIX["~"], depth)
            self.expect(")")
            return Unary("(", inner)
        if token.text in _PREFIX:
            return Unary(token.text, self.expression(_PREFIX[token.text] + 1, depth))
        raise self.unexpected(token)

    def indexed(self, call: Call, depth: int) -> Call:
        """The call, or the column of it that a following `[, j]` picks."""
        if self.ahead.text != "[" or self.tokens[self.at + 1].text != ",":
            return call
        self.at += 2
        position = self.expression(_INFIX["~"], depth)
        self.expect("]")
        return Call(COLUMN_OF, (call, position), (None, None))

    def call(self, function: str, closing: str, depth: int) -> Call:
        operands: list[Node] = []
        keywords: list[str | None] = []
        while self.ahead.text != closing:
            keyword = None
            kind = self.ahead.kind
            if kind in ("name", "quoted", "text") and self.tokens[self.at + 1].text == "=":
                keyword = self.ahead.text if kind == "name" else _unquote(self.ahead.text)
                self.at += 2
            keywords.append(keyword or None)
            operands.append(self.expression(_INFIX["~"], depth))
            if self.ahead.text != ",":
                break
            self.advance()
        self.expect(closing)
        return Call(function, tuple(operands), tuple(keywords))
