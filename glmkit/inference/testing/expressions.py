"""Expressions in the coefficients, evaluated together with their exact derivatives."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from glmkit.errors import FormulaError, suggestion
from glmkit.formula import deparse, parse_expression
from glmkit.formula.limits import MAX_CHARACTERS
from glmkit.formula.syntax import Call, Chain, Name, Node, Number, Unary, shorten

_TOKEN = re.compile(r"`(?:[^`\\]|\\.)+`|[\w.]+|.", re.DOTALL)
_WORD = re.compile(r"[\w.]")


def _normal_density(x: Any) -> Any:
    return np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


#: Each function, with its derivative.
_FUNCTIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "exp": (np.exp, np.exp),
    "expm1": (np.expm1, np.exp),
    "log": (np.log, lambda x: 1 / x),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "log2": (np.log2, lambda x: 1 / (x * math.log(2))),
    "log10": (np.log10, lambda x: 1 / (x * math.log(10))),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, np.sign),
    "plogis": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "qlogis": (special.logit, lambda p: 1 / (p * (1 - p))),
    "pnorm": (special.ndtr, _normal_density),
    "qnorm": (special.ndtri, lambda p: 1 / _normal_density(special.ndtri(p))),
}


class Dual(NamedTuple):
    """A value, and its gradient in the coefficients: an array, or 0 for a constant."""

    value: Any
    gradient: Any = 0.0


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


def evaluate(node: Node, coefficients: Mapping[str, Dual]) -> Dual:
    """Forward-mode differentiation of arithmetic and a few functions."""
    match node:
        case Number(value):
            return Dual(np.float64(value))
        case Name(name):
            return coefficients[name]
        case Unary("(" | "+", operand):
            return evaluate(operand, coefficients)
        case Unary("-", operand):
            value, gradient = evaluate(operand, coefficients)
            return Dual(-value, -gradient)
        case Chain(operands, operators) if set(operators) <= set("+-*/^"):
            left = evaluate(operands[0], coefficients)
            for operator, operand in zip(operators, operands[1:], strict=True):
                left = _combine(operator, left, evaluate(operand, coefficients))
            return left
        case Call(name, (operand,), _) if name.removeprefix("np.") in _FUNCTIONS:
            function, derivative = _FUNCTIONS[name.removeprefix("np.")]
            value, gradient = evaluate(operand, coefficients)
            return Dual(function(value), derivative(value) * gradient)
    text = deparse(node)
    raise FormulaError(
        f"{shorten(text)} is neither a coefficient nor arithmetic."
        f"{suggestion(text, coefficients)} Use the names in coef, numbers, + - * / ^, "
        f"and these functions of one argument: {', '.join(_FUNCTIONS)}."
    )


def _combine(operator: str, left: Dual, right: Dual) -> Dual:
    (a, da), (b, db) = left, right
    if operator == "+":
        return Dual(a + b, da + db)
    if operator == "-":
        return Dual(a - b, da - db)
    if operator == "*":
        return Dual(a * b, da * b + a * db)
    if operator == "/":
        return Dual(a / b, (da - a / b * db) / b)
    # A negative base has no logarithm, and a constant power needs none.
    through_power = a**b * np.log(a) * db if np.any(db) else 0.0
    return Dual(a**b, b * a ** (b - 1) * da + through_power)
