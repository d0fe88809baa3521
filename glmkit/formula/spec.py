"""Everything learnt about a model's design, which turns any rows into its columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.errors import DataError
from glmkit.formula.env import bind
from glmkit.formula.rows import Key, ModelFrame, parts_of, select_rows
from glmkit.formula.steps import Apply, Read, Step
from glmkit.formula.terms import RandomTerm, Term, TermData
from glmkit.formula.values import Matrix, Value, categories, known_levels, missing_rows, numbers
from glmkit.frames import Factor, Frame
from glmkit.frames.columns import as_index, code_type
from glmkit.frames.levels import NO_CODES, keep_levels

#: The offset argument, when it is an array and not an expression.
ARRAY_OFFSET: Key = ("offset", "")
#: Operations that go by each row's label, whatever other levels its column has.
_BY_LABEL = {"operators", "in", "call", "user_function", "parse_numbers", "keep_levels"}
_BY_LABEL |= {"paste", "as_text"}


@dataclass(frozen=True, eq=False)
class ResponseInfo:
    """What kind of response a model has. That of a one-sided formula has an empty name."""

    name: str
    kind: Literal["numeric", "logical", "factor", "counts", "survival"]
    #: A factor's levels, even any with no rows, or the columns of cbind() or Surv().
    levels: tuple[str, ...] = ()
    ordered: bool = False
    declared: bool = False
    values: Floats | None = None
    #: Whether the formula itself gives the order, which then outranks what the labels say.
    stated: bool = False


@dataclass(frozen=True, eq=False)
class Spec:
    """A learnt design. It holds no rows."""

    formula: str
    response: ResponseInfo
    terms: tuple[Term, ...]
    has_intercept: bool
    has_offset: bool
    #: Every data column read, and those that prediction reads.
    columns_used: tuple[str, ...]
    predictor_columns: tuple[str, ...]
    rows_used: int
    #: How many rows were left out as "missing", "zero weight" or "subset".
    dropped: Mapping[str, int]
    absorbed: tuple[str, ...]
    strata: tuple[str, ...]
    #: How to compute the variables that prediction needs.
    steps: Mapping[Key, Step]
    #: The levels in use of each factor and group.
    factors: Mapping[Key, Factor]
    #: Whether each stratum has a baseline hazard, so that prediction needs the strata.
    has_baseline: bool = False
    random: tuple[RandomTerm, ...] = ()
    #: How to compute the variables that group the random terms. New rows may have new levels.
    grouping_steps: Mapping[Key, Step] = field(default_factory=dict)
    #: How to compute the response, and any weights or freq given as expressions, for validation.
    outcome_steps: Mapping[Key, Step] = field(default_factory=dict)

    @property
    def conditioned(self) -> bool:
        """Whether groups have intercepts of their own, which take the place of the model's."""
        return bool(self.absorbed or self.strata or self.has_baseline)

    @property
    def has_smooths(self) -> bool:
        return any(term.smooth for term in self.terms)

    @property
    def levels(self) -> Mapping[str, Sequence[str]]:
        """The levels of each factor, by its label, and of each group, by its name."""
        return {label: factor.labels for (_, label), factor in self.factors.items()}

    def for_saving(self) -> Spec:
        """The design as plain data, without the user's functions or labels that it can spare."""
        steps, outcomes = (
            {key: _without_spare_levels(bind(step, {})) for key, step in each.items()}
            for each in (self.steps, self.outcome_steps)
        )
        groupings = {key: bind(step, {}) for key, step in self.grouping_steps.items()}
        factors = {key: factor for key, factor in self.factors.items() if key in steps | groupings}
        return replace(
            self, steps=steps, factors=factors, grouping_steps=groupings, outcome_steps=outcomes
        )

    def bind(self, env: Mapping[str, Any] | None) -> Spec:
        """The design with the user's functions taken from `env`, by name."""
        steps, groupings, outcomes = (
            {key: bind(step, env or {}) for key, step in each.items()}
            for each in (self.steps, self.grouping_steps, self.outcome_steps)
        )
        return replace(self, steps=steps, grouping_steps=groupings, outcome_steps=outcomes)

    def apply(self, frame: Frame, steps: Mapping[Key, Step] | None = None) -> ModelFrame:
        """The rows of new data that have every predictor, or every one of some variables."""
        steps = self.steps if steps is None else steps
        if ARRAY_OFFSET in steps and "offset=" not in frame:
            raise DataError(
                "The offset was given as an array, so new rows have none. Refit with the offset as "
                "an expression, such as offset='log(years)', or as an offset() term."
            )
        with np.errstate(all="ignore"):
            values = {key: step(frame) for key, step in steps.items()}
            rows, _ = select_rows(frame, steps, values)
        for key in values.keys() & self.factors.keys():
            try:
                values[key] = known_levels(values[key], self.factors[key], as_index(rows))
            except DataError as error:
                raise DataError(f"{key[1]} has a new level. {error}") from None
        return ModelFrame(frame, rows, values, parts_of(values))

    def learnt_as(self, other: Spec) -> Spec:
        """With the predictors of the same formula, as they were learnt on other rows."""
        factors = {key: other.factors[key] for key in other.factors.keys() & other.steps.keys()}
        return replace(
            self,
            terms=other.terms,
            random=other.random,
            steps=other.steps,
            factors={**self.factors, **factors},
        )

    def recomputed(self, rows: ModelFrame) -> ModelFrame:
        """The rows of another model of the same formula, with their predictors as learnt here."""
        values, index = dict(rows.variables), as_index(rows.rows)
        for key, step in self.steps.items():
            values[key] = step(rows.source)
            if missing_rows(values[key])[index].any():
                raise DataError(f"{key[1]} leaves out some rows. Give its breaks as numbers.")
            if key in self.factors:
                values[key] = known_levels(values[key], self.factors[key], index)
        return replace(rows, variables=values)

    def encode(self, rows: ModelFrame, terms: Sequence[Term] | None = None) -> list[TermData]:
        """Each term's cell codes and value vectors. Plain columns are views, not copies."""
        index, terms = as_index(rows.rows), self.terms if terms is None else terms
        taken = {key[1]: rows.variables[key][index] for key in rows.parts.get("predictor", ())}
        with np.errstate(all="ignore"):
            return [TermData(_cells(term, taken), _products(term, taken)) for term in terms]

    def matrix(self, rows: ModelFrame, terms: Sequence[Term] | None = None) -> Floats:
        """The dense columns of some terms, or of them all, side by side."""
        terms = self.terms if terms is None else terms
        matrix = np.zeros((rows.nrows, sum(len(term.columns) for term in terms)), order="F")
        start = 0
        for term, (codes, values) in zip(terms, self.encode(rows, terms), strict=True):
            block = matrix[:, start : start + len(term.columns)]
            start += len(term.columns)
            if codes is None:
                block.T[:] = values or 1.0
                continue
            for part, coding in enumerate(term.coding.reshape(max(term.width, 1), term.cells, -1)):
                block += coding[codes] * values[part][:, None] if values else coding[codes]
        return matrix


def _without_spare_levels(step: Step, by_label: bool = False) -> Step:
    """Forget the levels of a column such as that in `id %in% c("a", "b")`, one for each row."""

    def spared(kind: Value) -> Value:
        spare = by_label and isinstance(kind, Factor) and not kind.ordered
        return keep_levels(categories(kind), NO_CODES) if spare else kind

    if not isinstance(step, Apply):
        return replace(step, kind=spared(step.kind)) if isinstance(step, Read) else step
    if step.operation == "as_kind":
        step = replace(step, arguments={"kind": spared(step.arguments["kind"])})
    operands = (_without_spare_levels(part, step.operation in _BY_LABEL) for part in step.operands)
    return replace(step, operands=tuple(operands))


def _cells(term: Term, taken: Mapping[str, Value]) -> Ints | None:
    codes: Ints | None = None
    for label in reversed(term.factors):
        factor = categories(taken[label])
        if codes is None:
            codes = factor.codes
        else:
            codes = codes.astype(code_type(term.cells)) * factor.count + factor.codes
    return codes


def _products(term: Term, taken: Mapping[str, Value]) -> tuple[Floats, ...]:
    products: tuple[Floats, ...] = ()
    for label in term.covariates:
        value = taken[label]
        parts = tuple(value.columns) if isinstance(value, Matrix) else (numbers(value),)
        if term.smooth and not products:
            parts = tuple(term.smooth.spline.columns(parts[0]))
        products = tuple(old * new for new in parts for old in products) if products else parts
    if len(term.covariates) > 1 and not all(np.isfinite(part).all() for part in products):
        raise DataError(f"{term.label} is too large to compute. Rescale its variables.")
    return products
