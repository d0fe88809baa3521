"""From a formula's random terms to variance components that the data can identify."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Ints
from glmkit.design.components import Components, Grouping, triangular
from glmkit.design.likelihood import Block, stacked
from glmkit.design.pieces import Dense, Indexed
from glmkit.design.preparation import Prepared
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.families.base import Family
from glmkit.frames import LocalBlocks
from glmkit.objectives.mixed.groupings import Groupings

#: The most effects that a row may have.
MAX_WIDTH = 40
#: The most effects that may cross the largest grouping. They are factorised as a dense matrix.
MAX_CROSSED = 12_000
_COLLINEAR = 1e-11


class Grouped(NamedTuple):
    #: Its blocks have the columns z as a last piece, and their groups.
    prepared: Prepared
    #: For each grouping, each level's code in each of its variables: variables × levels.
    members: Sequence[Ints]


def with_random_terms(prepared: Prepared, dispersion_unit: float) -> Grouped:
    spec, blocks = prepared.encoder.spec, prepared.blocks.collect(lambda block: block)
    by_grouping: dict[frozenset[str], list[Any]] = {}
    for term in spec.random:
        by_grouping.setdefault(frozenset(term.grouping), []).append(term)
    found = [(own, *_levels(prepared, own[0].grouping)) for own in by_grouping.values()]
    found.sort(key=lambda each: -each[2].shape[1])
    groupings = [
        Grouping(own[0].grouping, members.shape[1], tuple(c for t in own for c in t.columns))
        for own, _, members in found
    ]
    _require_few_and_distinct(groupings)
    random = [term for own, _, _ in found for term in own]
    sizes = [
        s for t in random for s in ([len(t.columns)] if t.correlated else [1] * len(t.columns))
    ]
    terms = tuple(term for each in random for term in each.terms)
    columns = [replace(spec, terms=terms).matrix(block.origin).T for block in blocks]
    basis = _orthonormal_basis(columns, sizes, groupings)
    components = Components(
        groupings, terms, basis, np.arange(len(sizes)).repeat(sizes), dispersion_unit
    )
    first = 0
    for k, block in enumerate(blocks):
        rows = slice(first, first := first + block.rows)
        groups = [Indexed(codes[rows], members.shape[1]) for _, codes, members in found]
        pieces = [*block.pieces, Dense(basis.T @ columns[k])]
        blocks[k] = block._replace(pieces=pieces, groups=groups)
    encoder = replace(prepared.encoder, random=components)
    prepared = prepared._replace(encoder=encoder, blocks=LocalBlocks(blocks), sample=None)
    return Grouped(prepared, [members for _, _, members in found])


def _levels(prepared: Prepared, variables: Sequence[str]) -> tuple[Ints, Ints]:
    """Each row's group, and each group's members."""
    members = np.zeros((0, 1), np.intp)
    codes: Any = 0
    for label in variables:
        count = prepared.encoder.spec.factors["group", label].count
        own = stacked(prepared.blocks, lambda b, key=("group", label): b.origin.value(key).codes)  # type: ignore[misc]
        keys, codes = compacted(codes * count + own.astype(np.intp))
        members = np.vstack([members[:, keys // count], keys % count])
    return codes, members


def compacted(codes: Ints) -> tuple[Ints, Ints]:
    """The codes that occur, and each one's position among them."""
    if codes.max() > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    present = np.bincount(codes) > 0
    return np.flatnonzero(present), codes if present.all() else (present.cumsum() - 1)[codes]


def groupings_of(blocks: Sequence[Block], components: Components) -> Groupings:
    each = zip(*(block.groups for block in blocks), strict=True)
    found = [compacted(np.concatenate([group.codes for group in groups])) for groups in each]
    widths = [len(grouping.effects) for grouping in components.groupings]
    return Groupings([codes for _, codes in found], [len(keys) for keys, _ in found], widths)


def _require_few_and_distinct(groupings: Sequence[Grouping]) -> None:
    if (width := sum(len(grouping.effects) for grouping in groupings)) > MAX_WIDTH:
        raise LimitError(
            f"A row may have up to {MAX_WIDTH} random effects, and here it has {width:,}. For a "
            "factor with many levels, write (1 | g) + (1 | g:f) in place of (f | g)."
        )
    for grouping in groupings:
        if grouping.levels < 2:
            raise DataError(
                f"{grouping.name} has only one level in the rows used, so the variance between "
                "its groups cannot be estimated. Remove its random term."
            )
        if repeated := [e for e in grouping.effects if grouping.effects.count(e) > 1]:
            raise FormulaError(
                f"{repeated[0]} varies by {grouping.name} in two random terms. Keep one: a term "
                f"has an intercept unless it starts with 0, as in (0 + x | {grouping.name})."
            )


def _orthonormal_basis(
    columns: Sequence[Floats], sizes: Sequence[int], groupings: Sequence[Grouping]
) -> Floats:
    """A change of basis leaves correlated effects the same model, and removes any bad scaling."""
    names = [(effect, grouping.name) for grouping in groupings for effect in grouping.effects]
    rows, first = sum(part.shape[1] for part in columns), 0
    basis = np.zeros((len(names), len(names)))
    for size in sizes:
        span = slice(first, first := first + size)
        roots = [triangular(part[span]) for part in columns]
        root = (roots[0] if len(roots) == 1 else triangular(np.hstack(roots))).T
        root = np.vstack([root, np.zeros((size - len(root), size))])
        weak = np.abs(root.diagonal()) <= _COLLINEAR * np.linalg.norm(root, axis=0)
        if weak.any():
            effect, name = names[span][int(weak.argmax())]
            raise DataError(
                f"The random effect of {effect} by {name} cannot be estimated: its column is zero, "
                "or a combination of the term's earlier columns. Remove it."
            )
        root *= np.sign(root.diagonal())[:, None] / np.sqrt(rows)
        basis[span, span] = linalg.lapack.dtrtri(root)[0]
    return basis


def require_identified(
    family: Family, components: Components, groupings: Groupings, blocks: Sequence[Block]
) -> None:
    """Refuse variances whose effects on the covariance of the rows cannot be told apart."""
    if groupings.crossed_effects > MAX_CROSSED:
        raise LimitError(
            f"Up to {MAX_CROSSED:,} random effects may cross the grouping with most levels, and "
            f"here {groupings.crossed_effects:,} do. If one grouping lies within another, write "
            "(1 | outer/inner). Otherwise merge levels, or drop a random term."
        )
    local = LocalBlocks(blocks)
    z, y = stacked(local, lambda b: b.pieces[-1].columns), stacked(local, lambda b: b.outcome.y)  # type: ignore[union-attr]
    copies = stacked(local, lambda block: block.weights if family.discrete else block.freq)
    # A variance between single rows shows in counts, but passes for any other family's own spread.
    own_spread = not family.discrete or bool(family.binary or family.categories)
    for j, grouping in enumerate(components.groupings):
        if own_spread and groupings.levels[j] == (len(z[0]) if copies is None else copies.sum()):
            raise DataError(
                f"Every level of {grouping.name} has one row, so the variance between its groups "
                f"cannot be told from the {family.name} family's own. Remove its random term."
            )
        typical = np.empty((*y.shape[:-1], grouping.levels), y.dtype)
        typical[..., groupings.codes[j]] = y
        alike = (typical[..., groupings.codes[j][:999]] == y[..., :999]).all()
        if own_spread and alike and not family.grouped and (y != y[..., :1]).any():
            single = blocks[0].outcome.trials is None
            if single and (typical[..., groupings.codes[j]] == y).all():
                raise DataError(
                    f"{family.response_name} never varies within a level of {grouping.name}, so "
                    "the likelihood has no maximum. Fit one row for each, with no random term."
                )
        if len(grouping.effects) > 1:
            _require_separable(components, groupings, j, z, copies, own_spread=own_spread)
    for i, j in combinations(range(len(groupings.codes)), 2):
        first, second = components.groupings[i], components.groupings[j]
        shared = first.levels == second.levels and {*first.effects} & {*second.effects}
        if (
            shared
            and Groupings(
                [groupings.codes[i], groupings.codes[j]], [first.levels] * 2, [1, 1]
            ).nested
        ):
            raise DataError(
                f"{first.name} and {second.name} put the rows in the same groups, so their "
                "variances cannot be told apart. Keep one of them."
            )


def _require_separable(
    components: Components,
    groupings: Groupings,
    j: int,
    z: Floats,
    copies: Any,
    *,
    own_spread: bool,
) -> None:
    """Each entry of the covariance Σ adds a matrix ZEZ′ to that of the rows, and the family's own
    spread adds I. They must be linearly independent, which their inner products show."""
    span, grouping = components.spans[j], components.groupings[j]
    z, (rows, columns) = z[span], components.entries
    own = (rows >= span.start) & (rows < span.stop)
    a, b = rows[own] - span.start, columns[own] - span.start
    squares = groupings.totals(z[:, None] * (z if copies is None else z * copies), j)
    flat = squares.reshape(len(z) ** 2, -1)
    products = (flat @ flat.T).reshape((len(z),) * 4)
    gram = 2 * (products[a[:, None], a, b[:, None], b] + products[a[:, None], b, b[:, None], a])
    if own_spread:
        traces, count = (
            2 * squares[a, b].sum(axis=1),
            z.shape[1] if copies is None else copies.sum(),
        )
        gram = np.block([[gram, traces[:, None]], [traces, count]])
    sizes = np.sqrt(gram.diagonal())
    if not sizes.all() or np.linalg.eigvalsh(gram / sizes / sizes[:, None])[0] < 1e-14:
        raise DataError(
            f"The data cannot identify the variances of {', '.join(grouping.effects)} by "
            f"{grouping.name}: a group has too few rows for its effects, or their variables do not "
            f"vary within it. Use fewer random effects, such as (1 | {grouping.name})."
        )
