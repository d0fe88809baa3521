"""Deviance and Pearson statistics over covariate patterns, and whether they are chi-square."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.errors import GlmkitError
from glmkit.families.slots import weighted
from glmkit.formula import Spec
from glmkit.inference.checks.outcomes import (
    counts_single_events,
    expected,
    exposure,
    has_outcomes,
    models_rates,
    observed,
)
from glmkit.model import Model

#: The most cells, patterns × outcomes, in the table.
MAX_CELLS = 500_000
_MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)


class Patterns(NamedTuple):
    keys: pd.Index[Any]
    #: Each pattern's mean response, or its rate if `rates`.
    means: Floats
    #: Expected counts: outcomes × patterns. Past `MAX_CELLS`, only some of the patterns.
    cells: Floats
    df: float
    #: Whether rows of different exposures are pooled.
    rates: bool

    @property
    def deviance_holds(self) -> bool:
        """Whether small counts move the mean by less than half a standard deviation."""
        return bool(abs(_deviance_bias(self.cells).sum()) <= np.sqrt(2 * self.df) / 2)

    @property
    def pearson_holds(self) -> bool:
        """Whether small counts add less than half to the variance, of 2 + 1 / expected a cell."""
        # A very small cell is so seldom filled that its variance overstates its effect on the size.
        return bool(np.minimum(1 / self.cells, np.sqrt(2 * self.df)).mean() <= 1)


def is_sparse(cells: Floats) -> bool:
    """Whether most expected counts are too small for any chi-square approximation."""
    return bool(np.median(cells) < 2)


def pool(model: Model) -> Patterns:
    """Rows with the same predictors and offset are pooled, as if they had come grouped.

    An exposure that ends at the event would sort the rows by their outcome, so it is summed.
    """
    rates = models_rates(model) and counts_single_events(model)
    family, predictors, spec = model.family, model.predictors, model.spec
    outcomes = len(family.classes) or 1 + has_outcomes(family)

    def totals(block: Block) -> pd.DataFrame:
        eta = predictors(block)
        if has_outcomes(family):
            cells = expected(family, eta)
        else:
            # For a count, μ²/V is the mean of the Poisson count that is as precise.
            cells = family.pearson(np.zeros(block.rows), eta)[None]
        values = weighted(block.weights, np.vstack([observed(family, block), cells]))
        sizes = block.all_weights * exposure(block, rates)
        return _pooled(pd.DataFrame(np.vstack([sizes, values]).T, _keys(spec, block, rates)))

    def merged(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
        return first if len(first) * outcomes > MAX_CELLS else _pooled(pd.concat([first, second]))

    table = model.blocks.reduce(totals, merged)
    weight, counts, cells = np.split(table.to_numpy().T, [1, 1 + outcomes])
    df = len(table) * max(outcomes - 1, 1) - model.stats.edf
    means = counts / weight if family.categories else counts[-1] / weight[0]
    return Patterns(table.index, means, cells, df, rates)


def pattern_statistics(model: Model, patterns: Patterns) -> Floats:
    """The deviance and Pearson's statistic."""
    if is_sparse(patterns.cells):
        raise GlmkitError(
            "most covariate patterns have expected counts below 2, as ungrouped data do, so the "
            "statistics are not chi-square"
        )
    if patterns.cells.size > MAX_CELLS:
        raise GlmkitError(f"the table of covariate patterns has over {MAX_CELLS:,} cells")
    if patterns.df <= 0 and model.stats.df_residual > 0:
        raise GlmkitError(
            f"the rows fall into {len(patterns.keys):,} covariate patterns, and the model fits "
            "the total of each. The residual deviance measures only how rows vary within them"
        )
    if patterns.df <= 0:
        raise GlmkitError("the model is saturated, fitting every covariate pattern exactly")
    family, predictors, spec = model.family, model.predictors, model.spec

    def statistics(block: Block) -> Floats:
        """Each row stands in for its share of its pattern, with the pattern's mean response."""
        found = patterns.keys.get_indexer(pd.Index(_keys(spec, block, patterns.rates)))
        y = patterns.means[..., found] * exposure(block, patterns.rates)
        eta = predictors(block)
        return np.array([block.total(family.deviance(y, eta)), block.total(family.pearson(y, eta))])

    return np.maximum(model.blocks.sum(statistics), 0.0)


def _pooled(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby(level=0, sort=False).sum()


def _keys(spec: Spec, block: Block, rates: bool) -> Any:
    """A 64-bit hash of each row's predictors."""
    columns = [c for codes, values in spec.encode(block.origin) for c in (codes, *values)]
    columns += [None if rates else block.offset, *(group.codes for group in block.groups)]
    keys = np.zeros(block.rows, np.uint64)
    for column in columns:
        if column is not None:
            # Adding zero makes −0.0 the same as 0.0.
            keys = keys * _MIXER + pd.util.hash_array(column + 0.0)
    return keys


def _deviance_bias(means: Floats) -> Floats:
    """The expected deviance of a Poisson count, less 1."""
    grid, counts = np.geomspace(1e-4, 20, 100), np.arange(80.0)[:, None]
    chances = np.exp(counts * np.log(grid) - grid - special.gammaln(counts + 1))
    exact = 2 * (chances * special.xlogy(counts, counts / grid)).sum(axis=0) - 1
    return np.where(means < grid[-1], np.interp(means, grid, exact), 1 / (6 * means))
