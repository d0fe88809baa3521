"""Bias-reduced linearisation, and the degrees of freedom of the sandwich that it gives.

Fitting shrinks a unit's score, so each is multiplied by (I − H)^−½ (Bell and McCaffrey, 2002). The
sandwich of q contrasts is then taken for a Wishart matrix on η degrees of freedom, chosen so that
its total variance is right if the model is (Pustejovsky and Tipton, 2018). For one contrast, η is
Satterthwaite's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.sums import Sums
from glmkit.variances.leverage import Batch, Batches

#: Below this leverage, four terms of a power series give (1 − h)^−p to rounding error.
_SLIGHT = 1e-3
#: A unit whose leverage is this close to 1 determines a contrast by itself.
WHOLE = 1e-8


class Inflated(NamedTuple):
    """A batch, with its scores and roots multiplied by (I − H)^−power."""

    scores: Floats
    roots: Floats
    #: The part of the plain roots that has a leverage of 1. Residuals say nothing about it.
    alone: Floats


def inflated(batch: Batch, power: float = 0.5) -> Inflated:
    roots, kept = batch.roots, np.maximum(batch.kept, WHOLE)[:, None, None]
    hat, identity = roots @ roots.mT / kept, np.eye(roots.shape[1])
    # gain = ((I − hat)^−power − I) / hat.
    gain = identity + (power + 3) / 4 * hat
    for k in (2, 1):
        gain = identity + (power + k) / (k + 1) * hat @ gain
    gain *= power
    heavy = np.flatnonzero(hat.trace(axis1=1, axis2=2) > _SLIGHT)
    values, axes = np.linalg.eigh(hat[heavy])
    whole, values = values > 1 - WHOLE, np.maximum(values, 1e-300)
    gains = np.where(whole, -1.0, np.expm1(-power * np.log1p(-values * ~whole))) / values
    gain[heavy] = axes * gains[:, None] @ axes.mT
    alone = np.zeros_like(roots)
    if whole.any():
        alone[heavy] = axes * whole[:, None] @ axes.mT @ roots[heavy]
    scores = batch.scores[:, None]
    scores = (scores + scores @ roots.mT @ gain @ roots / kept) / kept**power
    return Inflated(scores[:, 0], (roots + hat @ gain @ roots) / kept**power, alone)


def _products(left: Floats, right: Floats, weights: Floats) -> Floats:
    """Σ weight × left′ right over the units."""
    shape = (left.shape[0] * left.shape[1], left.shape[2])
    return (left * weights[:, None, None]).reshape(shape).T @ right.reshape(shape)


@dataclass(frozen=True)
class Linearisation:
    """The sums over one set of units. Contrasts are columns, in the units' coordinates."""

    batches: Batches
    #: The sandwich, and its expectation if the model is right.
    meat: Floats
    expected: Floats
    #: c′c / c′ noise c is about the least that the degrees of freedom of c can be.
    noise: Floats
    #: The projection on the contrasts that single units determine.
    alone: Floats

    @classmethod
    def of(cls, batches: Batches, power: float = 0.5) -> Linearisation:
        def totals(batch: Batch) -> Sums:
            scores, roots, alone = inflated(batch, power)
            seen, weights = batch.roots - alone, batch.copies * batch.weights
            return Sums(
                meat=_products(scores[:, None], scores[:, None], batch.copies),
                expected=_products(seen, seen, weights),
                noise=_products(seen @ seen.mT @ roots, roots, weights * batch.weights),
                alone=_products(alone, alone, batch.copies) if alone.any() else 0.0,
            )

        sums = batches(totals)
        alone = sums["alone"] + np.zeros_like(sums["meat"])
        return cls(batches, sums["meat"], sums["expected"], sums["noise"], alone)

    def df(self, contrasts: Floats) -> Floats:
        """Of each contrast: (Σ Γ_gg)² / Σ Γ_gh², where Γ is the covariance of the units' scores."""
        sizes = np.einsum("ij,ij->j", contrasts, self.expected @ contrasts)
        contrasts = contrasts / np.sqrt(np.where(sizes > 0, sizes, np.inf))

        def totals(batch: Batch) -> Sums:
            roots, loads = _loads(batch, contrasts)
            shares = np.einsum("nkc,nkc->nc", loads, loads)
            # The scores of units with a slight share are as good as uncorrelated.
            heavy = shares.max(axis=1, initial=0) > _SLIGHT
            own = (roots[heavy], loads[heavy], batch.copies[heavy])
            return Sums(
                squares=batch.copies / np.maximum(batch.kept, WHOLE) @ shares**2, heavy=[own]
            )

        sums = self.batches(totals)
        squares, heavy = sums["squares"], sums["heavy"]
        copies = np.concatenate([own[2] for own in heavy])
        width = max(2**22 // max(len(copies) * len(contrasts), 1), 1)
        for first in range(0, contrasts.shape[1] if len(copies) else 0, width):
            some = slice(first, first + width)
            squares[some] += _between_units(
                [(r, loads[..., some]) for r, loads, _ in heavy], copies
            )
        return np.asarray(np.where(squares > 0, np.maximum(1 / squares, 1.0), np.nan))

    def joint_df(self, contrasts: Floats) -> float:
        """η for several contrasts. Between two units, tr(Γ²) is taken as ‖Γ‖², and (tr Γ)² as that
        times their effective rank. Both are exact if the units are alike or of rank one."""
        if (count := contrasts.shape[1]) == 1:
            return float(self.df(contrasts)[0])
        sizes, axes = np.linalg.eigh(contrasts.T @ self.expected @ contrasts)
        if not sizes[0] > 1e-14 * sizes[-1]:
            return math.nan
        contrasts = contrasts @ axes / np.sqrt(sizes)

        def totals(batch: Batch) -> Sums:
            roots, loads = _loads(batch, contrasts)
            products = loads @ loads.mT
            trace, norm = products.trace(axis1=1, axis2=2), (products**2).sum(axis=(1, 2))
            rank, moved = trace**2 / np.maximum(norm, 1e-300), products @ roots
            own = moved @ roots.mT
            within = (norm + trace**2) / np.maximum(batch.kept, WHOLE)
            return Sums(
                within=batch.copies @ (within - (1 + rank) * (own * own.mT).sum(axis=(1, 2))),
                plain=_products(moved, roots, batch.copies),
                ranked=_products(moved, roots, batch.copies * np.sqrt(rank)),
            )

        sums = self.batches(totals)
        variance = sums["within"] + (sums["plain"] ** 2).sum() + (sums["ranked"] ** 2).sum()
        return float(count * (count + 1) / variance)


def _loads(batch: Batch, contrasts: Floats) -> tuple[Floats, Floats]:
    """The inflated roots, and the plain ones times the contrasts."""
    _, roots, alone = inflated(batch)
    plain = (batch.roots - alone) * np.sqrt(batch.weights)[:, None, None]
    loads = plain.reshape(len(plain) * plain.shape[1], len(contrasts)) @ contrasts
    return roots, loads.reshape(*plain.shape[:2], contrasts.shape[1])


def _between_units(heavy: list[tuple[Floats, Floats]], copies: Floats) -> Floats:
    """Σ (b_g′b_h)² over pairs of different units, for each contrast, where b = roots′ loads."""
    counted = [(loads**2).sum(axis=1) > _SLIGHT for _, loads in heavy]
    used = [mask.any(axis=1) for mask in counted]
    parts = zip(heavy, counted, used, strict=True)
    b = np.concatenate([r[u].mT @ (loads[u] * mask[u, None]) for (r, loads), mask, u in parts]).T
    copies = copies[np.concatenate(used)]
    rooted = b * np.sqrt(copies)
    gram = rooted @ rooted.mT if b.shape[1] < b.shape[2] else rooted.mT @ rooted
    return np.asarray((gram**2).sum(axis=(1, 2)) - (b**2).sum(axis=1) ** 2 @ copies)
