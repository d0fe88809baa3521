"""Turning an expression into steps, learning its statistics and levels on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.errors import DataError, FormulaError, GlmkitError
from glmkit.formula import (
    bases,
    crossing,
    elementwise,
    factors,
    restricted_splines,
    statistics,
    surv,
    vectors,
)
from glmkit.formula.advice import unknown_function
from glmkit.formula.arguments import match_arguments
from glmkit.formula.comparisons import comparable
from glmkit.formula.contrasts import read_contrast
from glmkit.formula.dates import in_one_zone, refuse_unquoted, zone_in
from glmkit.formula.env import user_function
from glmkit.formula.rows import is_complete
from glmkit.formula.steps import Constant, Read, Step, Vector, combine
from glmkit.formula.syntax import (
    Call,
    Chain,
    Name,
    Node,
    Number,
    Text,
    Unary,
    deparse,
    names_in,
    shorten,
)
from glmkit.formula.values import NO_NUMBERS, Value, kind_if_present, merge_kinds, numbers
from glmkit.frames import Blocks, Factor, Frame, LocalBlocks, Logical
from glmkit.frames.alignment import refuse_reordered
from glmkit.frames.columns import Stored
from glmkit.frames.frame import levels_name, unknown_column
from glmkit.frames.levels import has_long, text_factor
from glmkit.frames.readers import as_series, naming, read_factor, read_series, series_zone
from glmkit.frames.text import (
    refuse_markers,
    refuse_numbers_as_text,
    refuse_variants,
    refuse_written_dates,
    strip_labels,
)

_LEARNERS = {
    name: function
    for module in (statistics, bases, restricted_splines, factors, crossing, vectors, surv)
    for name, function in module.FUNCTIONS.items()
}
#: Functions whose text argument is taken as it is, because the call says what is meant.
_VERBATIM = {"factor", "as.factor", "ordered", "as.ordered", "C", "levels"}
_VERBATIM |= {"tolower", "toupper", "trimws"}
_CONSTANTS: dict[str, Value] = {
    **dict.fromkeys(["TRUE", "T", "True"], Logical(np.ones(1, np.int8))),
    **dict.fromkeys(["FALSE", "F", "False"], Logical(np.zeros(1, np.int8))),
    "NA": Logical(np.full(1, -1, np.int8)),
    **dict.fromkeys(["NaN", "NA_real_", "np.nan"], np.array([np.nan])),
    **dict.fromkeys(["Inf", "np.inf"], np.array([np.inf])),
    **dict.fromkeys(["pi", "np.pi"], np.array([np.pi])),
}


class Scope:
    """The fitted data and the user's `env`, in which expressions are learnt."""

    def __init__(
        self,
        data: Blocks[Frame],
        columns: tuple[str, ...],
        env: Mapping[str, Any] | None,
        names: Iterable[str],
    ) -> None:
        """Learn in one pass the kind of each of `names` that is a column."""
        if env is not None and not isinstance(env, Mapping):
            raise FormulaError("env must be a mapping from names to values and functions.")
        self.data = data
        self.columns = columns
        self.env = env or {}
        self.freq: Step | None = None
        #: The zone of each name that holds times.
        self.zones: dict[str, str] = {}
        available = set(columns)
        wanted = [name for name in names if name in available or self._attach_from_env(name)]
        self.data = self.data.with_columns(wanted)
        found = self.data.reduce(
            partial(_kinds_and_zones, wanted, not data.in_memory), _merge_columns
        )
        self.kinds: dict[str, Value | None] = found[0]
        self.zones |= found[1]
        #: On Dask, the numeric columns with no missing or infinite value.
        self.complete = found[2]

    def attach(self, name: str, values: Any) -> Value | None:
        """Add a column by position, for an argument that is an array, and return its kind."""
        if not self.data.in_memory:
            raise DataError(f"With partitioned data, {name} must be a column, not an array.")
        series, stored = self._read(name, values)
        frames = self.data.collect(lambda frame: frame)
        ends = np.cumsum([frame.nrows for frame in frames])
        if len(stored) != ends[-1]:
            raise DataError(f"{name} has {len(stored)} values, for {ends[-1]} rows of data.")
        if isinstance(values, pd.Series) and len(frames) == 1:
            refuse_reordered(name, values.index, frames[0].row_labels)
        added = {name: stored}
        if isinstance(stored, np.ndarray) and name in self.env and has_long(stored):
            with suppress(DataError):
                added[levels_name(name)] = read_factor(stored, None, series.to_list)
        self.data = LocalBlocks(
            [
                frame.attach({key: part[end - frame.nrows : end] for key, part in added.items()})
                for frame, end in zip(frames, ends, strict=True)
            ]
        )
        return kind_if_present(stored)

    def _read(self, name: str, values: Any) -> tuple[Any, Stored]:
        """Values from outside the data, as a Series and as a column."""
        with naming(name):
            series = as_series(values)
            stored = read_series(series)
        if (zone := series_zone(series)) is not None:
            self.zones[name] = zone
        return series, stored

    def _attach_from_env(self, name: str) -> bool:
        """Treat an array in `env` with a value for each row as a column."""
        values: Any = self.env.get(name)
        if not (hasattr(values, "__array__") and np.ndim(values) == 1 and self.data.in_memory):
            return False
        if np.size(values) != self.data.sum(lambda frame: frame.nrows):
            return False
        self.attach(name, values)
        return True

    def variable(self, node: Node, part: str = "predictor") -> Vector:
        """Learn a whole variable. Numbers stored as text are fit only for grouping rows."""
        vector = self.learn(node)
        if isinstance(vector.step, Constant):
            remedy = (
                "subset takes a condition such as 'age > 30', not row numbers. To choose rows by "
                "position, pass data.iloc[:30] or data.drop(data.index[[0, 1]]), counting from 0."
                if part == "subset"
                else "A variable must use a column of the data."
            )
            raise FormulaError(
                f"{shorten(deparse(node))} does not have a value for each row. {remedy}"
            )
        # A rating scale often has labels for its ends alone.
        rating = part == "response" and isinstance(vector.kind, Factor) and vector.kind.ordered
        if part == "predictor" and isinstance(node, Name) and not self.data.in_memory:
            refuse_written_dates(node.name, vector.kind)
        if part != "group" and not rating:
            while isinstance(node, Unary):
                node = node.operand
            self._refuse_numbers_as_text([node])
        return vector

    def _refuse_numbers_as_text(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if isinstance(node, Name):
                kind = self.kinds.get(node.name)
                if isinstance(kind, Factor) and kind.text:
                    refuse_numbers_as_text(node.name, kind)

    def learn(self, node: Node, verbatim: bool = False) -> Vector:
        """Learn any expression, even one that is no variable, such as a number of knots."""
        match node:
            case Name(name):
                return self._value(name, verbatim)
            case Number(value):
                return Vector.of(np.array([value]), deparse(node))
            case Text(text):
                return Vector.of(text_factor(np.zeros(1, np.int8), [text]), deparse(node))
            case Unary("(", operand):
                return self.learn(operand, verbatim)
        label = deparse(node)
        compute = self._plan(node, label)
        try:
            vector = compute()
        except GlmkitError as error:
            if str(error).startswith("Cannot compute"):
                raise
            if isinstance(error, DataError):
                self._refuse_numbers_as_text(map(Name, names_in(node)))
            raise type(error)(f"Cannot compute {shorten(label)}. {error}") from None
        return replace(vector, label=label, zone=zone_in(node, self.zones))

    def _value(self, name: str, verbatim: bool) -> Vector:
        if name in self.kinds:
            kind = self.kinds[name]
            if isinstance(kind, Factor) and kind.text:
                if not verbatim:
                    refuse_markers(name, kind)
                    refuse_variants(name, kind)
                kind = kind if kind.declared else strip_labels(kind)
            kind = NO_NUMBERS if kind is None else kind
            zone = self.zones.get(name)
            return Vector(Read(name, kind, zone), kind, self.data, name, self.freq, zone=zone)
        if name in self.env and not callable(self.env[name]):
            value = self.env[name]
            single = isinstance(value, str) or not np.iterable(value)
            _, stored = self._read(name, [value] if single else value)
            return replace(Vector.of(stored, name), zone=self.zones.get(name))
        if name in _CONSTANTS:
            return Vector.of(_CONSTANTS[name], name)
        raise unknown_column(name, self.columns)

    def _plan(self, node: Node, label: str) -> Callable[[], Vector]:
        """Learn the operands, and return what remains to be done with them."""
        match node:
            case Unary("~"):
                raise FormulaError(f"{shorten(label)} is not a value. To negate, use !.")
            case Chain(operands, (first, _, *_)) if first in elementwise.COMPARISONS:
                # From the left, 20 <= age <= 30 would compare a truth value with 30.
                pairs = zip(pairwise(operands), node.operators, strict=True)
                meant = " & ".join(deparse(Chain(pair, (sign,))) for pair, sign in pairs)
                raise FormulaError(
                    f"Comparisons cannot be chained, as in {shorten(label)}. "
                    f"Write {shorten(meant)}."
                )
            case Chain(_, ("~" | "=", *_)):
                raise FormulaError(f"{shorten(label)} is not a value. To test equality, use ==.")
            case Unary("!", operand):
                return partial(combine, "not", [self.learn(operand)], label)
            case Unary(sign, operand):
                parts = [Vector.of(np.zeros(1)), self.learn(operand)]
                return partial(combine, "operators", parts, label, operators=(sign,))
            case Chain(operands, operators):
                parts = [*map(self.learn, operands)]
                if any(isinstance(part.kind, np.ndarray) for part in parts):
                    self._refuse_numbers_as_text(operands)
                return partial(_chain, parts, operators, label)
        assert isinstance(node, Call)
        return self._plan_call(node, label)

    def _plan_call(self, call: Call, label: str) -> Callable[[], Vector]:
        name = call.name.replace("numpy.", "np.")
        learn = partial(self.learn, verbatim=name in _VERBATIM)
        if name == "C":
            contrast, named = read_contrast(call, self.env, lambda n: numbers(learn(n).constant()))
            keywords = {key: learn(node) for key, node in named.items()}
            return partial(factors.with_contrast, contrast, **keywords)
        if name == "cbind":
            pairs = zip(call.keywords, call.operands, strict=True)
            names = tuple(key or deparse(node).strip("`") for key, node in pairs)
            return partial(vectors.bind_columns, [*map(learn, call.operands)], names, label)
        if name in ("c", "as.vector"):
            # They pass text through, and say nothing of its being categories.
            self._refuse_numbers_as_text(call.operands)
        if name in _LEARNERS:
            positional, named = match_arguments(_LEARNERS[name], call)
            keywords = {key: learn(node) for key, node in named.items()}
            return partial(_LEARNERS[name], *map(learn, positional), **keywords)
        if name in elementwise.FUNCTIONS:
            positional, named = match_arguments(elementwise.FUNCTIONS[name], call)
            if name == "as.Date":
                return partial(_as_date, **{key: learn(node) for key, node in named.items()})
            keys = (None,) * len(positional) + tuple(named)
            parts = [*map(learn, positional), *map(learn, named.values())]
            return partial(self._elementwise, name, keys, parts, call, label)
        if callable(self.env.get(call.function)):
            parts = [*map(learn, call.operands)]
            return partial(user_function, self.env[call.function], call, parts, label)
        known = [*_LEARNERS, *elementwise.FUNCTIONS, "C", "cbind", "offset", "strata", *self.env]
        raise unknown_function(call, known)

    def _elementwise(
        self, name: str, keys: tuple[str | None, ...], parts: list[Vector], call: Call, label: str
    ) -> Vector:
        if name in ("pmin", "pmax"):
            parts = in_one_zone(parts)
        vector = combine("call", parts, label, name=name, keywords=keys)
        if not isinstance(vector.kind, Factor):
            return vector
        self._refuse_numbers_as_text(call.operands)
        # Text that a function makes has levels which only the rows can tell.
        return combine("call", parts, label, name=name, keywords=keys, probe=True)


def learn_variable(
    node: Node, data: Blocks[Frame], env: Mapping[str, Any] | None, part: str
) -> Vector:
    """One variable by itself, such as the clusters of a model that is already fitted."""
    columns = data.peek(lambda frame: frame.names)
    return Scope(data, columns, env, names_in(node)).variable(node, part)


def _as_date(x: Vector, tz: Vector | None = None) -> Vector:
    """The day of a time is that on the clocks of its own zone, unless another is named."""
    refuse_unquoted(x)
    zones = [tz or Vector.of(text_factor(np.zeros(1, np.int8), [x.zone]))] if x.zone else []
    keys = (None, "tz") if zones else (None,)
    return combine("call", [x, *zones], x.label, name="as.Date", keywords=keys)


_Columns: TypeAlias = tuple[dict[str, Value | None], dict[str, str], set[str]]


def _kinds_and_zones(names: list[str], checked: bool, frame: Frame) -> _Columns:
    columns = {name: frame.stored(name) for name in names}
    kinds = {name: kind_if_present(column) for name, column in columns.items()}
    zones = {name: zone for name in names if (zone := frame.zone(name)) is not None}
    return kinds, zones, {name for name in names if checked and is_complete(columns[name])}


def _merge_columns(first: _Columns, second: _Columns) -> _Columns:
    for name, kind in second[0].items():
        with naming(f"Column {name!r}"):
            first[0][name] = merge_kinds(first[0][name], kind)
    return first[0], second[1] | first[1], first[2] & second[2]


def _chain(operands: list[Vector], operators: tuple[str, ...], label: str) -> Vector:
    if operators[0] in elementwise.COMPARISONS:
        operands = comparable(operands[0], operands[1], operators[0])
    elif operators[0] in "+-":
        operands = in_one_zone(operands)
    if not {":", "%in%"} & {*operators}:
        return combine("operators", operands, label, operators=operators)
    if len(operators) > 10:
        raise FormulaError("It strings together too many of : and %in%. Use parentheses.")
    left = operands[0]
    for operator, right in zip(operators, operands[1:], strict=True):
        if operator == "%in%":
            left, right = comparable(left, right, operator)
            left = left.then("in", choices=right.constant())
        elif operator != ":":
            left = _chain([left, right], (operator,), label)
        elif isinstance(left.kind, Factor):
            left = crossing.cross(left, [right], ":", lexical=True)
        else:
            left = vectors.sequence(left, right)
    return left
