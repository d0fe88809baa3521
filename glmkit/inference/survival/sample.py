"""The rows behind survival curves: their times, causes and groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.families.slots import product, take
from glmkit.formula import Survival, build_model, deparse, parse
from glmkit.formula.arguments import match_arguments
from glmkit.formula.events import named_events
from glmkit.formula.surv import surv
from glmkit.formula.syntax import Call, is_call
from glmkit.frames import Factor, read_frame
from glmkit.frames.text import examples
from glmkit.objectives.cox.risk_sets import RiskSets, ranked, ranked_times
from glmkit.objectives.cox.risks import Cohort

MAX_CURVES = 1000
MAX_CAUSES = 20


@dataclass(frozen=True)
class Subjects:
    start: Floats | None
    stop: Floats
    #: 0 if censored, and otherwise counted from 1.
    cause: Ints
    #: Weights × freq.
    weights: Floats
    #: What a row's squared influence is multiplied by, if its weight is a sampling weight.
    sampling: Floats | None
    strata: Ints | None

    def take(self, rows: Ints) -> Subjects:
        return Subjects(*(take(values, rows) for values in vars(self).values()))  # type: ignore[arg-type]

    def cohort(self, cause: int | None = None) -> Cohort:
        events = self.cause > 0 if cause is None else self.cause == cause
        return Cohort(RiskSets.of(self.start, self.stop, events, self.strata), self.weights)


@dataclass(frozen=True)
class Sample:
    formula: str
    subjects: Subjects
    #: Each row's group, and each variable's value in each group.
    groups: Ints
    values: Mapping[str, pd.Index[Any]]
    #: Empty unless there are several.
    causes: list[Any]
    strata: tuple[str, ...]
    dropped: Mapping[str, int]

    @property
    def names(self) -> list[str]:
        """Of the groups."""
        return [", ".join(map(str, row)) for row in zip(*self.values.values(), strict=True)] or [""]

    def by_group(self) -> Iterator[Subjects]:
        pooled = replace(self.subjects, strata=None)
        order = np.argsort(self.groups.astype(np.int16), kind="stable")
        return map(pooled.take, np.split(order, np.bincount(self.groups).cumsum()[:-1]))


def read_sample(formula: str, data: Any, **arguments: Any) -> Sample:
    parsed, frames = parse(formula), read_frame(data)
    if not frames.in_memory:
        raise DataError("Survival curves need the rows in memory. Call .compute() on the data.")
    response = parsed.expressions.get(parsed.response or "")
    plain = not (parsed.offsets or parsed.absorbed or parsed.has_dot)
    if not isinstance(response, Call) or not is_call(response, "Surv") or not plain:
        raise FormulaError(
            "Survival curves take a formula such as 'Surv(time, status) ~ 1' or 'Surv(time, "
            f"status) ~ arm + strata(site)', not {parsed.text!r}."
        )
    names = list(dict.fromkeys(name for term in parsed.products for name in term.variables))
    groups = {f"by {name}": f"factor({name})" for name in names}
    right = f"strata({', '.join(parsed.strata)})" if parsed.strata else "1"

    def read(left: str, **more: str) -> Any:
        spec, blocks = build_model(f"{left} ~ {right}", frames, groups=groups | more, **arguments)
        return spec, blocks.collect(lambda rows: rows)[0]

    # Surv() takes one kind of event, so the status is first read apart from it.
    given, causes = match_arguments(surv, response)[1], list[Any]()
    parts = [deparse(given[name]) for name in ("time", "time2", "event") if name in given]
    if parts[1:] and "type_" not in given:
        spec, rows = read(f"Surv({', '.join(parts[:-1])}, 1)", status=f"factor({parts[-1]})")
        causes, cause = _causes(parts[-1], rows.groups["status"])
    if not causes:
        spec, rows = read(deparse(response))
        cause = rows.response.status.astype(np.intp)
    times: Survival = rows.response
    if times.upper is not None:
        raise DataError(
            "Survival curves need right-censored times. For left or interval censoring, fit a "
            "family such as weibull, and use plot.survival()."
        )
    times.require_valid(deparse(response))
    places, distinct = ranked_times(np.concatenate([times.time, *_present(times.start)]))
    stop, start = np.split(distinct[places], [rows.nrows])
    weights = product(rows.weights, rows.freq)
    whole = rows.weights is None or (rows.weights == np.rint(rows.weights)).all()
    subjects = Subjects(
        None if times.start is None else start,
        stop,
        cause,
        np.ones(rows.nrows) if weights is None else np.array(weights),
        None if whole else product(weights, rows.weights),
        rows.groups["strata"].codes if parsed.strata else None,
    )
    codes, values = _crossed({name: rows.groups[f"by {name}"] for name in names}, rows.nrows)
    return Sample(parsed.text, subjects, codes, values, causes, parsed.strata, spec.dropped)


def _present(values: Floats | None) -> list[Floats]:
    return [] if values is None else [values]


def _values(factor: Factor) -> list[Any]:
    if set(factor.levels) <= {"FALSE", "TRUE"}:
        return [level == "TRUE" for level in factor.levels]
    if factor.values is None:
        return list(factor.levels)
    return [int(value) if value == int(value) else value for value in factor.values.tolist()]


def _causes(name: str, status: Factor) -> tuple[list[Any], Ints]:
    """The causes of a status with more than two values, and each row's."""
    if status.count <= 2:
        return [], status.codes
    values = _values(status) if status.count <= MAX_CAUSES + 1 else []
    none = [
        v for v in values if v in (0, "0", "none") or named_events([str(v)], status=True) == [0]
    ]
    if len(none) != 1:
        raise DataError(
            f"The status {name} has the values {examples(status.labels[:30])}. For competing "
            f"risks, it needs up to {MAX_CAUSES} causes, and one value for a censored time: 0, or "
            "a label such as 'censored'. The order is Surv(time, status)."
        )
    censored = values.index(none[0])
    codes = status.codes.astype(np.intp)
    return [v for v in values if v != none[0]], np.where(
        codes == censored, 0, codes + (codes < censored)
    )


def _crossed(factors: Mapping[str, Factor], rows: int) -> tuple[Ints, dict[str, pd.Index[Any]]]:
    """A group for each combination that has rows."""
    codes: Ints = np.zeros(rows, np.intp)
    for factor in factors.values():
        codes = ranked(codes * factor.count + factor.codes)[0]
    if (count := int(codes.max()) + 1) > MAX_CURVES:
        raise LimitError(
            f"There is a curve for each value of {', '.join(factors)}, which makes {count:,}, and "
            f"the limit is {MAX_CURVES:,}. Group a measurement with cut(), or fit a Cox model."
        )
    member = np.empty(count, np.intp)
    member[codes] = np.arange(rows)
    return codes, {n: pd.Index(_values(f)).take(f.codes[member]) for n, f in factors.items()}
