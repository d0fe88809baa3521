"""Differences between rows of the design, as linear functions of the parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import GlmkitError, LimitError, warn
from glmkit.families.slots import CATEGORY
from glmkit.formula import ModelFrame, Spec
from glmkit.formula.rows import parts_of
from glmkit.frames import Frame
from glmkit.inference.effects.variables import (
    Variable,
    columns_of,
    evaluated,
    look_up,
    terms_holding,
    variables_in,
)
from glmkit.inference.wald import delta_table
from glmkit.model import Estimates
from glmkit.solve.separation import in_the_limit

#: The most numbers in the rows of the design that are compared.
MAX_NUMBERS = 20_000_000


def variable_in_terms(spec: Spec, name: Any) -> Variable:
    variable = look_up(variables_in(spec), name)
    if not terms_holding(spec, name):
        raise GlmkitError(f"{name} is in no term with coefficients, so it has no contrast.")
    return variable


def modifiers(spec: Spec, name: str) -> list[str]:
    """The other columns in a variable's terms, on which its effect depends."""
    held = {other for k in terms_holding(spec, name) for other in spec.terms[k].data_columns}
    return [other for other in variables_in(spec) if other in held and other != name]


def require_room(rows: int, columns: int) -> None:
    if rows * columns > MAX_NUMBERS:
        raise LimitError(
            f"This compares {rows:,} settings through {columns:,} coefficients, and their product "
            f"may be up to {MAX_NUMBERS:,}. Choose fewer with values= or at=."
        )


def design_rows(
    spec: Spec, terms: Sequence[int], data: Mapping[str, Sequence[Any]], direct: str | None = None
) -> Floats:
    """Some terms' columns. The values of the column `direct` are those of its one transform."""
    chosen, frame, known = tuple(spec.terms[k] for k in terms), Frame.of(data), variables_in(spec)
    keys = {("predictor", label) for term in chosen for label in term.variables}
    given = {key: np.array(data[direct], float) for key in known[direct].steps} if direct else {}
    variables = [variable for name, variable in known.items() if name in data]
    found = {**evaluated(spec, variables, frame, [*keys - given.keys()]), **given}
    rows = ModelFrame(frame, range(frame.nrows), found, parts_of(found))
    return spec.matrix(rows, chosen)


class Equation(NamedTuple):
    """The coefficients that some columns have in one linear predictor."""

    #: A category's equation or a named predictor, or empty for the model's only or main one.
    label: str
    positions: Ints
    #: The place of each one's column among those asked for.
    places: Ints


def equations(model: Estimates, columns: Ints) -> Iterator[Equation]:
    coefficients = model.coefficients
    own = np.flatnonzero(np.isin(coefficients.column, columns))
    names = np.array([model.spec.terms[k].predictor for k in coefficients.term[own]])
    specific, main = coefficients.part[own] == CATEGORY, names == ""
    members = [("", main)]
    if specific.any():
        members = [
            (label, main & (~specific | (coefficients.equation[own] == k)))
            for k, label in enumerate(model.family.equations)
        ]
    members += [(name, names == name) for name in dict.fromkeys(names[~main].tolist())]
    for label, chosen in members:
        if chosen.any():
            places = np.searchsorted(columns, coefficients.column[own[chosen]])
            yield Equation(label, own[chosen], places)


def differences(
    model: Estimates,
    name: str,
    values: Sequence[Any],
    settings: Sequence[Mapping[str, Any]],
    level: float,
    *,
    direct: bool = False,
) -> dict[str, pd.DataFrame]:
    """By equation, a Wald table of each later value against the first, in one setting after
    another. The settings give values to the variable's `modifiers`."""
    terms = terms_holding(model.spec, name)
    columns = columns_of(model.spec, terms)
    require_room(len(values) * len(settings), len(model.params) - model.likelihood.lead)
    data = {other: [s[other] for s in settings for _ in values] for other in settings[0]}
    data[name] = list(values) * len(settings)
    rows = design_rows(model.spec, terms, data, name if direct else None)
    rows = rows.reshape(len(settings), len(values), -1)
    changes = (rows[:, 1:] - rows[:, :1]).reshape(-1, len(columns))
    return {
        label: _wald_table(model, positions, changes[:, places], level)
        for label, positions, places in equations(model, columns)
    }


def _estimable(model: Estimates, positions: Ints, weights: Floats) -> Bools:
    """Whether each combination is the same whichever aliased columns are dropped."""
    design, columns = model.encoder.design, model.coefficients.column[positions]
    if design.aliases is None:
        return np.ones(len(weights), bool)
    lengths = np.linalg.norm(weights / design.sizes[columns], axis=1, keepdims=True)
    return np.asarray((np.abs(weights @ design.aliases[columns]) <= 1e-8 * lengths).all(axis=1))


def _wald_table(model: Estimates, positions: Ints, weights: Floats, level: float) -> pd.DataFrame:
    gradients = weights @ model.coefficients.gradients(positions)
    estimates = in_the_limit(gradients @ model.params, gradients, model.separation)
    estimates[~_estimable(model, positions, weights)] = np.nan
    table = delta_table(model, estimates, gradients, None, level)
    if model.variance.gap and table["std_error"][np.isfinite(estimates)].hasnans:
        warn(model.variance.gap)
    return table
