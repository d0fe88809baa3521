"""From rows to blocks, the same way in fitting and in prediction."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from glmkit.arrays import Bools, Floats
from glmkit.design.basis import Design, part_names
from glmkit.design.components import Components
from glmkit.design.layout import Reporting
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Indexed
from glmkit.design.storage import CellRecipe, TermCoding
from glmkit.errors import FormulaError
from glmkit.families.base import Family
from glmkit.families.slots import CATEGORY, SHARED, product
from glmkit.formula import ModelFrame, Spec, Term
from glmkit.frames.blocks import NotKept, lighten

#: Shorter blocks suit the cache better, but their threads wait more often for Python's lock.
BLOCK_ROWS = 2**16
_BLOCK_NUMBERS = 2**19


@dataclass(frozen=True)
class Encoder:
    spec: Spec
    family: Family
    design: Design
    #: The variance components of any random effects. Their columns are each block's last piece.
    random: Components | None = None

    def arrange(self, lead: int = 0) -> Reporting:
        """The layout of all the parameters. `lead` leaves room for absorbed effects."""
        reporting = self.design.arrange(self.family, lead)
        if self.random is None:
            return reporting
        return replace(
            reporting, layout=self.random.extended(reporting.layout, len(self.design.maps))
        )

    def predictors(self, rows: ModelFrame, room: Floats | None = None) -> Block:
        """A block with no response."""
        names = ["strata"] if self.spec.has_baseline and self.spec.strata else self.spec.absorbed
        offset, factors = rows.offset, rows.groups if names else {}
        groups = [Indexed(factors[name].codes, factors[name].count) for name in names]
        block = Block(
            self.design.storage.build(self.spec.encode(rows), rows.nrows, room),
            rows.nrows,
            None if offset is None else offset * self.family.offset_sign,
            origin=rows,
            groups=sorted(groups, key=lambda group: -group.size),
        )
        block = self.design.completed(block)
        if self.random is None:
            return block
        return block._replace(pieces=[*block.pieces, self.random.piece(self.spec, rows)])

    def estimable(self, block: Block) -> Bools:
        """The new rows whose predictions do not depend on which aliased columns were dropped."""
        estimable = np.ones(block.rows, bool)
        for combinations in self.design.vanishing:
            estimable &= (np.abs(combinations.values(block)) < 1e-6).all(axis=0)
        return estimable

    def block(self, rows: ModelFrame, first: int = 0, room: Floats | None = None) -> Block:
        return with_response(self.family, rows, self.predictors(rows, room)._replace(first=first))

    def windows(self, rows: ModelFrame) -> Iterator[tuple[ModelFrame, int]]:
        """Runs of rows that are short enough for the cache, and long enough to outweigh the
        totals that a block returns, and where each starts."""
        spec, storage, equations = self.spec, self.design.storage, len(self.family.equations)
        dense = storage.dense_columns
        tables = equations if not self.family.latent or (self.design.parts == 0).sum() > 1 else 0
        half = max(spec.rows_used // 2 + 1, BLOCK_ROWS // 4)
        cached = min(BLOCK_ROWS, half, _BLOCK_NUMBERS // max(dense, 2 * tables, 1))
        if spec.absorbed:
            cells = sorted(spec.factors["group", name].count for name in spec.absorbed)
            enough = max(8 * cells[-1], min(math.prod(cells[-2:]), spec.rows_used) // 2)
        else:
            cells = sorted(r.size for r in storage.recipes if isinstance(r, CellRecipe))
            enough = max(5000, 4 * dense, 4 * equations, 2 * sum(cells), math.prod(cells[-2:]) // 2)
        return runs(rows, max(cached, enough))

    def blocks(self, rows: ModelFrame) -> Iterator[Block]:
        # One allocation for them all gets huge pages, and so far fewer page faults.
        width = self.design.storage.dense_columns
        room = np.empty(width * rows.nrows)
        for run, first in self.windows(rows):
            own = room[width * first : width * (first + run.nrows)]
            yield self.block(run, first, own.reshape(width, run.nrows))


def with_response(family: Family, rows: ModelFrame, block: Block) -> Block:
    outcome, freq = family.code(rows.response, _copy(rows.weights)), _copy(rows.freq)
    return block._replace(outcome=outcome, weights=product(outcome.precision, freq), freq=freq)


def runs(rows: ModelFrame, longest: int) -> Iterator[tuple[ModelFrame, int]]:
    """Runs of equal length, and where each starts. An even number keeps two threads busy."""
    if rows.nrows <= longest:
        yield rows, 0
        return
    length = math.ceil(rows.nrows / (2 * math.ceil(rows.nrows / longest / 2)))
    for first in range(0, rows.nrows, length):
        yield rows.slice(slice(first, first + length)), first


def part_of(term: Term, family: Family) -> str:
    """The part of the model to which a term's coefficients belong."""
    if term.predictor or not family.categories:
        return term.predictor or SHARED.part
    specific = term.role == "specific" or family.categories.all_specific or not term.variables
    return CATEGORY if specific else SHARED.part


def term_codings(spec: Spec, family: Family) -> list[TermCoding]:
    codings, names = [], part_names(family)
    for term in spec.terms:
        if term.role == "specific" and not family.categories:
            raise FormulaError(
                f"cs({term.label}) asks for category-specific slopes, which the {family.name} "
                "family does not have. Use an ordinal family such as cumulative, or remove cs()."
            )
        factors = tuple((name, spec.factors["predictor", name].count) for name in term.factors)
        part, smooth = names.index(part_of(term, family)), term.smooth
        penalised = np.tile(smooth.roughness > 0, len(smooth.names)) if smooth else False
        codings.append(TermCoding(part, factors, term.width, term.coding, penalised))
    return codings


def _copy(values: Floats | None) -> Floats | None:
    return None if values is None else np.array(values)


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
