"""The rows that an average runs over: those of a subgroup, or all of them with other weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, frame_of
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.families.slots import product, weighted
from glmkit.formula.evaluation import Scope, learn_variable
from glmkit.formula.parser import column_or_expression
from glmkit.formula.steps import Read, Step
from glmkit.formula.syntax import Name, Node, names_in
from glmkit.formula.values import Matrix, Value, numbers
from glmkit.frames import Blocks, Factor, LocalBlocks
from glmkit.frames.columns import as_index
from glmkit.frames.frame import unknown_column
from glmkit.inference.effects.variables import (
    Levels,
    Variable,
    as_in_data,
    levels_or_range,
    reads_only,
    variables_in,
)
from glmkit.model import Model

MAX_SUBGROUPS = 1_000


@dataclass(frozen=True)
class Subgroups:
    """The combinations of some variables' levels, the last varying fastest. It holds no rows."""

    variables: Sequence[Variable]
    levels: Sequence[Levels]

    @property
    def count(self) -> int:
        return math.prod(len(levels.values) for levels in self.levels)

    def codes(self, block: Block) -> Ints:
        """Each row's subgroup, or -1 if it is in none."""
        codes, outside = np.zeros(block.rows, np.intp), np.zeros(block.rows, bool)
        for variable, levels in zip(self.variables, self.levels, strict=True):
            step = _defining_step(variable, levels)
            own = _positions(step(frame_of(block)), step(variable.frame(levels.values)))
            codes, outside = codes * len(levels.values) + own, outside | (own < 0)
        return np.where(outside, -1, codes)

    def totals(self, values: Floats, block: Block) -> Floats:
        return np.bincount(self.codes(block) + 1, values, self.count + 1)[1:].astype(float)

    def rows_of(self, subgroup: int, block: Block) -> Block:
        return block.take(np.flatnonzero(self.codes(block) == subgroup))


def _defining_step(variable: Variable, levels: Levels) -> Step:
    """What sorts a number into its levels, such as cut(x, breaks), or else the column itself."""
    if len(variable.steps) == 1 and isinstance(variable.read.kind, np.ndarray):
        (step,) = variable.steps.values()
        alone = reads_only(step, variable.name)
        if alone and not isinstance(step(variable.frame(levels.values)), Matrix):
            return step
    return variable.read


def _positions(value: Value, among: Value) -> Ints:
    def keys(each: Value) -> Any:
        if isinstance(each, Factor):
            return np.array([*each.levels, None], object)
        return numbers(each)

    known = pd.Index(keys(among)[among.codes] if isinstance(among, Factor) else keys(among))
    # Two numbers may lie in one level of cut(). The first of them gets its rows.
    first = np.flatnonzero(~known.duplicated())
    positions = np.append(first, -1)[known[first].get_indexer(keys(value))]
    return np.asarray(positions[value.codes] if isinstance(value, Factor) else positions)


def chosen_rows(
    model: Model, over: Sequence[Any], weights: Any
) -> list[tuple[tuple[Any, ...], Blocks[Block]]]:
    """The labels and the rows of each subgroup that has any weight."""
    if not all(isinstance(name, str) for name in over) or len(set(over)) < len(over):
        raise GlmkitError("over takes the name of a column, or a list of different ones.")
    blocks = model.blocks
    if (over or isinstance(weights, str)) and not blocks.in_memory:
        # Partitions hold only the columns that they are asked for.
        blocks = blocks.with_columns(over)
        if isinstance(weights, str):
            blocks = blocks.with_columns(names_in(column_or_expression(weights, _columns(blocks))))
        problem = replace(model.objective, blocks=blocks)
        model = replace(model, fitted=replace(model.solution, problem=problem))
    blocks = blocks if weights is None else _reweighted(blocks, weights)
    if not over:
        return [((), blocks)]
    groups = _subgroups_of(model, over)
    sizes = blocks.sum(lambda block: groups.totals(block.all_weights, block))
    if not sizes.any():
        raise DataError(f"No row fitted has a value of {' and '.join(over)}.")
    places = enumerate(itertools.product(*map(as_in_data, groups.variables, groups.levels)))
    return [(place, blocks.map(partial(groups.rows_of, k))) for k, place in places if sizes[k]]


def _columns(blocks: Blocks[Block]) -> tuple[str, ...]:
    return blocks.peek(lambda block: frame_of(block).names)


def _learnt(blocks: Blocks[Block], node: Node, part: str) -> Step:
    return learn_variable(node, blocks.map(frame_of), None, part).step


def _subgroups_of(model: Model, names: Sequence[Any]) -> Subgroups:
    """By the levels that the model gives a variable, or else by a column's distinct values."""
    known, variables, levels = variables_in(model.spec), [], []
    for name in names:
        variable = known.get(name)
        if variable is None:
            if name not in _columns(model.blocks):
                raise unknown_column(name, _columns(model.blocks))
            read = _learnt(model.blocks, Name(name), "predictor")
            assert isinstance(read, Read)
            variable = Variable(name, read, {}, True)
        try:
            found = levels_or_range(model, [variable])[name]
            if not isinstance(found, Levels):
                variable = replace(variable, steps={})
                found = levels_or_range(model, [variable])[name]
        except LimitError:
            raise LimitError(f"{name} has too many values for subgroups. Cut it first.") from None
        assert isinstance(found, Levels)
        variables.append(variable)
        levels.append(found)
    subgroups = Subgroups(variables, levels)
    if subgroups.count > MAX_SUBGROUPS:
        raise LimitError(f"over makes {subgroups.count:,} subgroups, past {MAX_SUBGROUPS:,}.")
    return subgroups


def _reweighted(blocks: Blocks[Block], weights: Any) -> Blocks[Block]:
    """With these in place of the prior weights. A row still counts for its freq and trials."""
    of_block = _weights_of(blocks, weights)

    def summary(block: Block) -> Floats:
        own = of_block(block)
        return np.array([np.count_nonzero(~np.isfinite(own) | (own < 0)), own.sum()])

    wrong, total = blocks.sum(summary)
    if wrong or not total:
        problem = f"missing, negative or infinite in {wrong:,.0f}" if wrong else "zero in all"
        raise DataError(f"weights is {problem} of the rows fitted.")

    def changed(block: Block) -> Block:
        repeats = product(block.outcome.trials, block.freq)
        return block._replace(weights=weighted(repeats, of_block(block)))

    return blocks.map(changed)


def _weights_of(blocks: Blocks[Block], weights: Any) -> Callable[[Block], Floats]:
    if isinstance(weights, str):
        step = _learnt(blocks, column_or_expression(weights, _columns(blocks)), "weights")
        return lambda block: numbers(step(frame_of(block))) * np.ones(block.rows)
    if not blocks.in_memory:
        raise DataError("With partitioned data, weights must be a column, not an array.")
    sources = list(dict.fromkeys(blocks.collect(lambda block: block.origin.source)))
    scope = Scope(LocalBlocks(sources), _columns(blocks), None, [])
    scope.attach("weights", weights)
    found = scope.data.collect(lambda frame: numbers(frame.column("weights")))
    by_source = dict(zip(sources, found, strict=True))
    return lambda block: by_source[block.origin.source][as_index(block.origin.rows)]
