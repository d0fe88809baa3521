"""From a formula's random terms to variance components that the data can identify."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Ints
from glmkit.design.components import Components, Grouping, triangular
from glmkit.design.groups import distinct
from glmkit.design.likelihood import Block, stacked
from glmkit.design.pieces import Dense, Indexed
from glmkit.design.preparation import Prepared
from glmkit.design.sums import Sums
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.families.base import Family
from glmkit.frames import Blocks, LocalBlocks
from glmkit.frames.blocks import require_memory
from glmkit.objectives.mixed.groupings import Groupings
from glmkit.objectives.mixed.workspace import Workspace

#: The most effects that a row may have.
MAX_WIDTH = 40
#: The most effects that may cross the largest grouping. They are factorised as a dense matrix.
MAX_CROSSED = 12_000
_COLLINEAR = 1e-11


def with_random_terms(prepared: Prepared, dispersion_unit: float) -> tuple[Prepared, list[Ints]]:
    """The blocks get the columns z as a last piece, and their groups. The second result has, for
    each grouping, each level's code in each of its variables."""
    spec, blocks = prepared.encoder.spec, prepared.blocks
    by_grouping: dict[frozenset[str], list[Any]] = {}
    for term in spec.random:
        by_grouping.setdefault(frozenset(term.grouping), []).append(term)
    if len(by_grouping) > 1:
        require_memory(blocks, "A fit with several groupings, nested or crossed,")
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
    matrix = replace(spec, terms=terms).matrix
    columns = blocks.map(lambda block: (block, matrix(block.origin).T))
    basis = _orthonormal_basis(columns.map(lambda pair: pair[1]), spec.rows_used, sizes, groupings)
    components = Components(
        groupings, terms, basis, np.arange(len(sizes)).repeat(sizes), dispersion_unit
    )

    def grouped(pair: tuple[Block, Floats]) -> list[Block]:
        block, z = pair
        groups = [Indexed(_codes(joins, block), members.shape[1]) for _, joins, members in found]
        return [block._replace(pieces=[*block.pieces, Dense(basis.T @ z)], groups=groups)]

    blocks = columns.split(grouped)
    blocks = LocalBlocks(blocks.collect(lambda block: block)) if blocks.in_memory else blocks
    encoder = replace(prepared.encoder, random=components)
    prepared = prepared._replace(encoder=encoder, blocks=blocks, sample=None)
    return prepared, [members for _, _, members in found]


class _Join(NamedTuple):
    """Crosses the groups so far with a further variable."""

    label: str
    levels: int
    #: Gives the position of each combination among those that occur.
    numbered: Callable[[Ints], Ints] = np.asarray


def _levels(prepared: Prepared, variables: Sequence[str]) -> tuple[list[_Join], Ints]:
    """How to find each row's group, and each group's members."""
    members, joins = np.zeros((0, 1), np.intp), list[_Join]()
    for label in variables:
        join = _Join(label, prepared.encoder.spec.factors["group", label].count)
        keys = distinct(prepared.blocks, partial(_codes, [*joins, join]))
        dense = keys[-1] < 8 * len(keys)
        numbered = (np.bincount(keys).cumsum() - 1).take if dense else keys.searchsorted
        joins.append(join._replace(numbered=numbered))
        members = np.vstack([members[:, keys // join.levels], keys % join.levels])
    return joins, members


def _codes(joins: Sequence[_Join], block: Block) -> Ints:
    codes: Any = np.intp(0)
    for label, levels, numbered in joins:
        codes = numbered(codes * levels + block.origin.value(("group", label)).codes)
    return np.asarray(codes)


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
    columns: Blocks[Floats], rows: int, sizes: Sequence[int], groupings: Sequence[Grouping]
) -> Floats:
    """A change of basis leaves correlated effects the same model, and removes any bad scaling."""
    names = [(effect, grouping.name) for grouping in groupings for effect in grouping.effects]
    spans = [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]
    each = columns.sum(lambda z: [[triangular(z[span]) for span in spans]] if z.size else [])
    basis = np.zeros((len(names), len(names)))
    for span, size, roots in zip(spans, sizes, zip(*each, strict=True), strict=True):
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


def require_identified(family: Family, components: Components, shards: Blocks[Workspace]) -> None:
    """Refuse variances whose effects on the covariance of the rows cannot be told apart."""
    # A variance between single rows shows in counts, but passes for any other family's own spread.
    own_spread = not family.discrete or bool(family.binary or family.categories)
    sums = shards.sum(partial(_identifying_sums, family, components, own_spread))
    for j, grouping in enumerate(components.groupings):
        if own_spread and grouping.levels == sums["rows"]:
            raise DataError(
                f"Every level of {grouping.name} has one row, so the variance between its groups "
                f"cannot be told from the {family.name} family's own. Remove its random term."
            )
        if (
            own_spread
            and not sums["varies within", j]
            and len(np.unique(sums["responses"], axis=0)) > 1
        ):
            raise DataError(
                f"{family.response_name} never varies within a level of {grouping.name}, so "
                "the likelihood has no maximum. Fit one row for each, with no random term."
            )
        if (gram := sums.get(("gram", j))) is None:
            continue
        sizes = np.sqrt(gram.diagonal())
        if not sizes.all() or np.linalg.eigvalsh(gram / sizes / sizes[:, None])[0] < 1e-14:
            raise DataError(
                f"The data cannot identify the variances of {', '.join(grouping.effects)} by "
                f"{grouping.name}: a group has too few rows for its effects, or their variables do "
                f"not vary within it. Use fewer random effects, such as (1 | {grouping.name})."
            )
    for first, second in sums["alike"]:
        raise DataError(
            f"{first} and {second} put the rows in the same groups, so their variances cannot be "
            "told apart. Keep one of them."
        )


def _identifying_sums(
    family: Family, components: Components, own_spread: bool, shard: Workspace
) -> Sums:
    groupings, blocks = shard.groupings, shard.blocks
    if groupings.crossed_effects > MAX_CROSSED:
        raise LimitError(
            f"Up to {MAX_CROSSED:,} random effects may cross the grouping with most levels, and "
            f"here {groupings.crossed_effects:,} do. If one grouping lies within another, write "
            "(1 | outer/inner). Otherwise merge levels, or drop a random term."
        )
    z, y = stacked(blocks, lambda b: b.pieces[-1].columns), stacked(blocks, lambda b: b.outcome.y)  # type: ignore[union-attr]
    copies = stacked(blocks, lambda block: block.weights if family.discrete else block.freq)
    counted = family.grouped or shard.listed[0].outcome.trials is not None
    sums = Sums(rows=len(z[0]) if copies is None else copies.sum(), alike=[])
    sums["responses"] = [y.min(axis=-1) * 1.0, y.max(axis=-1) * 1.0]
    for j, codes in enumerate(groupings.codes):
        typical = np.empty((*y.shape[:-1], groupings.levels[j]), y.dtype)
        typical[..., codes] = y
        early = (typical[..., codes[:999]] != y[..., :999]).any()
        sums["varies within", j] = int(counted or early or (typical[..., codes] != y).any())
        if groupings.widths[j] > 1:
            sums["gram", j] = _gram(components, groupings, j, z, copies, own_spread=own_spread)
    for i, j in combinations(range(len(groupings.codes)), 2):
        first, second = components.groupings[i], components.groupings[j]
        shared = first.levels == second.levels and {*first.effects} & {*second.effects}
        pair = Groupings([groupings.codes[i], groupings.codes[j]], [first.levels] * 2, [1, 1])
        sums["alike"] += [(first.name, second.name)] * bool(shared and pair.nested)
    return sums


def _gram(
    components: Components,
    groupings: Groupings,
    j: int,
    z: Floats,
    copies: Any,
    *,
    own_spread: bool,
) -> Floats:
    """Each entry of the covariance Σ adds a matrix ZEZ′ to that of the rows, and the family's own
    spread adds I. They must be linearly independent, which their inner products show."""
    span, (rows, columns) = components.spans[j], components.entries
    z, own = z[span], (rows >= span.start) & (rows < span.stop)
    a, b = rows[own] - span.start, columns[own] - span.start
    squares = groupings.totals(z[:, None] * (z if copies is None else z * copies), j)
    flat = squares.reshape(len(z) ** 2, -1)
    products = (flat @ flat.T).reshape((len(z),) * 4)
    gram = 2 * (products[a[:, None], a, b[:, None], b] + products[a[:, None], b, b[:, None], a])
    if not own_spread:
        return np.asarray(gram)
    traces, count = 2 * squares[a, b].sum(axis=1), z.shape[1] if copies is None else copies.sum()
    return np.block([[gram, traces[:, None]], [traces, count]])
