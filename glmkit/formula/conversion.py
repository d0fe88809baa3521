"""A `formulaic.Formula` as the text of the same formula."""

from __future__ import annotations

import re
from typing import Any

import formulaic

from glmkit.errors import FormulaError
from glmkit.formula.parser import parse_expression
from glmkit.formula.syntax import Call, Name, deparse

# formulaic's argument is the label of the base. R's are a count of levels and a position.
_TREATMENT = re.compile(r"\bcontr\.treatment\((base=)?")


def formula_text(given: Any) -> Any:
    """The text of a `formulaic.Formula`. Anything else is returned as it is.

    >>> formula_text(formulaic.Formula("y ~ 0 + a * {x + 1} | id"))
    'y ~ a + I(x + 1) + a:I(x + 1) - 1 | id'
    """
    if isinstance(given, str) or not isinstance(given, formulaic.Formula):
        return given
    left, right = getattr(given, "lhs", ()), getattr(given, "rhs", given)
    terms, *bars = parts = right if isinstance(right, tuple) else (right,)
    simple = all(isinstance(part, formulaic.SimpleFormula) for part in parts)
    if not simple or len(left) > 1 or isinstance(next(iter(left), None), formulaic.Formula):
        raise FormulaError(
            "A formulaic.Formula must have at most one response and no named parts, like "
            "Formula('y ~ x | id'). For columns of counts, write cbind(yes, no)."
        )
    main = _sum(terms) + ("" if "1" in terms else " - 1") if len(terms) else "0"
    return f"{_sum(left) if left else ''} ~ {' | '.join([main, *map(_sum, bars)])}".strip()


def _sum(terms: Any) -> str:
    products = (":".join(map(_variable, term.factors)) for term in terms if term != "1")
    return " + ".join(products) or "1"


def _variable(factor: Any) -> str:
    if factor.eval_method.value == "lookup":
        return deparse(Name(factor.expr))
    node = parse_expression(_TREATMENT.sub("Treatment(", factor.expr))
    bare = isinstance(node, Call | Name) or factor.eval_method.value == "literal"
    return deparse(node) if bare else f"I({deparse(node)})"
