"""Where the data are too thin for a chi-square test of parallel slopes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Indexed
from glmkit.design.sums import Sums
from glmkit.families.slots import weighted
from glmkit.model import Model


def expected_counts(model: Model, terms: Sequence[int]) -> dict[int, Floats]:
    """Each term's table of fitted counts, categories × groups.

    The groups are the cells of the term's factors. A numeric variable is split at its mean, which
    for a 0/1 variable gives its two groups.
    """
    spec, family, predictors = model.spec, model.family, model.predictors

    def totals(block: Block) -> Floats:
        data = spec.encode(block.origin)
        values = [data[k].values[0] if data[k].values else np.zeros(block.rows) for k in terms]
        return np.array([block.total(v) for v in [np.ones(block.rows), *values]])

    sums = model.blocks.sum(totals)
    means = sums[1:] / sums[0]

    def tables(block: Block) -> Sums:
        data, counts = spec.encode(block.origin), Sums()
        fitted = weighted(block.weights, family.predict("response", predictors(block)).values)
        for k, mean in zip(terms, means, strict=True):
            codes, values = data[k]
            groups = np.zeros(block.rows, np.intp) if codes is None else 2 * codes.astype(np.intp)
            groups += values[0] > mean if values else 0
            counts[k] = Indexed(groups, 2 * spec.terms[k].cells).totals(fitted)
        return counts

    return {k: table[:, table.any(axis=0)] for k, table in model.blocks.sum(tables).items()}


def is_sparse(counts: Floats) -> bool:
    """Cochran's rule: an expected count below 1, or more than a fifth of them below 5."""
    return bool(counts.min() < 1 or (counts < 5).mean() > 0.2)
