"""The rows of a regression table, or of a table of subgroups."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.coefficients import as_list
from glmkit.design.likelihood import Block
from glmkit.errors import GlmkitError, LimitError, require_whole
from glmkit.formula.steps import Read
from glmkit.inference.contrasts.differences import differences, modifiers
from glmkit.inference.contrasts.hypotheses import SMOOTH_NOTE, VariableTests, interactions
from glmkit.inference.contrasts.table import (
    chosen_variables,
    compared,
    crossed,
    given_values,
    subgroup_values,
)
from glmkit.inference.contrasts.values import few_values, labels_for, levels_of, typical
from glmkit.inference.effects.subgroups import Subgroups
from glmkit.inference.effects.variables import (
    Levels,
    Variable,
    reads_only,
    settings_in,
    terms_holding,
    variables_in,
)
from glmkit.inference.wald import critical_value
from glmkit.model import Model
from glmkit.objectives import counts
from glmkit.report.journal import REFERENCE, Entry, Layout, Row
from glmkit.report.labels import Labels
from glmkit.result import refits

MAX_ROWS = 2_000
#: A variable is shown in each subgroup of those that it interacts with, if there are so few.
_MAX_SUBGROUPS = 24


@dataclass(frozen=True)
class Options:
    exponentiate: bool | None
    unadjusted: bool
    labels: Labels
    digits: int
    values: Any
    at: Any
    level: float


@dataclass(frozen=True)
class _Comparison:
    """How one variable is compared."""

    variable: Variable
    values: Levels
    #: Whether the values are levels, and so have rows of the data.
    categorical: bool
    #: If the comparison is a slope's: the term's label, which rises by one unit.
    unit: str | None = None


class _Rows:
    """Makes the rows for one fit, with the unadjusted fits beside it."""

    def __init__(self, fit: Any, options: Options) -> None:
        self.fit, self.options, self.labels = fit, options, options.labels
        self.model: Model = fit._model
        self.known = variables_in(self.model.spec)
        self.at = settings_in(self.known, options.at)
        asked = options.exponentiate
        self.ratios = bool(self.model.stats.description.ratio if asked is None else asked)
        self._crude: dict[frozenset[str], Model] = {}

    @cached_property
    def test(self) -> str:
        """Wald's, to agree with the intervals, unless an infinite estimate leaves it none."""
        model = self.model
        return "lrt" if model.separation and model.fitted and model.variance.model_based else "wald"

    def models(self, name: str) -> list[Model]:
        if not self.options.unadjusted:
            return [self.model]
        kept = frozenset([name, *modifiers(self.model.spec, name)])
        if kept not in self._crude:
            self._crude[kept] = refits.with_only(self.fit, kept)._model
        return [self._crude[kept], self.model]

    def p_values(self, *names: str) -> list[Entry]:
        spec, groups = self.model.spec, [[name] for name in names]
        tests = (VariableTests(model, self.test) for model in self.models(names[0]))
        found = [Entry(p_value=each.effect(*groups).p_value) for each in tests]
        if all(spec.terms[k].predictor for k in terms_holding(spec, names[0])):
            found[:-1] = [Entry()] * (len(found) - 1)
        return found

    def comparison(self, variable: Variable, given: Sequence[Any] | None) -> _Comparison:
        model, (key, step), *others = self.model, *variable.steps.items()
        if given is not None:
            categorical = not isinstance(variable.read.kind, np.ndarray)
            return _Comparison(variable, compared(model, variable, given), categorical)
        if levels_of(model, variable):
            return _Comparison(variable, compared(model, variable, None), True)
        widths = [model.spec.terms[k].width for k in terms_holding(model.spec, variable.name)]
        if reads_only(step, variable.name) and not others and min(widths) == 1:
            unit = variable.name if isinstance(step, Read) else key[1]
            return _Comparison(variable, Levels([0.0, 1.0], ["0", "1"], None), False, unit)
        return _Comparison(variable, compared(model, variable, None), False)

    def counted(self, groups: Mapping[str, Levels]) -> Floats:
        """The observations and the events in each combination of levels."""
        subgroups = Subgroups([self.known[name] for name in groups], list(groups.values()))
        if not self.model.has_rows:
            return np.full((subgroups.count, 2), np.nan)
        family, sampled = self.model.family, self.model.objective.sampled

        def totals(block: Block) -> Floats:
            each = (count(family, sampled, block) for count in (counts.observations, counts.events))
            return np.transpose([subgroups.totals(values, block) for values in each])

        found = np.mean([copy.blocks.sum(totals) for copy in self.model.each_copy], axis=0)
        return np.asarray(found * [1, 1 if counts.has_events(family) else np.nan])

    def held(self, names: Sequence[str]) -> dict[str, Levels]:
        """At the values given, or else at a typical one."""
        found = {}
        for name in names:
            if given := self.at.get(name):
                found[name] = Levels(given, labels_for(self.known[name], given), None)
            else:
                value, label = typical(self.model, self.known[name])
                found[name] = Levels([value], [label], None)
        return found

    def entries(self, own: _Comparison, groups: Mapping[str, Levels]) -> Iterator[tuple[str, Any]]:
        """For each equation, its caption and an iterator over each row's entries."""
        name, settings = own.variable.name, crossed({k: v.values for k, v in groups.items()})
        if len(settings) * len(own.values.values) > MAX_ROWS:
            raise LimitError(f"{name} needs over {MAX_ROWS:,} rows. Leave it out with variables=.")
        level, direct = self.options.level, bool(own.unit)
        tables = [
            differences(model, name, own.values.values, settings, level, direct=direct)
            for model in self.models(name)
        ]
        named = {each.name: each.ratio_name.lower() for each in self.model.family.predictors}
        for equation, table in tables[-1].items():
            columns: list[list[Entry | None]] = [
                [Entry(*row) for row in each[equation][list(Entry._fields[:3])].to_numpy()]
                # A named predictor's formula is the family's, which no unadjusted fit changes.
                if each is tables[-1] or equation not in named
                else [None] * len(table)
                for each in tables
            ]
            kind = "Cut" if self.model.family.ordered else "Outcome"
            caption = f"{equation.capitalize()} part" if equation in named else f"{kind} {equation}"
            if equation in named and self.ratios:
                caption += f" ({named[equation]})"
            yield caption * bool(equation), iter(zip(*columns, strict=True))

    def places(self, groups: Mapping[str, Levels]) -> list[str]:
        return [
            ", ".join(
                f"{self.labels.variable(k)}: {self.labels.level(k, v)}" for k, v in at.items()
            )
            for at in crossed({name: levels.labels for name, levels in groups.items()})
        ]

    def captions(self, own: _Comparison) -> list[str]:
        """Of each value against the first."""
        if own.unit:
            name = own.variable.name
            return ["per unit" + f" of {self.labels.variable(own.unit)}" * (own.unit != name)]
        first, *rest = (self.labels.level(own.variable.name, v) for v in own.values.labels)
        return [f"{label} vs {first}" for label in rest]

    def of_variable(self, own: _Comparison) -> Iterator[Row]:
        name, others = own.variable.name, modifiers(self.model.spec, own.variable.name)
        found = {o: levels_of(self.model, self.known[o]) for o in others if o not in self.at}
        groups = {other: levels for other, levels in found.items() if levels}
        if math.prod(len(levels.values) for levels in groups.values()) > _MAX_SUBGROUPS:
            groups = {}
        held = self.held([other for other in others if other not in groups])
        sizes = self.counted(groups | ({name: own.values} if own.categorical else {}))
        repeats = math.prod(len(levels.values) for levels in held.values())
        sizes = sizes.reshape(-1, len(own.values.values) if own.categorical else 1, 2)
        groups, tests = groups | held, self.p_values(name)
        # TRUE and FALSE are the levels of a condition, such as age > 65, and not of its column.
        condition = own.values.prefix if [*own.values.labels] == ["FALSE", "TRUE"] else None
        title = self.labels.names.get(name) or self.labels.variable(condition or name)
        heading = Row(name, title, 0, tests)
        rows, captions = [], self.captions(own)
        for equation, entries in self.entries(own, groups):
            for place, size in zip(self.places(groups), sizes.repeat(repeats, 0), strict=True):
                if caption := ", ".join(filter(None, [equation, place])):
                    rows.append(Row(name, caption, 1, [None] * len(tests)))
                depth, cells = 1 + bool(caption), [next(entries) for _ in captions]
                if own.categorical:
                    cells.insert(0, [entry and REFERENCE for entry in cells[0]])
                    captions_here = [self.labels.level(name, v) for v in own.values.labels]
                else:
                    captions_here, size = captions, size.repeat(len(captions), 0)
                for k, (label, cell) in enumerate(zip(captions_here, cells, strict=True)):
                    rows.append(Row(name, label, depth, cell, False, *size[k]))
        if len(rows) == 1:
            # One comparison shares the heading's line.
            label = self.labels.names.get(own.unit or "", f"{heading.label}, {rows[0].label}")
            pairs = zip(rows[0].entries, tests, strict=True)
            merged = [entry and entry._replace(p_value=test.p_value) for entry, test in pairs]
            yield rows[0]._replace(label=label, depth=0, entries=merged)
        else:
            yield from [heading, *rows]

    def of_subgroups(self, own: _Comparison, by: str | None) -> Iterator[Row]:
        """The comparison at each level of `by`, under the test of interaction, or else overall."""
        name, captions, groups, labels = own.variable.name, self.captions(own), {}, ["Overall"]
        sizes = self.counted({})
        if by is not None:
            variable = self.known[by]
            groups = (
                self.held([by]) if by in self.at else {by: subgroup_values(self.model, variable)}
            )
            labels = [self.labels.level(by, label) for label in groups[by].labels]
            countable = self.model.has_rows and few_values(self.model, variable)
            sizes = self.counted(groups) if countable else np.full((len(labels), 2), np.nan)
            yield Row(by, self.labels.variable(by), 0, self.p_values(name, by))
        held = self.held([other for other in modifiers(self.model.spec, name) if other != by])
        tables = list(self.entries(own, groups | held))
        places = self.places(held)
        depth = int(bool(by))
        for label, size in zip(labels, sizes, strict=True):
            texts = [
                (", ".join(filter(None, [caption, equation, place])), next(entries))
                for equation, entries in tables
                for place in places
                for caption in captions
            ]
            rows = [Row(by or name, text, depth + 1, cells, False) for text, cells in texts]
            heading = Row(by or name, label, depth, [None] * len(rows[0].entries), True, *size)
            if len(rows) > 1:
                yield from [heading, *rows]
            else:
                text = ", ".join(filter(None, [label, tables[0][0], places[0]]))
                yield heading._replace(label=text, entries=rows[0].entries, is_heading=False)


def layout(fit: Any, variables: Any, by: Any, options: Options) -> Layout:
    require_whole("digits", options.digits, 0, 10)
    critical_value(options.level)
    maker = _Rows(fit, options)
    model = maker.model
    chosen = chosen_variables(model, variables)
    given = given_values(model, chosen, options.values)
    comparisons = [maker.comparison(variable, given.get(variable.name)) for variable in chosen]
    notes: list[str] = []
    if by is None:
        rows = list(_regression_rows(maker, comparisons))
    elif len(chosen) > 1:
        raise GlmkitError("by= shows one variable in subgroups. Name it, as in variables='arm'.")
    else:
        rows, notes = _subgroup_rows(maker, comparisons[0], as_list(by))
    measure = (model.stats.description.ratio or "exp(Estimate)") if maker.ratios else "Estimate"
    return Layout(
        rows,
        ["Unadjusted", "Adjusted"] if options.unadjusted else [""],
        "Variable" if by is None else "Subgroup",
        [f"{measure} ({100 * options.level:.6g}% CI)"] * (1 + bool(options.unadjusted)),
        "P value" if by is None else "P for interaction",
        maker.ratios,
        options.digits,
        [*notes, *_notes(maker, rows, subgroups=by is not None)],
    )


def _regression_rows(maker: _Rows, comparisons: Sequence[_Comparison]) -> Iterator[Row]:
    for comparison in comparisons:
        yield from maker.of_variable(comparison)
    shown = {comparison.variable.name for comparison in comparisons}
    for names in interactions(maker.model.spec):
        tests = maker.p_values(*names) if shown.intersection(names) else [Entry()]
        if not math.isnan(tests[-1].p_value):
            yield Row(":".join(names), " x ".join(map(maker.labels.variable, names)), 0, tests)


def _subgroup_rows(
    maker: _Rows, own: _Comparison, by: Sequence[Any]
) -> tuple[list[Row], list[str]]:
    name = own.variable.name
    if not by or name in by or not all(isinstance(each, str) for each in by):
        raise GlmkitError(f"by takes one or more columns of the data, other than {name}.")
    interacting = modifiers(maker.model.spec, name)
    rows = [] if interacting else list(maker.of_subgroups(own, None))
    for column in by:
        fit = maker.fit
        if column not in interacting:
            fit = refits.with_interaction(fit, name, column)
        rows += _Rows(fit, maker.options).of_subgroups(own, column)
    captions = maker.captions(own)
    what = maker.labels.variable(name) + f", {captions[0]}" * (len(captions) == 1)
    return rows, [f"{what}, from a model with its interaction with each subgroup's variable."]


def _notes(maker: _Rows, rows: Sequence[Row], *, subgroups: bool) -> Iterator[str]:
    model, labels = maker.model, maker.labels
    description, variance = model.stats.description, model.variance
    if description.event:
        yield f"Event: {labels.event(description.event)}."
    elif model.family.categories:
        name = model.family.response_name
        rising = "A ratio above 1" if maker.ratios else "A positive estimate"
        direction = re.sub("^A positive (slope|coefficient)", rising, description.direction)
        yield direction.replace(f" of {name} ", f" of {labels.variable(name)} ")
    ((n, events),) = maker.counted({}) if model.has_rows else [(model.stats.nobs, math.nan)]
    missing = model.spec.dropped.get("missing", 0)
    yield (
        f"{n:,.0f} {'observations' if model.has_rows else 'rows'}"
        + f", with {events:,.0f} events" * (not math.isnan(events))
        + f"; {missing:,} left out for missing values" * bool(missing)
        + "."
    )
    if maker.options.unadjusted:
        kept = ", and keep a variable's interactions" * any(interactions(model.spec))
        kept += ", and the family's formulas" * any(term.predictor for term in model.spec.terms)
        yield f"Unadjusted fits use the same rows{kept}."
    if model.spec.random:
        yield "Estimates compare observations with the same random effects."
    tests = "Wald" if maker.test == "wald" else "likelihood-ratio"
    scope = "" if subgroups else " of all of a variable's terms"
    yield f"P values are from {tests} tests{scope}."
    if model.spec.has_smooths:
        yield SMOOTH_NOTE
    if not variance.model_based:
        yield f"Intervals and tests use the {variance.description}."
    if any(entry and math.isinf(entry.estimate) for row in rows for entry in row.entries):
        yield "Under separation an estimate is infinite, or a ratio is 0, and has no Wald interval."
