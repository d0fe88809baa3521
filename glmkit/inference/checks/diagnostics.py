"""What the diagnostic plots show: means over all rows, and a bounded, seeded sample of points."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block
from glmkit.errors import GlmkitError, LimitError, require_whole
from glmkit.families.slots import Outcome, unbounded, weighted
from glmkit.frames import Blocks
from glmkit.inference.checks import hazards
from glmkit.inference.checks.influence import Influence
from glmkit.inference.checks.outcomes import (
    counts_single_events,
    expected,
    exposure,
    group_limits,
    group_totals,
    grouped,
    has_outcomes,
    models_rates,
    observed,
    ranking,
    scaled_residuals,
)
from glmkit.inference.checks.residuals import QuantileResiduals
from glmkit.inference.effects.prediction import Predictor
from glmkit.inference.effects.settings import MAX_GROUPS
from glmkit.inference.wald import critical_value
from glmkit.model import Model

#: About this many points are drawn, beside the most extreme ones.
_POINTS = 3000
_EXTREMES = 50
#: Rows that stand for many are written out, to about this many beyond the rows there are.
_MOST_REPEATS = 200_000


def influence_points(model: Model, seed: int) -> pd.DataFrame:
    """Some rows of `influence()`, among them the most extreme."""
    require_whole("seed", seed, 0)
    rate = _POINTS / model.objective.rows
    measures = hazards.measures(model) if model.family.partial else Influence.of(model).measures

    def table(block: Block) -> pd.DataFrame:
        return _drawn(pd.DataFrame(measures(block), block.origin.index), rate, seed, block)

    thin = partial(_thinned, ["hat", "cooks_d", "std_residual"])
    return model.blocks.reduce(lambda b: thin(table(b)), lambda a, b: thin(pd.concat([a, b])))


def _drawn(table: pd.DataFrame, rate: float, seed: int, block: Block) -> pd.DataFrame:
    # The contents tell apart partitions, each of which counts its rows from zero.
    rng = np.random.default_rng([seed, block.first, zlib.crc32(block.outcome.y.tobytes())])
    return table.assign(drawn=rng.random(len(table)) < rate)


def _thinned(columns: list[str], table: pd.DataFrame) -> pd.DataFrame:
    """The rows drawn at random, and those at either end of some columns."""
    extreme = np.full(len(table), len(table) <= 2 * _EXTREMES)
    if not extreme.all():
        for values in np.nan_to_num(table[columns].to_numpy().T):
            order = np.argpartition(values, [_EXTREMES, -_EXTREMES])
            extreme[order[:_EXTREMES]] = extreme[order[-_EXTREMES:]] = True
    return table.assign(extreme=extreme).iloc[np.flatnonzero(extreme | table["drawn"])]


def residual_points(model: Model, seed: int) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """The kind of residual, a sample of them with their normal scores, and their binned means."""
    kind, residuals, blocks = _residual_source(model, seed)
    scores, count = ranking(model), blocks.sum(lambda block: block.rows)
    rate = min(_POINTS / count, 1.0)

    def table(block: Block) -> pd.DataFrame:
        values = {"fitted": unbounded(scores(block)), "residual": residuals(block)}
        return _drawn(pd.DataFrame(values), rate, seed, block).dropna()

    tables, thin = blocks.map(table), partial(_thinned, ["residual"])
    points = tables.reduce(thin, lambda a, b: thin(pd.concat([a, b]))).sort_values("residual")
    if points.empty:
        raise GlmkitError("The model fits every row exactly, so there are no residuals to plot.")
    # An extreme point stands for itself, and the others share the rest of the rows.
    extreme = points["extreme"].to_numpy()
    share = (tables.sum(len) - extreme.sum()) / max((~extreme).sum(), 1)
    stands_for = np.where(extreme, 1.0, share)
    points["normal"] = special.ndtri((stands_for.cumsum() - stands_for / 2) / stands_for.sum())

    fitted = points["fitted"][np.isfinite(points["fitted"])].to_numpy()
    bins = int(np.clip(np.sqrt(count) / 2, 5, 30))
    limits = np.quantile(fitted, np.arange(1, bins) / bins) if len(fitted) else fitted

    def totals(table: pd.DataFrame) -> Floats:
        x, residual = table[np.isfinite(table["fitted"])][["fitted", "residual"]].to_numpy().T
        values = [np.ones_like(x), x, residual, np.sqrt(np.abs(residual))]
        return grouped(limits, x).totals(np.array(values))

    sums = tables.sum(totals)
    sums = sums[:, sums[0] > 0]
    trend = pd.DataFrame((sums[1:] / sums[0]).T, columns=["fitted", "residual", "spread"])
    return kind, points, trend.assign(rows=sums[0])


def _residual_source(
    model: Model, seed: int
) -> tuple[str, Callable[[Block], Floats], Blocks[Block]]:
    """The residuals that are nearest to standard normal under the model, and their rows."""
    family, predictors, dispersion = model.family, model.predictors, model.stats.dispersion
    quantile = QuantileResiduals.of(model, seed)
    counts = family.categories and family.grouped
    if counts:
        assert family.response
        single = replace(family, response=replace(family.response, kind="factor"))
        quantile = replace(quantile, family=single)

    def repeats(block: Block) -> Floats:
        """Of each row, or for counts of each category in each row."""
        if counts:
            return weighted(block.weights, block.outcome.y)
        single = has_outcomes(family) and block.outcome.trials is None
        return block.all_weights if single else weighted(block.freq, np.ones(block.rows))

    total = model.blocks.sum(lambda block: repeats(block).sum())
    rate = float(np.clip(total, model.objective.rows, model.objective.rows + _MOST_REPEATS) / total)

    def written_out(block: Block) -> Block:
        wanted = repeats(block) * rate
        if not counts and (wanted == 1).all():
            return block
        jitter = np.random.default_rng([seed, block.first, 1]).random(wanted.shape)
        cells: Ints = np.arange(wanted.size).repeat((wanted + jitter).astype(int).ravel())
        levels, rows = np.divmod(cells, max(block.rows, 1))
        taken = block.take(rows)._replace(first=block.first * _MOST_REPEATS)
        return taken._replace(outcome=Outcome(levels)) if counts else taken

    def standardised(kind: str, block: Block) -> Floats:
        residuals = scaled_residuals(family, kind, block.outcome, predictors(block))
        return np.asarray(residuals / np.sqrt(dispersion))

    def of_censored_time(block: Block) -> Floats:
        """The chance of lasting this long is exp(−μ). A censored row would have lasted longer."""
        draws = np.where(block.outcome.y == 1, 1.0, quantile.draws(block))
        return np.asarray(special.ndtri_exp(np.log(draws) - expected(family, predictors(block))[0]))

    blocks = model.blocks.map(written_out)
    if models_rates(model) and counts_single_events(model):
        return "Quantile residual", of_censored_time, blocks
    if family.moments and not family.discrete and family.has_likelihood:
        return "Scaled deviance residual", partial(standardised, "deviance"), blocks
    try:
        blocks.sum(lambda block: len(quantile(block.take(slice(100)))))
    except GlmkitError:
        # With no distribution there are no quantiles, but the mean and variance still hold.
        return "Scaled Pearson residual", partial(standardised, "pearson"), blocks
    return "Quantile residual", quantile, blocks


@np.errstate(all="ignore")
def calibration(model: Model, groups: int, level: float) -> list[Floats]:
    """For each quantity predicted, its groups' mean prediction, mean response and limits.

    With an exposure these are rates. Fitted counts would not do to group by: follow-up that ends
    at the event makes them smallest in the rows that have one.
    """
    family, predictors, z = model.family, model.predictors, critical_value(level)
    if family.censored:
        raise GlmkitError(
            "Censored times have no mean to set against the predictions. The quantile plot in "
            "plot.diagnostics() checks their distribution."
        )
    if len(family.classes) > MAX_GROUPS:
        raise LimitError(
            f"A calibration plot has room for {MAX_GROUPS} categories, and there are "
            f"{len(family.classes):,}. Use plot.diagnostics()."
        )
    require_whole("groups", groups, 2, 100)
    rates, random = models_rates(model), Predictor.of(model) if model.spec.random else None

    def curve(k: int) -> Floats:
        def predicted(block: Block) -> Floats:
            if not random:
                return np.asarray(expected(family, predictors(block))[k] / exposure(block, rates))
            # Modes were fitted to these same responses, so they would flatter and distort it.
            means = random.predict("response", random.predictors(block)).values
            return np.asarray(means[0 if family.binary else k] / exposure(block, rates))

        def values(block: Block) -> Floats:
            size, y = exposure(block, rates), observed(family, block)[k]
            mean = predicted(block) * size
            return np.array([size, mean, y, weighted(block.outcome.precision, (y - mean) ** 2)])

        limits = group_limits(model.blocks, predicted, groups)
        n, mean, y, squares = group_totals(model.blocks, predicted, limits, values)
        mean, y = mean / n, y / n
        centre, half_width = y, z * np.sqrt(squares) / n
        # Score intervals stay in the mean's range, and are not empty when no event was seen.
        n = n / model.stats.dispersion
        if has_outcomes(family):
            centre = (y * n + z**2 / 2) / (n + z**2)
            half_width = z * np.sqrt(np.maximum(n * y * (1 - y), 0) + z**2 / 4) / (n + z**2)
        elif family.discrete:
            n = np.fmin(n, mean * (z / half_width) ** 2)  # Counts may vary more than Poisson ones.
            centre, half_width = y + z**2 / (2 * n), z * np.sqrt(n * y + z**2 / 4) / n
        return np.array([mean, y, centre - half_width, centre + half_width])

    return [curve(k) for k in ([1] if family.binary else range(len(family.classes) or 1))]
