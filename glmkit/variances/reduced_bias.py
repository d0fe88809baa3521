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

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.sums import Sums
from glmkit.variances.leverage import Batch, Batches

#: Below this leverage, four terms of a power series give (1 − h)^−p to rounding error.
_SLIGHT = 1e-3
#: A unit whose leverage is this close to 1 determines a contrast by itself.
WHOLE = 1e-8


class _Heavy(NamedTuple):
    """The units of a batch whose leverage is not slight, in the axes of their leverage."""

    members: Ints
    #: Units × axes × coordinates. The rows are orthogonal, and their squared lengths are leverages.
    roots: Floats
    leverages: Floats
    #: The axes with a leverage of 1, about which the residuals say nothing.
    whole: Bools

    @classmethod
    def of(cls, batch: Batch) -> _Heavy:
        """The batch keeps them, since every test needs them again."""
        known: dict[str, _Heavy] = vars(batch)
        if "heavy" in known:
            return known["heavy"]
        kept = np.maximum(batch.kept, WHOLE)
        members = np.flatnonzero(np.einsum("nkp,nkp->n", batch.roots, batch.roots) > _SLIGHT * kept)
        roots = batch.roots[members]
        values, axes = np.linalg.eigh(roots @ roots.mT)
        leverages = np.maximum(values / kept[members, None], 1e-300)
        known["heavy"] = cls(members, axes.mT @ roots, leverages, leverages > 1 - WHOLE)
        return known["heavy"]

    def growth(self, power: float) -> Floats:
        """(1 − leverage)^−power − 1, and −1 on the whole axes, which are left out."""
        grown = np.expm1(-power * np.log1p(-self.leverages * ~self.whole))
        return np.where(self.whole, -1.0, grown)

    def alone(self, batch: Batch) -> Floats:
        """The projection on the whole axes."""
        units, axes = np.nonzero(self.whole)
        return _squares(self.roots[units, axes, None], batch.copies[self.members[units]])

    def others(self, batch: Batch) -> Ints | slice:
        """The units whose leverage is slight."""
        members = self.members
        return np.delete(np.arange(len(batch.roots)), members) if len(members) else slice(None)

    def seen(self, batch: Batch) -> Floats:
        """The batch's roots without the whole axes."""
        if not self.whole.any():
            return batch.roots
        roots = batch.roots.copy()
        roots[self.members] = self.roots * ~self.whole[..., None]
        return roots

    def inflated(self, batch: Batch) -> Floats:
        kept = np.maximum(batch.kept[self.members, None], WHOLE)
        return np.asarray(self.roots * ((1 + self.growth(0.5)) / np.sqrt(kept))[..., None])


def determined_alone(batch: Batch) -> Sums:
    return Sums(alone=_Heavy.of(batch).alone(batch))


def _inflated_scores(
    batch: Batch, heavy: _Heavy, roots: Floats, hat: Floats, power: float
) -> Floats:
    """(I − H)^−power times each score. `roots` are those of the units that are not heavy, and
    `hat` is their RR′, which has the eigenvalues of H."""
    kept, slight = np.maximum(batch.kept, WHOLE)[:, None], heavy.others(batch)
    along = gain = np.einsum("nkp,np->nk", roots, batch.scores[slight])
    for k in (3, 2, 1):
        gain = along + (power + k) / (k + 1) * np.einsum("nkj,nj->nk", hat, gain) / kept[slight]
    added = np.empty_like(batch.scores)
    added[slight] = np.einsum("nkp,nk->np", roots, power * gain)
    along = np.einsum("nkp,np->nk", heavy.roots, batch.scores[heavy.members])
    gain = along * heavy.growth(power) / heavy.leverages
    added[heavy.members] = np.einsum("nkp,nk->np", heavy.roots, gain)
    return np.asarray((batch.scores + added / kept) / kept**power)


def _squares(roots: Floats, weights: Floats) -> Floats:
    """Σ weight × root′ root, with a weight for each unit or row. Symmetry halves the work."""
    count, rank, size = roots.shape
    rows = (roots.T * np.sqrt(weights).T).T.reshape(count * rank, size)
    return np.asarray(rows.T @ rows)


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
            heavy, weights = _Heavy.of(batch), batch.copies * batch.weights
            slight, squared = heavy.others(batch), weights * batch.weights
            roots = batch.roots[slight]
            hat = roots @ roots.mT
            scores = _inflated_scores(batch, heavy, roots, hat, power)[:, None]
            return Sums(
                meat=_squares(scores, batch.copies),
                expected=_squares(heavy.seen(batch), weights),
                noise=_products(hat @ roots, roots, squared[slight])
                + _squares(heavy.inflated(batch), heavy.leverages * squared[heavy.members, None]),
                alone=heavy.alone(batch),
            )

        return cls(batches, **batches(totals))

    def df(self, contrasts: Floats) -> Floats:
        """Of each contrast: (Σ Γ_gg)² / Σ Γ_gh², where Γ is the covariance of the units' scores."""
        sizes = np.einsum("ij,ij->j", contrasts, self.expected @ contrasts)
        contrasts = contrasts / np.sqrt(np.where(sizes > 0, sizes, np.inf))

        def totals(batch: Batch) -> Sums:
            loads, roots, own, copies = _loads(batch, contrasts)
            shares = np.einsum("nkc,nkc->nc", loads, loads)
            counted = (own**2).sum(axis=1).max(axis=1, initial=0) > _SLIGHT
            return Sums(
                squares=batch.copies / np.maximum(batch.kept, WHOLE) @ shares**2,
                heavy=[(roots[counted], own[counted], copies[counted])],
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
            loads, roots, own, copies = _loads(batch, contrasts)
            trace, norm = _trace_and_norm(loads @ loads.mT)
            within = batch.copies / np.maximum(batch.kept, WHOLE) @ (norm + trace**2)
            trace, norm = _trace_and_norm(products := own @ own.mT)
            rank, moved = trace**2 / np.maximum(norm, 1e-300), products @ roots
            square = moved @ roots.mT
            return Sums(
                within=within - copies * (1 + rank) @ (square * square.mT).sum(axis=(1, 2)),
                plain=_products(moved, roots, copies),
                ranked=_products(moved, roots, copies * np.sqrt(rank)),
            )

        sums = self.batches(totals)
        variance = sums["within"] + (sums["plain"] ** 2).sum() + (sums["ranked"] ** 2).sum()
        return float(count * (count + 1) / variance)


def _trace_and_norm(matrices: Floats) -> tuple[Floats, Floats]:
    return matrices.trace(axis1=1, axis2=2), np.einsum("nij,nij->n", matrices, matrices)


def _loads(batch: Batch, contrasts: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Every unit's root times the contrasts. Then, for the heavy units, whose scores alone are
    correlated enough to matter: their inflated roots, the same product, and their copies."""
    heavy, scale = _Heavy.of(batch), np.sqrt(batch.weights)[:, None, None]
    seen = heavy.seen(batch)
    loads = seen.reshape(len(seen) * seen.shape[1], len(contrasts)) @ contrasts
    loads = loads.reshape(*seen.shape[:2], contrasts.shape[1]) * scale
    own = heavy.roots * ~heavy.whole[..., None] @ contrasts * scale[heavy.members]
    return loads, heavy.inflated(batch), own, batch.copies[heavy.members]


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
