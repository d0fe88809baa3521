"""What a pickled fit holds: the columns that its model uses, and no others."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from glmkit.engine.likelihood import Block
from glmkit.engine.problem import Problem
from glmkit.frames import Blocks, Frame
from glmkit.inference.model import Model


def portable(
    model: Model, data: Blocks[Frame], arguments: Mapping[str, Any]
) -> tuple[Model, Blocks[Frame], Mapping[str, Any]]:
    """The parts of a fit, without the columns that it does not use."""
    used = model.spec.columns_used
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
