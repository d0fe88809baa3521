"""Expressions in the coefficients: how they are read and evaluated."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from glmkit.errors import FormulaError, suggestion
from glmkit.formula import deparse, parse_expression
from glmkit.formula.limits import MAX_CHARACTERS
from glmkit.formula.syntax import Call, Chain, Name, Node, Number, Unary, shorten
from glmkit.inference.testing.quantities import FUNCTIONS, Algebra, Quantity

_TOKEN = re.compile(r"`(?:[^`\\]|\\.)+`|[\w.]+|.", re.DOTALL)
_WORD = re.compile(r"[\w.]")


class Reader:
    """Parses text in which coefficient names such as `1|2` may stand without backticks."""

    def __init__(self, names: Iterable[str]) -> None:
        exact = {name: name for name in names}
        self._names = {name.replace(", ", ","): name for name in exact} | exact
        self._lengths = sorted({len(name) for name in self._names}, reverse=True)

    def parse(self, text: str) -> Node:
        if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
            return parse_expression(text)
        pieces, at = [], 0
        while token := _TOKEN.match(text, at):
            spelt = self._name_at(text, at)
            pieces.append(deparse(Name(self._names[spelt])) if spelt else token[0])
            at += len(spelt or token[0])
        return parse_expression("".join(pieces))

    def _name_at(self, text: str, at: int) -> str | None:
        """The longest name that starts here and is not part of a longer word."""
        if at and _WORD.match(text, at - 1):
            return None
        for length in self._lengths:
            spelt = text[at : at + length]
            if spelt in self._names and not _WORD.match(text, at + length):
                return spelt
        return None


def evaluate(node: Node, coefficients: Mapping[str, Quantity], algebra: Algebra) -> Quantity:
    """Arithmetic and a few functions."""

    def value(operand: Node) -> Quantity:
        return evaluate(operand, coefficients, algebra)

    match node:
        case Number(number):
            return Quantity.constant(number)
        case Name(name):
            return coefficients[name]
        case Unary("(" | "+", operand):
            return value(operand)
        case Unary("-", operand):
            return algebra.operate("-", Quantity.constant(0.0), value(operand))
        case Chain(operands, operators) if set(operators) <= set("+-*/^"):
            left = value(operands[0])
            for operator, operand in zip(operators, operands[1:], strict=True):
                left = algebra.operate(operator, left, value(operand))
            return left
        case Call(name, (operand,), _) if name.removeprefix("np.") in FUNCTIONS:
            return algebra.call(name.removeprefix("np."), value(operand))
    text = deparse(node)
    raise FormulaError(
        f"{shorten(text)} is neither a coefficient nor arithmetic."
        f"{suggestion(text, coefficients)} Use the names in coef, numbers, + - * / ^, "
        f"and these functions of one argument: {', '.join(FUNCTIONS)}."
    )
