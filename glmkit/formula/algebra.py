"""Multiplying out the right side of a formula into terms, in R's order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple, TypeAlias

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Factor, OrderedSet, Term

from glmkit.errors import FormulaError, LimitError
from glmkit.formula.limits import MAX_ORDER, MAX_TERM_PRODUCTS, MAX_TERMS
from glmkit.formula.syntax import (
    Call,
    Chain,
    Name,
    Node,
    Number,
    Text,
    Unary,
    deparse,
    is_bar,
    shorten,
)

Terms: TypeAlias = OrderedSet[Term]

_OPERATORS = DefaultOperatorResolver().operator_table
# cs() is an interaction with this mark, which every operator then carries along.
_SPECIFIC = Factor("specific")


class Product(NamedTuple):
    """One term: the labels of its variables, and whether it is inside `cs()`."""

    variables: tuple[str, ...]
    specific: bool = False


class Expansion:
    """The terms of a right side, lower orders first, and whether it has an intercept."""

    def __init__(self, tree: Node, dot: Sequence[str] | None) -> None:
        """`dot` lists the columns that `.` stands for."""
        self.intercept = True
        self.uses_dot = False
        #: Every variable met, by label, including those whose terms were then removed.
        self.variables: dict[str, Node] = {}
        self._dot = dot
        self._factors: dict[str, Factor] = {}
        terms = self._expand(tree, adding=True)
        labels = list(self.variables)
        specific: dict[tuple[str, ...], bool] = {}
        for term in terms:
            order = sorted(int(factor.expr) for factor in term.factors if factor != _SPECIFIC)
            key = tuple(labels[position] for position in order)
            specific[key] = specific.get(key, False) or _SPECIFIC in term.factors
        self.products = tuple(Product(key, specific[key]) for key in sorted(specific, key=len))

    def _expand(self, node: Node, adding: bool) -> Terms:
        match node:
            case Number(0 | 1):
                self.intercept = adding == bool(node.value)
                return OrderedSet()
            case Name("."):
                self.uses_dot = True
                names = self._dot if self._dot is not None else ["."]
                _check_size(len(names), MAX_TERMS, node)
                return OrderedSet(self._variable(Name(name)) for name in names)
            case Unary("(", operand) if is_bar(operand):
                return OrderedSet([self._variable(operand)])
            case Unary("(" | "+", operand):
                return self._expand(operand, adding)
            case Unary("-", operand):
                self._expand(operand, not adding)
                return OrderedSet()
            case Call("cs", (operand,), (None,)):
                return _combine(":", self._expand(operand, adding), _SPECIFIC.to_terms(), node)
            case Call("cs"):
                raise FormulaError(f"Join the terms in {deparse(node)} with +, as in cs(a + b).")
            case Chain(_, ("+" | "-", *_)):
                return self._sum(node, adding)
            case Chain((base, exponent), ("^",)):
                return self._power(self._expand(base, adding), exponent, node)
            case Chain(operands, operators) if {*operators} <= {"*", "/", ":", "%in%"}:
                terms = self._expand(operands[0], adding)
                for operator, operand in zip(operators, operands[1:], strict=True):
                    terms = _combine(operator, terms, self._expand(operand, adding), node)
                return terms
        _refuse_non_variable(node)
        return OrderedSet([self._variable(node)])

    def _variable(self, node: Node) -> Term:
        label = deparse(node)
        if label not in self.variables:
            # R writes an interaction's variables in the order of their first appearance.
            self._factors[label] = Factor(str(len(self.variables)))
            self.variables[label] = node
        return Term([self._factors[label]])

    def _sum(self, node: Chain, adding: bool) -> Terms:
        total: dict[Term, None] = {}
        for operator, operand in zip(("+", *node.operators), node.operands, strict=True):
            for term in self._expand(operand, adding == (operator == "+")):
                if operator == "+":
                    total[term] = None
                else:
                    total.pop(term, None)
                    total.pop(term * Term([_SPECIFIC]), None)
            _check_size(len(total), MAX_TERMS, node)
        return OrderedSet(total)

    def _power(self, base: Terms, exponent: Node, node: Node) -> Terms:
        if not isinstance(exponent, Number) or exponent.value < 1 or exponent.value % 1:
            raise FormulaError(
                f"In {shorten(deparse(node))}, ^ crosses terms and needs a positive whole number. "
                "For arithmetic, wrap it in I()."
            )
        terms = base
        for _ in range(min(int(exponent.value), len(base) + 1) - 1):
            previous, terms = terms, _combine(":", base, terms, node)
            if list(terms) == list(previous):
                break
        return terms


def _combine(operator: str, left: Terms, right: Terms, node: Node) -> Terms:
    if operator == "%in%":
        operator, right = ":", OrderedSet([reduce(mul, right)]) if right else right
    if operator == "/" and not left:
        return right
    if operator != "/":
        _check_size(len(left) * len(right), MAX_TERM_PRODUCTS, node)
    terms: Terms = _OPERATORS[operator][0].to_terms(left, right)
    _check_size(len(terms), MAX_TERMS, node)
    if any(len(term.factors) > MAX_ORDER for term in terms):
        raise LimitError(
            f"{shorten(deparse(node))} has an interaction of more than {MAX_ORDER} variables. "
            "Use lower orders, or write a product of numbers inside I()."
        )
    return terms


def _check_size(size: int, limit: int, node: Node) -> None:
    if size > limit:
        raise LimitError(
            f"{shorten(deparse(node))} multiplies out to too many terms: the limit is "
            f"{MAX_TERMS:,}. Use fewer variables, or only low orders, as in (a + b + c)^2."
        )


def _refuse_non_variable(node: Node) -> None:
    match node:
        case Chain(_, ("|" | "||", *_)):
            raise FormulaError(
                f"{shorten(deparse(node))} needs parentheses to be a random term, as in "
                "y ~ x + (x || g). For a logical 'or', write I(a | b)."
            )
        case Chain((Chain(_, ("+", *_)), *_), (sign, *_)) | Chain(
            (*_, Chain(_, ("+", *_))), (sign, *_)
        ) if sign not in "~=":
            raise FormulaError(
                f"{shorten(deparse(node))} would be one term, because + binds more tightly than "
                f"{sign}. Put a condition in I(), as in x + I(age > 30). An interaction is a:b."
            )
        case Chain(_, ("~", *_)) | Unary("~"):
            raise FormulaError("A formula has one ~, between the response and the terms.")
        case Number():
            raise FormulaError(
                f"The number {deparse(node)} is not a term: only 0 and 1 are, for the intercept. "
                "For arithmetic, use I(), as in I(2 * x)."
            )
        case Text(text):
            raise FormulaError(f"{deparse(node)} is not a term. For a column, write `{text}`.")
