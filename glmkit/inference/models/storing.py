"""What a pickled fit holds: the columns that its model uses, and no others."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

from glmkit.engine.likelihood import Block
from glmkit.engine.problem import Problem
from glmkit.frames import Blocks, Frame
from glmkit.frames.blocks import NotKept, lighten
from glmkit.inference.models.model import Model
from glmkit.inference.sandwich.robust import Robust


class _Forgotten:
    """Stands for the columns from which a block was built."""

    def slice(self, rows: object) -> _Forgotten:
        return self

    def __getattr__(self, name: str) -> NoReturn:
        raise (AttributeError if name.startswith("_") else NotKept)(name)


@lighten.register
def _without_origin(block: Block) -> Block:
    """Fitting reads only the design, and the columns behind it would double the cache."""
    return block._replace(origin=_Forgotten())


def portable(
    model: Model, data: Blocks[Frame], arguments: Mapping[str, Any]
) -> tuple[Model, Blocks[Frame], Mapping[str, Any]]:
    """The parts of a fit, without the columns that it does not use. Rows on Dask stay behind."""
    if not data.in_memory:
        _work_out_summary(model)
        return model, data, arguments
    used = list(model.spec.columns_used)
    if isinstance(model.sandwich, Robust):
        used += model.sandwich.estimator.columns(data.peek(lambda frame: frame.names))
    trimmed: dict[int, Frame] = {}

    def trim(frame: Frame) -> Frame:
        if id(frame) not in trimmed:
            trimmed[id(frame)] = frame.select(used)
        return trimmed[id(frame)]

    def trim_block(block: Block) -> Block:
        return block._replace(origin=replace(block.origin, source=trim(block.origin.source)))

    def trim_problem(problem: Problem) -> Problem:
        sample = problem.sample and trim_problem(problem.sample)
        return replace(problem, blocks=problem.blocks.map(trim_block), sample=sample)

    maximum = replace(model.maximum, problem=trim_problem(model.problem))
    return model.changed(maximum=maximum), data.map(trim), arguments


def _work_out_summary(model: Model) -> None:
    """Make the model remember the sums over rows that a summary or a prediction needs."""
    _ = model.covariance, model.dispersion, model.loglik, model.cases
    if model.maximum.separation:
        _ = model.separated_rows
    if model.has_deviance:
        _ = model.deviance, model.null_deviance
