"""The columns of each term, by R's rules, as cell codes and a small coding matrix."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import and_
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.errors import DataError, LimitError
from glmkit.formula.contrasts import Contrast
from glmkit.formula.formula import Formula
from glmkit.formula.limits import MAX_CELLS, MAX_COLUMNS
from glmkit.formula.splines import Spline
from glmkit.formula.syntax import names_in, shorten

Role: TypeAlias = Literal["shared", "specific"]


class Smooth(NamedTuple):
    """What an `s()` term has learnt. Its first covariate enters through the spline's columns."""

    #: Of its curves: one, or one for each level of `by`.
    names: tuple[str, ...]
    spline: Spline
    #: A curve's ∫f″² is Σ roughness × coefficient².
    roughness: Floats
    #: Whether every distinct value is a knot, so that a larger `k` would change nothing.
    complete: bool


@dataclass(frozen=True, eq=False)
class Term:
    """One term of a model. Its columns are `E @ coding`, with E as `TermData` describes."""

    label: str
    role: Role
    #: The factors, the first varying fastest in the cell code.
    factors: tuple[str, ...]
    #: The numeric variables, the first varying fastest among the value vectors.
    covariates: tuple[str, ...]
    columns: tuple[str, ...]
    #: The number of combinations of the factors' levels.
    cells: int
    #: The number of value vectors, which is 0 with no numeric variable.
    width: int
    coding: Floats
    #: The columns of the data that it reads.
    reads: tuple[str, ...]
    #: The family's named predictor to which it belongs, if it is not in the main formula.
    predictor: str = ""
    smooth: Smooth | None = None

    @property
    def variables(self) -> frozenset[str]:
        """Its factors and numeric variables."""
        return frozenset(self.factors + self.covariates)

    @property
    def data_columns(self) -> frozenset[str]:
        """The columns that it reads, as a set."""
        return frozenset(self.reads)


class RandomTerm(NamedTuple):
    """Effects that vary between the groups of one grouping."""

    #: The variables whose combinations are the groups.
    grouping: tuple[str, ...]
    terms: tuple[Term, ...]
    correlated: bool

    @property
    def columns(self) -> list[str]:
        return [name for term in self.terms for name in term.columns]


class TermData(NamedTuple):
    """A term's rows: `E[:, j * cells + c] = values[j] * (codes == c)`.

    No values stand for ones, and no codes for a single cell.
    """

    codes: Ints | None
    values: tuple[Floats, ...]


class Shape(NamedTuple):
    """What coding needs to know of a variable."""

    #: A factor's levels, a matrix's column names, or one empty name for a plain number.
    names: Sequence[str]
    #: None for a numeric variable.
    contrast: Contrast | None


NUMBER = Shape(("",), None)
_ONE = np.ones((1, 1))
_ONE.flags.writeable = False
INTERCEPT = Term("(Intercept)", "shared", (), (), ("(Intercept)",), 1, 0, _ONE, ())


def code_terms(
    formula: Formula,
    shapes: Mapping[str, Shape],
    columns: tuple[str, ...],
    *,
    intercept: bool,
    predictor: str = "",
) -> tuple[Term, ...]:
    """The terms other than the intercept. `columns` are the names that are data columns."""
    # Small designs are remembered, because a simulation fits the same one thousands of times.
    sizes = [len(shape.names) for shape in shapes.values()]
    small = len(formula.products) <= 64 and math.prod(sizes) <= 256
    code = _code_terms if small else _code_terms.__wrapped__
    return code(formula, tuple(shapes.items()), columns, intercept, predictor)


@lru_cache(maxsize=64)
def _code_terms(
    formula: Formula,
    labelled: tuple[tuple[str, Shape], ...],
    columns: tuple[str, ...],
    intercept: bool,
    predictor: str,
) -> tuple[Term, ...]:
    shapes = dict(labelled)
    contrasted = _contrasted_factors(formula, shapes, intercept)
    check_size(formula, shapes, contrasted)
    available = frozenset(columns)
    terms = []
    for (variables, specific), reduced in zip(formula.products, contrasted, strict=True):
        factors = tuple(label for label in variables if shapes[label].contrast)
        covariates = tuple(label for label in variables if label not in factors)
        coding, names = _coding(variables, factors + covariates, shapes, reduced)
        read = {name for label in variables for name in names_in(formula.expressions[label])}
        terms.append(
            Term(
                label=":".join(variables),
                role="specific" if specific else "shared",
                factors=factors,
                covariates=covariates,
                columns=names,
                cells=math.prod(len(shapes[label].names) for label in factors),
                width=math.prod(len(shapes[label].names) for label in covariates)
                * bool(covariates),
                coding=coding,
                reads=tuple(sorted(available & read)),
                predictor=predictor,
            )
        )
    return tuple(terms)


def _contrasted_factors(
    formula: Formula, shapes: Mapping[str, Shape], intercept: bool
) -> list[set[str]]:
    """For each term, the factors that get contrasts rather than a column for every level.

    R's rule: those for which the rest of the term is empty or lies within an earlier term.
    Without an intercept, the first factor met gets every level.
    """
    # Bit t of a variable's entry says that term t holds it.
    holders: dict[str, int] = defaultdict(int)
    contrasted = []
    spanned = intercept
    for position, (variables, _) in enumerate(formula.products):
        factors = [label for label in variables if shapes[label].contrast]
        reduced = {
            factor
            for factor in factors
            if reduce(and_, (holders[other] for other in variables if other != factor), -1)
        }
        if factors and not spanned:
            reduced.discard(factors[0])
            spanned = True
        contrasted.append(reduced)
        for label in variables:
            holders[label] |= 1 << position
    return contrasted


def check_size(formula: Formula, shapes: Mapping[str, Shape], contrasted: list[set[str]]) -> None:
    """Refuse a factor with one level, and a design past the limits."""
    widths = {}
    for (variables, _), reduced in zip(formula.products, contrasted, strict=True):
        sizes = {label: len(shapes[label].names) for label in variables}
        for label, size in sizes.items():
            if shapes[label].contrast and size < 2:
                raise DataError(
                    f"{label} has the single level {shapes[label].names[0]!r} in the rows used, "
                    "so it has no effect to estimate. Remove it from the formula."
                )
        term = ":".join(variables)
        widths[term] = math.prod(size - (label in reduced) for label, size in sizes.items())
        if widths[term] <= MAX_COLUMNS and math.prod(sizes.values()) > MAX_CELLS:
            raise LimitError(
                f"{shorten(term)} has more than {MAX_CELLS:,} combinations of levels. "
                "Leave out the highest interactions."
            )
    if sum(widths.values()) > MAX_COLUMNS:
        widest = max(widths, key=widths.__getitem__)
        raise LimitError(
            f"The model needs more than the limit of {MAX_COLUMNS:,} columns, and "
            f"{shorten(widest)} alone needs {min(widths[widest], 10**15):,}. If that is a number, "
            "make it numeric. If it identifies groups, absorb it, as in y ~ x | id."
        )


def _coding(
    variables: tuple[str, ...],
    row_order: tuple[str, ...],
    shapes: Mapping[str, Shape],
    reduced: set[str],
) -> tuple[Floats, tuple[str, ...]]:
    """The product of the variables' codings. In rows and columns the first varies fastest."""
    coding: Floats = _ONE
    names = [""]
    for label in variables:
        levels, contrast = shapes[label]
        if contrast and label in reduced:
            matrix, suffixes = contrast.coding(tuple(levels), label)
        else:
            matrix, suffixes = np.eye(len(levels)), list(levels)
        coding = matrix if coding is _ONE else np.asarray(np.kron(matrix, coding), np.float64)
        names = [f"{name}:{label}{suffix}" for suffix in suffixes for name in names]
    if row_order != variables:
        slowest_first = [label for label in reversed(variables) if len(shapes[label].names) > 1]
        rows = np.arange(len(coding)).reshape([len(shapes[label].names) for label in slowest_first])
        axes = [slowest_first.index(label) for label in row_order[::-1] if label in slowest_first]
        coding = coding[rows.transpose(axes).ravel()]
    coding.flags.writeable = False
    return coding, tuple(name[1:] for name in names)
