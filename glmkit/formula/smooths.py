"""`s()` in a formula: its arguments, and the knots and centring learnt from the rows used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.arguments import match_arguments
from glmkit.formula.formula import Formula, parse
from glmkit.formula.limits import MAX_COLUMNS, MAX_KNOTS
from glmkit.formula.rows import Key, ModelFrame
from glmkit.formula.splines import Spline, wrapped
from glmkit.formula.steps import Vector
from glmkit.formula.syntax import Call, Node, deparse, shorten
from glmkit.formula.terms import Smooth, Term
from glmkit.formula.values import Matrix, Value, categories, numbers
from glmkit.frames import Blocks, Factor, Logical

_DEFAULT_KNOTS = 10


def _signature(x: Node, *, k: Node, bs: Node, by: Node, period: Node) -> None:
    """The arguments of `s`."""


class SmoothCall(NamedTuple):
    label: str
    x: Node
    by: Node | None
    #: `k`, `bs` and `period`, where they are given.
    settings: Mapping[str, Node]

    @property
    def expressions(self) -> dict[Key, Node]:
        """Until its basis is learnt, a smooth stands for its plain variable."""
        by = {} if self.by is None else {("predictor", deparse(self.by)): self.by}
        return {("predictor", self.label): self.x, **by}


def smooth_calls(
    formulas: Iterable[Formula], env: Mapping[str, Any] | None
) -> dict[str, SmoothCall]:
    """The smooths of a model's formulas, by label. A function `s` in `env` outranks them."""
    calls: dict[str, SmoothCall] = {}
    if isinstance(env, Mapping) and callable(env.get("s")):
        return calls
    for formula in formulas:
        for bar in formula.bars:
            for label in smooth_calls([parse(bar.effects)], env):
                raise FormulaError(f"{label} cannot be in a random term. Add it with +.")
        for variables, _ in formula.products:
            for label in variables:
                node = formula.expressions[label]
                if isinstance(node, Call) and node.name == "s":
                    calls[label] = _read(label, node, alone=len(variables) == 1)
    return calls


def _read(label: str, call: Call, *, alone: bool) -> SmoothCall:
    if not alone:
        raise FormulaError(
            f"{label} cannot be in an interaction. For a curve in each level of a factor, write "
            "f + s(x, by = f)."
        )
    if call.keywords.count(None) > 1:
        raise FormulaError(
            f"{shorten(label)} has more than one variable, and a smooth takes one. Write "
            "s(x) + s(z) or s(x, by = z), and name the other arguments, as in s(x, k = 20)."
        )
    named = match_arguments(_signature, call)[1]
    return SmoothCall(label, named.pop("x"), named.pop("by", None), named)


def with_bases(
    terms: Iterable[Term],
    calls: Mapping[str, SmoothCall],
    learn: Callable[[Node], Vector],
    kinds: Mapping[Key, Value],
    rows: Blocks[ModelFrame],
) -> tuple[Term, ...]:
    """The terms, with each smooth's columns in the place of its variable."""
    learnt: list[Term] = []
    for term in terms:
        if call := calls.get(term.label):
            try:
                settings = {name: learn(node) for name, node in call.settings.items()}
                term = _smooth_term(term, call, settings, kinds, rows, learnt)
            except (DataError, FormulaError) as error:
                raise type(error)(f"Cannot compute {shorten(call.label)}. {error}") from None
        learnt.append(term)
    return tuple(learnt)


def _smooth_term(
    term: Term,
    call: SmoothCall,
    settings: Mapping[str, Vector],
    kinds: Mapping[Key, Value],
    rows: Blocks[ModelFrame],
    earlier: list[Term],
) -> Term:
    key, variable = ("predictor", call.label), deparse(call.x)
    by = () if call.by is None else (deparse(call.by),)
    kind = kinds["predictor", by[0]] if by else None
    if any(isinstance(each, Matrix) and len(each.names) > 1 for each in (kinds[key], kind)):
        raise DataError("Its variables must be single columns.")
    cyclic, period = _cycle(settings)
    if isinstance(kinds[key], Factor | Logical):
        raise DataError(f"A smooth needs numbers, and {variable} has categories. Leave out s().")
    wanted = settings["k"].whole_number(3 + cyclic, MAX_KNOTS) if "k" in settings else None
    knots, complete = _knots(rows, key, wanted or _DEFAULT_KNOTS, period)
    if len(knots) < 2 + cyclic:
        raise DataError(f"{variable} has too few distinct values. Remove the term.")

    factor = categories(kind) if isinstance(kind, Factor | Logical) else None
    spline, means = Spline.cardinal(knots, cyclic=cyclic), None
    # A multiple of a number is no constant, so the intercept cannot stand in for its mean.
    if factor is not None or not by:
        totals = rows.sum(lambda block: spline.totals(numbers(block.value(key)), block.freq))
        means = totals / totals.sum()
    basis, roughness = spline.diagonalised(means)

    # As in mgcv, the levels of an ordered factor after the first have differences from it.
    cells, skipped = (1, 0) if factor is None else (factor.count, int(factor.ordered))
    if cells * (width := len(roughness)) > MAX_COLUMNS:
        raise LimitError(
            f"{shorten(call.label)} needs {cells * width:,} columns, and the limit is "
            f"{MAX_COLUMNS:,}. Lower k, or merge levels."
        )
    if cells == skipped:
        raise DataError("by has a single level in the rows used. Leave it out.")
    levels = [""] if factor is None else factor.labels[skipped:]
    suffixes = [f":{by[0]}{level}" if by else "" for level in levels]
    taken = {
        n for t in earlier if t.smooth and t.predictor == term.predictor for n in t.smooth.names
    }
    stem = call.label if f"s({variable}){suffixes[0]}" in taken else f"s({variable})"
    names = tuple(stem + suffix for suffix in suffixes)
    by_level = np.arange(width * cells).reshape(width, cells).T[skipped:].ravel()
    return replace(
        term,
        factors=() if factor is None else by,
        covariates=(call.label, *(by if factor is None else ())),
        columns=tuple(f"{name}.{j + 1}" for name in names for j in range(width)),
        cells=cells,
        width=width,
        coding=np.eye(width * cells)[:, by_level],
        smooth=Smooth(names, basis, roughness, complete),
    )


def _cycle(settings: Mapping[str, Vector]) -> tuple[bool, Floats | None]:
    """Whether a smooth is cyclic, and the ends of its cycle if they are given."""
    kind = settings["bs"].texts() if "bs" in settings else ["cr"]
    if kind == ["re"]:
        raise FormulaError("A random effect is written (1 | g).")
    if kind not in (["cr"], ["cc"]):
        raise FormulaError(
            'bs is "cr", the cubic regression spline, or "cc", its cyclic form. For one variable, '
            '"cr" gives nearly the curve of mgcv\'s default, "tp".'
        )
    if "period" not in settings:
        return kind == ["cc"], None
    ends = numbers(settings["period"].constant())
    if kind != ["cc"] or len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
        raise FormulaError(
            'period gives the two ends of a cycle, as in s(hour, bs = "cc", period = c(0, 24)).'
        )
    return True, ends


def _knots(
    rows: Blocks[ModelFrame], key: Key, count: int, period: Floats | None
) -> tuple[Floats, bool]:
    """Evenly spaced quantiles of the distinct values, and whether those are all of them."""

    def distinct(block: ModelFrame) -> Floats:
        x = numbers(block.value(key))
        return np.unique(x if period is None else np.append(wrapped(x, *period), period))

    values = rows.reduce(distinct, np.union1d)
    # Values that differ only by rounding error cannot have a knot each.
    spread = values[-1 - len(values) // 10] - values[len(values) // 10]
    values = values[np.diff(values, prepend=-np.inf) > 1e-12 * spread + 1e-15 * np.abs(values)]
    positions = np.linspace(0, len(values) - 1, min(count, len(values)))
    return np.interp(positions, np.arange(len(values)), values), count >= len(values)
