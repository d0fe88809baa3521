"""The table that `contrast` returns."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.design.coefficients import as_list
from glmkit.errors import GlmkitError, warn
from glmkit.inference.contrasts.differences import differences, modifiers, variable_in_terms
from glmkit.inference.contrasts.hypotheses import VariableTests
from glmkit.inference.contrasts.values import (
    few_values,
    labels_for,
    levels_of,
    quartiles,
    remember_levels,
    typical,
)
from glmkit.inference.effects.margins import index_in_order
from glmkit.inference.effects.variables import (
    Levels,
    Variable,
    as_in_data,
    in_terms,
    look_up,
    settings_in,
    variables_in,
)
from glmkit.inference.wald import exponentiated
from glmkit.model import Model


def chosen_variables(model: Model, names: Any) -> list[Variable]:
    """Those named, or all that are in the terms."""
    names = in_terms(model.spec) if names is None else as_list(names)
    chosen = [variable_in_terms(model.spec, name) for name in names]
    if not chosen:
        raise GlmkitError("There are no predictors, so there is nothing to compare.")
    remember_levels(model, chosen)
    return list({variable.name: variable for variable in chosen}.values())


def given_values(model: Model, chosen: Sequence[Variable], values: Any) -> dict[str, list[Any]]:
    """By column, from a mapping or, for a single variable, from a list."""
    if values is not None and not isinstance(values, Mapping):
        if len(chosen) > 1:
            raise GlmkitError("Say whose values these are, as in values={'age': [40, 60]}.")
        values = {chosen[0].name: values}
    given = settings_in(variables_in(model.spec), values, "values")
    for name, own in given.items():
        if len(own) < 2:
            raise GlmkitError(
                f"A contrast needs at least two values of {name}, the reference first."
            )
    return given


def compared(model: Model, variable: Variable, given: Sequence[Any] | None) -> Levels:
    """The values given, or the levels, or the outer quartiles. The reference is the first."""
    if given is None and (levels := levels_of(model, variable)):
        if len(levels.values) < 2:
            raise GlmkitError(
                f"No two values of {variable.name} give the levels of its term, as with is.na(). "
                "Make that term a column of the data, or name the other variables."
            )
        return levels
    values = given or quartiles(model, variable)[::2]
    return Levels(values, labels_for(variable, values), None)


def subgroup_values(model: Model, variable: Variable) -> Levels:
    """Its few values, or else the three quartiles."""
    if levels := few_values(model, variable):
        return levels
    values = list(dict.fromkeys(quartiles(model, variable)))
    return Levels(values, labels_for(variable, values), None)


def crossed(values: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(values, place, strict=True)) for place in itertools.product(*values.values())]


def contrasts(
    model: Model, names: Any, by: Any, values: Any, at: Any, exponentiate: bool, level: float
) -> pd.DataFrame:
    known, groups = variables_in(model.spec), [] if by is None else as_list(by)
    subgroups = [look_up(known, name) for name in groups]
    chosen = [
        v for v in chosen_variables(model, names) if names is not None or v.name not in groups
    ]
    if not chosen or any(variable.name in groups for variable in chosen):
        raise GlmkitError("by must be another variable than the one that is compared.")
    fixed = settings_in(known, at)
    if isinstance(names, str) and names in fixed and values is None:
        values = fixed.pop(names)
    given, shown = given_values(model, chosen, values), {}
    for variable in subgroups:
        if variable.name not in fixed:
            levels = subgroup_values(model, variable)
            fixed[variable.name] = [*levels.values]
            shown[variable.name] = as_in_data(variable, levels)
    fixed = {name: fixed[name] for name in [*groups, *fixed]}
    places = list(itertools.product(*(shown.get(name, own) for name, own in fixed.items())))

    keys, tables, tests = [], [], VariableTests(model, "wald")
    for variable in chosen:
        name, levels = variable.name, compared(model, variable, given.get(variable.name))
        if name in fixed and isinstance(names, str):
            raise GlmkitError(f"Give the values of {name} once, as values=.")
        held = {o: typical(model, known[o]) for o in modifiers(model.spec, name) if o not in fixed}
        settings = [{o: pair[0] for o, pair in held.items()} | own for own in crossed(fixed)]
        labels = list(_labels(levels, held, "/" if exponentiate else "-"))
        extra = {"p_interaction": tests.effect([name], groups).p_value} if groups else {}
        for equation, table in differences(model, name, levels.values, settings, level).items():
            keys += [(*place, name, label, equation) for place in places for label in labels]
            tables.append(table.assign(**extra))
    if groups and not any({*modifiers(model.spec, v.name)} & {*groups} for v in chosen):
        warn(
            f"The model has no interaction with {' or '.join(groups)}, so it gives every subgroup "
            f"the same contrast. Add one, as in update('. ~ . + {chosen[0].name}:{groups[0]}')."
        )
    result = pd.concat(tables).set_axis(_index(keys, list(fixed), names))
    # A subgroup's rows stay together.
    rank = {place: k for k, place in enumerate(places)}
    result = result.take(np.argsort([rank[key[:-3]] for key in keys], kind="stable"))
    if result["estimate"].isna().any():
        warn(
            "Some contrasts are NaN, because the data do not determine them: a subgroup lacks a "
            "level, or a coefficient is aliased, or separation leaves even the sign open."
        )
    result = result.drop(columns=model.omitted_columns, errors="ignore")
    return exponentiated(result) if exponentiate else result


def _labels(levels: Levels, held: Mapping[str, tuple[Any, str]], sign: str) -> Iterator[str]:
    where = ", ".join(f"{name} = {label}" for name, (_, label) in held.items())
    for label in levels.labels[1:]:
        yield f"{label} {sign} {levels.labels[0]}" + f" at {where}" * bool(held)


def _index(keys: Sequence[tuple[Any, ...]], fixed: list[str], names: Any) -> pd.Index[Any]:
    *places, variables, labels, equations = zip(*keys, strict=True)
    levels = list(zip(fixed, places, strict=True))
    single = isinstance(names, str)
    levels += [(names, labels)] if single else [("variable", variables), ("contrast", labels)]
    if any(equations):
        levels.append(("equation", tuple(label or "main" for label in equations)))
    return index_in_order([own for _, own in levels], [name for name, _ in levels])
