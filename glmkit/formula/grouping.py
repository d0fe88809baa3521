"""Expressions that group the rows, in which operators list and cross columns."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from glmkit.errors import FormulaError
from glmkit.formula.advice import BAR_MEANING
from glmkit.formula.elementwise import COMPARISONS
from glmkit.formula.parser import parse_expression
from glmkit.formula.syntax import Call, Chain, Name, Node, Unary, deparse, names_in, shorten
from glmkit.frames import Factor

#: Up to this many fractions, such as doses, are taken to be groups.
_FEW_FRACTIONS = 12


def ways_in(text: str) -> list[str]:
    """The groupings that `a + b` or `~ a + b` lists."""
    # What does not parse may be a column's name.
    with suppress(FormulaError):
        node = parse_expression(text)
        ways = _summands(node.operand if isinstance(node, Unary) and node.operator == "~" else node)
        if ways != [node] and all(any(names_in(way)) for way in ways):
            return [*dict.fromkeys(map(deparse, ways))]
    return [text]


def _summands(node: Node) -> list[Node]:
    match node:
        case Unary("(", operand):
            return _summands(operand)
        case Chain(operands, operators) if {*operators} == {"+"}:
            return [way for operand in operands for way in _summands(operand)]
    return [node]


def one_grouping(node: Node) -> Node:
    """The expression of one grouping. `a:b` and `a^b` have a group for each combination."""
    match node:
        case Unary("(" | "~", operand):
            return one_grouping(operand)
        case Chain(operands, (":" | "^", *_)) if all(any(names_in(part)) for part in operands):
            return Call("interaction", tuple(map(one_grouping, operands)), (None,) * len(operands))
        case Chain(operands, (first, *_)) if first not in (*COMPARISONS, "%/%", "%%", "%in%"):
            columns = [*dict.fromkeys(deparse(Name(name)) for name in names_in(node))]
            conditions = first[0] in "&|" and not any(isinstance(part, Name) for part in operands)
            if columns[1:] and not conditions:
                text = shorten(deparse(node))
                raise FormulaError(
                    f"{text} is not one grouping. For a group for each combination, write "
                    f"{shorten(':'.join(columns))}. For arithmetic, write I({text})."
                )
    return node


def refuse_measured(label: str, levels: Factor) -> None:
    """Refuse to absorb a measurement, which is what pscl and ivreg put after a bar."""
    if levels.values is None or levels.count <= _FEW_FRACTIONS:
        return
    # Years may come in halves, quarters or months.
    months = 12 * levels.values
    if (np.abs(months - np.rint(months)) > 0.01).any():
        raise FormulaError(
            f"{label} comes after |, where each of its {levels.count:,} values would get an effect "
            f"of its own, but it looks like a measurement. If its values are groups, write "
            f"| factor({label}). {BAR_MEANING}"
        )
