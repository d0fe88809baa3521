"""Whether one fit is a special case of another, on the same rows.

The two designs are never side by side. Each is sketched: rows are added into a few buckets, with
multipliers that depend only on their order. Sketches of nested designs are nested, and those of
other designs are not, but for a negligible chance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.design.information import Inverse
from glmkit.design.likelihood import Block, stacked
from glmkit.design.pieces import Constant, Dense, Indexed, cross_products
from glmkit.design.sums import Sums
from glmkit.errors import GlmkitError
from glmkit.families.slots import CATEGORY, FAR, SHARED
from glmkit.inference.testing.random import added_covariances
from glmkit.model import Model
from glmkit.solve.maximise import Restriction

_TOLERANCE = 1e-6
_AGAIN = "To go further needs the rows, and a saved fit holds none. Use update(data=...)."


class _Sketch(NamedTuple):
    """Buckets × columns."""

    parts: dict[str, Floats]
    constant: Floats
    offset: Floats
    #: The response and the weights.
    rows: Floats


def _sketch(model: Model, buckets: int) -> _Sketch:
    parts = model.likelihood.layout.parts

    def totals(block: Block) -> Sums:
        order = np.arange(block.first + 1, block.first + 1 + block.rows, dtype=np.uint64)
        mixed = order * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(11)
        # Neighbours never share a bucket, so a small table is kept whole.
        bucket = Indexed((order % np.uint64(buckets)).astype(np.intp), buckets)
        y = block.outcome.y
        response = y if y.ndim == 1 else np.cos(np.arange(len(y))) @ y
        extras = [_offset(block), response, block.all_weights]
        pieces = [Dense(np.array(extras, float)), Constant(), *block.pieces[1:]]
        products = cross_products([bucket], pieces, mixed / 2.0**52 - 1, symmetric=False)
        return Sums((j - 1, product) for _, j, product in products)

    sums = model.blocks.sum(totals)
    designs = {name: np.zeros((buckets, part.size)) for name, part in parts.items()}
    for name, part in parts.items():
        for index, piece_map in zip(part.pieces, part.maps, strict=True):
            designs[name] += sums[index] @ piece_map
    return _Sketch(designs, sums[0], sums[-1][:, :1], sums[-1][:, 1:])


def _within(columns: Floats, span: Floats) -> Floats | None:
    """The mix of `span` that gives `columns`, or None if there is none."""
    mix = np.asarray(np.linalg.lstsq(span, columns)[0], float)
    missed = np.linalg.norm(columns - span @ mix, axis=0)
    return mix if (missed <= _TOLERANCE * np.linalg.norm(columns, axis=0)).all() else None


@np.errstate(all="ignore")
def _spans(larger: Model, smaller: Model) -> bool:
    """Whether least squares on one model's columns and absorbed effects, of which there are too
    many to sketch, reproduces a random predictor of the other."""
    likelihood, blocks, fitted = larger.likelihood, larger.blocks, larger.predictors
    params = np.random.default_rng(0).uniform(0.5, 1, smaller.likelihood.layout.size)
    drawn = smaller.likelihood.along(params)
    target = stacked(smaller.blocks, lambda block: drawn(block).shared + _offset(block))

    def present(block: Block) -> Floats:
        """An effect that fits its rows exactly is held, so those rows are left out."""
        return (fitted(block).shared > -FAR / 2).astype(np.float64)

    def left(block: Block, step: Floats) -> Floats:
        predicted = likelihood.along(step)(block).shared + _offset(block)
        return np.asarray((target[block.first :][: block.rows] - predicted) * present(block))

    zero = np.zeros(likelihood.layout.size)
    gram = blocks.sum(lambda b: likelihood.second_sums(b, [(SHARED, SHARED, present(b))], None))
    sums = blocks.sum(lambda b: likelihood.first_sums(b, {SHARED: left(b, zero)}, None))
    step = Inverse(likelihood.matrix(gram)).solve(likelihood.vector(sums))
    return blocks.reduce(lambda b: float(np.abs(left(b, step)).max(initial=0)), max) < _TOLERANCE


def _offset(block: Block) -> Floats:
    return np.zeros(block.rows) if block.offset is None else block.offset


class Nesting(NamedTuple):
    """How the smaller model's working columns are made from the larger one's."""

    smaller: Model
    larger: Model
    #: By-category columns from by-category ones; then shared columns and the difference in offset,
    #: from by-category and shared ones; then each named predictor's columns from its own.
    specific: Floats
    shared: Floats
    named: list[Floats]
    #: The number of parameters that the smaller model puts on the edge of their range.
    on_edge: int
    same_effects: bool

    def _equations(self) -> tuple[Floats, Floats]:
        """How the larger model's equations move with all the smaller one's, and with each of their
        free combinations."""
        small, large = self.smaller.family.categories, self.larger.family.categories
        mix = large.equations_from(small) if small and large else None
        mix = np.eye(self.larger.likelihood.equations) if mix is None else mix
        free = mix @ linalg.null_space(small.ties) if small and len(small.ties) else mix
        return mix.sum(axis=1, keepdims=True), free

    def restriction(self) -> Restriction:
        """The smaller model, as a restriction on the larger one's parameters."""
        layout = self.larger.likelihood.layout
        category, shared = layout.category, layout.shared
        self.larger.require_dense("This test", "Use test='lrt'")
        if not self.same_effects:
            raise GlmkitError("With absorbed factors, these two fits need test='lrt' or test='f'.")
        effects, (every, each) = shared.start - category.stop, self._equations()
        common = np.zeros((layout.size - effects, self.shared.shape[1]))
        # The shared predictor is subtracted from the by-category one.
        common[: category.stop] = -np.kron(every, self.shared[: category.size])
        common[category.stop : shared.stop - effects] = self.shared[category.size :]
        specific = np.kron(each, self.specific)
        apart = linalg.block_diag(specific, np.zeros((shared.size, 0)), *self.named)
        tied = self.larger.likelihood.ties[:, effects:].T
        rows = linalg.null_space(np.hstack([apart, common[:, :-1], tied]).T, rcond=1e-9).T
        return Restriction(np.pad(rows, [(0, 0), (effects, 0)]), rows @ common[:, -1])


def checksum(model: Model) -> list[float]:
    """Of the response, the weights and the offset. It has too few digits to give those away."""

    def sums() -> list[float]:
        sketch = _sketch(model, 1)
        return [float(f"{total:.6g}") for total in [*sketch.rows[0], *sketch.offset[0]]]

    return model.remember("checksum of the rows", sums)


class ByName(NamedTuple):
    """Without rows, a fit is known to be nested only if the other has all its coefficients."""

    smaller: Model
    larger: Model
    on_edge: int

    @classmethod
    def of(cls, smaller: Model, larger: Model, on_edge: int, both: str) -> ByName:
        if not np.allclose(checksum(smaller), checksum(larger), 2e-5, 0):
            raise GlmkitError(
                f"{both} were not fitted to the same rows, responses, weights and offset, in the "
                f"same order. {_AGAIN}"
            )
        lacking = {*smaller.coefficients.names} - {*larger.coefficients.names}
        lacking -= {"(Intercept)"} if larger.spec.conditioned else set()
        if lacking := lacking | {*smaller.spec.absorbed} - {*larger.spec.absorbed}:
            raise GlmkitError(f"Of {both.lower()}, only the smaller has {min(lacking)}. {_AGAIN}")
        return cls(smaller, larger, on_edge)

    def restriction(self) -> Restriction:
        small, large = self.smaller.coefficients, self.larger.coefficients
        rows = large.testable(np.flatnonzero(~large.names.isin(small.names)))
        restriction = Restriction.of(rows)
        if len(restriction.rows) != self.larger.stats.rank - self.smaller.stats.rank:
            raise GlmkitError(f"The fits differ in more than their coefficients. {_AGAIN}")
        return restriction


def nesting(smaller: Model, larger: Model, names: tuple[str, str]) -> Nesting | ByName:
    """Refuse, with the reason, unless `smaller` is a case of `larger`."""
    both, rows = f"{names[0]} and {names[1]}", [m.spec.rows_used for m in (smaller, larger)]
    if rows[0] != rows[1]:
        raise GlmkitError(
            f"{both} used different rows: {rows[0]} and {rows[1]}. "
            "Missing values in a variable that only one of them uses are the usual cause. "
            "Fit both to the complete rows."
        )
    if smaller.spec.strata != larger.spec.strata:
        raise GlmkitError(f"{both} are not nested: their strata(), and so likelihoods, differ.")
    on_edge = larger.family.nests(smaller.family)
    if on_edge is None or (smaller.method == "firth") != (larger.method == "firth"):
        raise GlmkitError(
            f"{both} cannot be tested as nested: one is {smaller.family!r} fitted by "
            f"{smaller.method}, and the other {larger.family!r} fitted by {larger.method}. "
            "Compare their AIC instead."
        )
    on_edge += added_covariances(smaller, larger, both)[0]
    if not all(model.has_rows for model in (smaller, larger)):
        return ByName.of(smaller, larger, on_edge, both)
    in_memory = smaller.blocks.in_memory and larger.blocks.in_memory
    columns = sum(part.size for part in larger.likelihood.layout.parts.values())
    small, large = (_sketch(model, 8 * columns + 1009) for model in (smaller, larger))
    if (np.abs(small.rows - large.rows) > 1e-9 * np.abs(large.rows).max(axis=0)).any():
        raise GlmkitError(
            f"{both} were not fitted to the same rows, responses and weights, in the same order. "
            "Fit both to one data frame with no missing values in the variables used"
            + ("." if in_memory else ", and on Dask with the same partitions.")
        )
    implicit = [large.constant] if larger.spec.conditioned else []
    location = np.hstack([large.parts[CATEGORY], large.parts[SHARED.part], *implicit])
    offsets = small.offset - large.offset
    if np.abs(offsets).max() <= 1e-12 * np.abs(large.offset).max():
        offsets[:] = 0.0
    specific = _within(small.parts[CATEGORY], large.parts[CATEGORY])
    shared = _within(np.hstack([small.parts[SHARED.part], offsets]), location)
    # A dispersion that is estimated apart is a constant, to a model that gives it a formula.
    absent = small.constant if smaller.family.estimates_dispersion else offsets[:, :0]
    mixes = [
        _within(small.parts.get(name, absent), large.parts.get(name, offsets[:, :0]))
        for name in {p.name: None for model in (larger, smaller) for p in model.family.predictors}
    ]
    mixes += [np.eye(random.count)] if (random := larger.encoder.random) else []
    named = [mix for mix in mixes if mix is not None]
    same_groups = set(smaller.spec.absorbed) <= set(larger.spec.absorbed)
    same_effects = set(smaller.spec.absorbed) == set(larger.spec.absorbed)
    if specific is None or shared is None or len(named) < len(mixes) or not same_groups:
        absorbing = smaller.likelihood.lead or larger.likelihood.lead
        if absorbing and in_memory and _spans(larger, smaller):
            unknown = np.zeros((0, 0))
            return Nesting(smaller, larger, unknown, unknown, [], on_edge, same_effects=False)
        raise GlmkitError(
            f"{both} are not nested: each can fit something that the other cannot, or their rows "
            "differ. Compare their AIC, or test each against a model that holds them both."
        )
    explicit = shared[: len(shared) - len(implicit)]
    return Nesting(smaller, larger, specific, explicit, named, on_edge, same_effects)
