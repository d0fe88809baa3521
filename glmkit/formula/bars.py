"""Reading random terms, as lme4 writes them: `(x | g)`, `(x || g)`, `(1 | a:b)` and `(1 | a/b)`."""

from __future__ import annotations

from typing import NamedTuple

from glmkit.errors import FormulaError
from glmkit.formula.algebra import Expansion
from glmkit.formula.syntax import Chain, Node, children, deparse, is_bar, is_call, shorten


class Bar(NamedTuple):
    #: A one-sided formula.
    effects: str
    #: The expression of each variable whose combinations are the groups.
    grouping: dict[str, Node]
    correlated: bool


def read_bar(node: Node, *, alone: bool) -> list[Bar]:
    """One for each grouping: `a/b` stands for `a` and `b:a`."""
    assert isinstance(node, Chain)
    written, (left, right, *more) = f"({shorten(deparse(node))})", node.operands
    if not alone:
        raise FormulaError(f"{written} cannot be in an interaction or cs(). Add it with +.")
    effects, groups = Expansion(left, None), Expansion(right, None)
    variables = [*effects.variables.values(), *groups.variables.values()]
    special = any(is_bar(part) or is_call(part, "offset", "strata") for part in variables)
    if more or special or any(p.specific for p in (*effects.products, *groups.products)):
        raise FormulaError(f"{written} must have plain terms, one bar, and then the groups.")
    if effects.uses_dot or groups.uses_dot or not groups.products:
        raise FormulaError(f"{written} must name its effects and groups, as in (1 + x | id).")
    if not (effects.intercept or effects.products):
        raise FormulaError(f"{written} has no effects. Write 1 for a random intercept.")
    order = -1 if _nests(right) else 1
    return [
        Bar(
            f"~{deparse(left)}",
            {label: groups.variables[label] for label in product.variables[::order]},
            node.operators[0] == "|",
        )
        for product in groups.products
    ]


def _nests(node: Node) -> bool:
    return (isinstance(node, Chain) and "/" in node.operators) or any(map(_nests, children(node)))
