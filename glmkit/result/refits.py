"""The further fits behind a table: without the other variables, or with an interaction."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from glmkit.errors import LimitError
from glmkit.formula import Spec, Term, deparse
from glmkit.formula.syntax import Name
from glmkit.inference.contrasts.values import FEW_VALUES
from glmkit.inference.effects.subgroups import chosen_rows
from glmkit.inference.effects.variables import reads_in
from glmkit.model import Model

_KEPT_ROWS = "the rows chosen"


def _product(term: Term) -> str:
    return ":".join(f"({label})" for label in (*term.factors, *term.covariates))


def _written(term: Term, product: str) -> str:
    return f"cs({product})" if term.role == "specific" else product


def with_only(fit: Any, columns: Collection[str]) -> Any:
    """On the same rows, with the terms that read no other columns. Offsets, strata, absorbed
    factors and random effects belong to the design, and stay."""
    spec: Spec = fit._estimates.spec
    others = [t for t in spec.terms if not t.predictor and not t.data_columns <= {*columns}]
    if not others:
        return fit
    formula = ". ~ . - " + " - ".join(_written(term, _product(term)) for term in others)
    if not spec.dropped.get("missing"):
        return fit.update(formula)
    conditions = [f"!is.na({text})" for text in _missable(spec, others)]
    subset, more = fit._arguments.get("subset"), {}
    if subset is not None and not isinstance(subset, str):
        more = {"env": {**fit._arguments.get("env", {}), _KEPT_ROWS: subset}}
        subset = deparse(Name(_KEPT_ROWS))
    conditions += [] if subset is None else [f"({subset})"]
    return fit.update(formula, subset=" & ".join(conditions), **more)


def _missable(spec: Spec, terms: Collection[Term]) -> dict[str, None]:
    """The terms' variables, with what a basis is made from in place of its many columns."""
    found: list[str] = []
    for term in terms:
        found += term.factors
        for label in term.covariates:
            columns = [
                deparse(Name(read.name)) for read in reads_in(spec.steps["predictor", label])
            ]
            found += columns if term.width > 1 else [label]
    return dict.fromkeys(found)


def _new_term(model: Model, column: str) -> str:
    """A number with few values, such as a site's code, enters as a factor."""
    with suppress(LimitError):
        if len(chosen_rows(model.each_copy[0], [column], None)) <= FEW_VALUES:
            return f"factor({deparse(Name(column))})"
    return deparse(Name(column))


def with_interaction(fit: Any, name: str, column: str) -> Any:
    """With each term of the variable alone crossed with the column, as the model has that."""
    terms = [term for term in fit._estimates.spec.terms if not term.predictor]
    own = [_product(term) for term in terms if term.data_columns == {column}]
    other = own[0] if own else _new_term(fit._model, column)
    crossed = [_written(t, f"{_product(t)}:{other}") for t in terms if t.data_columns == {name}]
    return fit.update(". ~ . + " + " + ".join([other] * (not own) + crossed))
