"""The blocks and the columns of a Cox model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from glmkit.arrays import Bools, Floats
from glmkit.design.basis import Design
from glmkit.design.groups import numbered
from glmkit.design.likelihood import Block
from glmkit.design.preparation import Prepared
from glmkit.families.slots import SHARED
from glmkit.formula import Spec
from glmkit.frames import LocalBlocks

#: Enough rows to show that most columns are not indicators.
_FIRST_ROWS = 200


def redesigned(prepared: Prepared, design: Design) -> Prepared:
    return prepared._replace(encoder=replace(prepared.encoder, design=design))


def centred(prepared: Prepared, sets: int) -> Prepared:
    """With a predictor of 0 for `coxph`'s reference: the mean of each column, or 0 for one whose
    values are all 0, 1 or −1. Blocks are joined if their totals by risk set would outweigh them."""
    encoder, blocks = prepared.encoder, prepared.blocks
    spec, design = encoder.spec, encoder.design
    origins = blocks.collect(_origin) if blocks.in_memory else [blocks.peek(_origin)]
    if len(origins) > 1 and origins[0].source is origins[-1].source and 4 * sets > origins[0].nrows:
        rows = replace(origins[0], rows=np.concatenate([origin.rows for origin in origins]))
        blocks = numbered(LocalBlocks([encoder.block(rows)]))
    part = design.arrange(encoder.family).layout.parts[SHARED.part]
    indicators_so_far = _is_indicator(spec.matrix(origins[0].slice(slice(_FIRST_ROWS))))
    owners = np.repeat(np.arange(len(spec.terms)), [len(term.columns) for term in spec.terms])
    likely = np.unique(owners[indicators_so_far])
    some = replace(spec, terms=tuple(spec.terms[k] for k in likely))

    def totals(block: Block) -> Floats:
        weights, working = block.all_weights, np.zeros(part.size)
        for index, piece_map in zip(part.pieces, part.maps, strict=True):
            working += block.pieces[index].totals(weights) @ piece_map
        chunks = block.chunks(int(np.isin(owners, likely).sum()) // 8)
        own = sum(_indicator_totals(some, chunk) for chunk in chunks)
        return np.concatenate([[weights.sum()], working, own])

    sums = blocks.sum(totals)
    means, indicators = np.split(sums[1:] / sums[0], [part.size])
    reference = means - np.nan_to_num(indicators) @ design.basis[np.isin(owners, likely)]
    design = replace(design, maps=[design.maps[0] - reference, *design.maps[1:]])
    return redesigned(prepared._replace(blocks=blocks), design)


def _origin(block: Block) -> Any:
    return block.origin


def _is_indicator(matrix: Floats) -> Bools:
    return np.asarray((matrix == np.sign(matrix)).all(axis=0))


def _indicator_totals(spec: Spec, block: Block) -> Floats:
    """The weighted total of each column, or NaN if it is no indicator."""
    totals, weights = [np.zeros(0)], block.all_weights
    for term, (codes, values) in zip(spec.terms, spec.encode(block.origin), strict=True):
        if codes is None or values:
            columns = replace(spec, terms=(term,)).matrix(block.origin)
            total = weights @ columns
        else:
            columns, total = term.coding, np.bincount(codes, weights, term.cells) @ term.coding
        totals.append(np.where(_is_indicator(columns), total, np.nan))
    return np.concatenate(totals)
