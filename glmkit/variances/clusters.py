"""Which cluster each row is in, and the outer products of the clusters' scores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, frame_of
from glmkit.design.pieces import Indexed
from glmkit.errors import DataError, GlmkitError
from glmkit.formula import formula_text, parse_expression
from glmkit.formula.evaluation import learn_variable
from glmkit.formula.factors import to_factor
from glmkit.formula.grouping import one_grouping, ways_in
from glmkit.formula.syntax import Name, Node, names_in
from glmkit.formula.values import categories
from glmkit.frames import Blocks, Factor, Frame, LocalBlocks
from glmkit.frames.alignment import refuse_reordered
from glmkit.frames.columns import as_index
from glmkit.frames.readers import as_series, naming, read_factor, read_series
from glmkit.objectives.base import Units
from glmkit.variances.scores import Scores

#: The most numbers in a table of clusters × scores. More clusters take further passes.
_TABLE_SIZE = 2**24


@dataclass(frozen=True, eq=False)
class RowLabels(Factor):
    """The cluster of each row, with the name and index of the Series that gave them."""

    name: str = ""
    index: pd.Index[Any] | None = None


@dataclass(frozen=True, eq=False)
class Grouping:
    """One way of clustering the rows: an expression in the data, or a label for each row."""

    name: str
    labels: RowLabels | None = None

    def node(self, columns: tuple[str, ...]) -> Node:
        if self.name in columns:
            return Name(self.name)
        return one_grouping(parse_expression(self.name))


def columns_read(groupings: Iterable[Grouping], available: tuple[str, ...]) -> list[str]:
    nodes = [grouping.node(available) for grouping in groupings if grouping.labels is None]
    return [name for node in nodes for name in names_in(node) if name in available]


def read_groupings(cluster: Any) -> tuple[Grouping, ...]:
    """From an expression or an array, or a list or DataFrame of one or two of them."""
    cluster = formula_text(cluster)
    if isinstance(cluster, pd.DataFrame):
        cluster = [column for _, column in cluster.items()]
    listed = isinstance(cluster, list | tuple) and len(cluster) <= 3
    ways = cluster if listed and all(map(np.iterable, cluster)) else [cluster]
    ways = [one for way in ways for one in (ways_in(way) if isinstance(way, str) else [way])]
    if not 1 <= len(ways) <= 2 or not all(map(np.iterable, ways)):
        raise GlmkitError(
            "cluster must be a column, an expression or an array, or a list of two of them, "
            "such as cluster='id' or cluster='id + year'."
        )
    return tuple(Grouping(way) if isinstance(way, str) else _labelled(way) for way in ways)


def _labelled(values: Any) -> Grouping:
    if not isinstance(values, RowLabels):
        with naming("cluster"):
            series = as_series(values)
            factor = read_factor(read_series(series), None, series.to_list)
        name = str(getattr(values, "name", None) or "the labels given")
        index = values.index if isinstance(values, pd.Series) else None
        values = RowLabels(factor.codes, factor.labels, name=name, index=index)
    return Grouping(values.name, values)


class Clusters(NamedTuple):
    """Blocks with the cluster of each row, coded alike in all of them."""

    blocks: Blocks[tuple[Block, Ints]]
    #: The number of rows in each cluster, which may be none.
    sizes: Ints

    @property
    def present(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @property
    def codes(self) -> Ints:
        return np.concatenate(self.blocks.collect(lambda pair: pair[1]))


def find_clusters(
    blocks: Blocks[Block], groupings: tuple[Grouping, ...], env: Mapping[str, Any] | None
) -> list[Clusters]:
    """The clusters of each grouping and then, if there are two, those of their crossing."""
    columns = blocks.peek(lambda block: block.origin.source.names)
    blocks = blocks.with_columns(columns_read(groupings, columns))
    coders = [_coder(blocks, grouping, env) for grouping in groupings]
    coded = blocks.map(lambda block: (block, [code(block) for code, _ in coders]))
    found = []
    for way, (grouping, (_, count)) in enumerate(zip(groupings, coders, strict=True)):
        own = coded.map(partial(lambda way, pair: (pair[0], pair[1][way]), way))
        sizes = _sizes(own, count)
        if sizes[0]:
            raise DataError(
                f"The cluster, {grouping.name}, is missing in {sizes[0]:,} of the rows fitted. "
                "Fill it in, or fit the model without those rows."
            )
        found.append(Clusters(own, sizes[1:]))
        if found[-1].present < 2:
            raise DataError(
                f"The rows fitted all lie in one cluster of {grouping.name}. "
                "Clustered errors need at least two, and preferably dozens."
            )
    if len(found) == 2:
        width = coders[1][1]
        cells = coded.map(lambda pair: (pair[0], pair[1][0] * width + pair[1][1]))
        known = pd.Index(pd.unique(np.concatenate(cells.collect(lambda p: pd.unique(p[1])))))
        # The index builds its hash table on first use, which threads must not do at once.
        known.get_indexer(known[:1])
        crossed = cells.map(lambda pair: (pair[0], known.get_indexer(pd.Index(pair[1]))))
        found.append(Clusters(crossed, _sizes(crossed, len(known))[1:]))
    return found


def _sizes(blocks: Blocks[tuple[Block, Ints]], count: int) -> Ints:
    """The number of rows with no cluster, and then in each one."""
    return blocks.sum(lambda pair: np.bincount(pair[1] + 1, minlength=count + 1))


def _coder(
    blocks: Blocks[Block], grouping: Grouping, env: Mapping[str, Any] | None
) -> tuple[Any, int]:
    """The function that gives a block's cluster codes, and the number of codes."""
    if not blocks.in_memory:
        if grouping.labels is not None:
            raise DataError("With partitioned data, cluster must be a column, not an array.")
        vector = learn_groups(grouping, blocks.map(frame_of), env)
        step = vector.step
        return lambda b: categories(step(frame_of(b))).codes.astype(np.intp), vector.kind.count
    # Blocks share their source, whose labels are matched once.
    sources = list(dict.fromkeys(blocks.collect(lambda block: block.origin.source)))
    if grouping.labels is None:
        vector = learn_groups(grouping, LocalBlocks(sources), env)
        factors = vector.data.collect(vector.step)
    else:
        edges = np.cumsum([0, *(source.nrows for source in sources)])
        if len(grouping.labels) != edges[-1]:
            raise DataError(
                f"cluster has {len(grouping.labels):,} values, for {edges[-1]:,} rows of data. "
                "Give one for every row, fitted or not, or name a column."
            )
        if grouping.labels.index is not None and len(sources) == 1:
            refuse_reordered("cluster", grouping.labels.index, sources[0].row_labels)
        factors = [grouping.labels[edges[k] : edges[k + 1]] for k in range(len(sources))]
    codes = {source: factor.codes for source, factor in zip(sources, factors, strict=True)}
    return (
        lambda block: codes[block.origin.source][as_index(block.origin.rows)].astype(np.intp),
        factors[0].count,
    )


def learn_groups(grouping: Grouping, data: Blocks[Frame], env: Mapping[str, Any] | None) -> Any:
    node = grouping.node(data.peek(lambda frame: frame.names))
    return to_factor(learn_variable(node, data, env, "group"))


def owners_of(units: Units, clusters: Clusters) -> Ints:
    """The cluster of each of an objective's units."""
    unit_of, count = units.codes, len(units.scores)

    def extremes(own: Blocks[tuple[Block, Ints]]) -> Ints:
        """Each unit's highest cluster, and minus its lowest."""
        found = np.full((2, count), -np.iinfo(np.intp).max)
        for members, codes in own.collect(lambda pair: (unit_of(pair[0]), pair[1])):
            np.maximum.at(found[0], members, codes)
            np.maximum.at(found[1], members, -codes)
        return found

    both: Ints = clusters.blocks.by_partition().reduce(extremes, np.maximum)
    owners, lowest = both
    if (owners != -lowest).any():
        raise DataError(
            f"The rows of one {units.name} lie in more than one cluster. Each cluster must hold "
            "whole sets of them."
        )
    return np.asarray(owners)


def cluster_meat(scores: Scores | Units, clusters: Clusters, factor: Floats | float) -> Floats:
    """Σ factor × s_g s_g′, where s_g is the sum of a cluster's scores over all blocks."""
    factors = np.broadcast_to(factor, clusters.sizes.shape)
    if isinstance(scores, Units):
        totals = Indexed(owners_of(scores, clusters), len(factors)).totals(scores.scores.T)
        return np.asarray(totals * factors @ totals.T)
    alone, meat = clusters.sizes == 1, np.zeros((scores.size, scores.size))
    if alone.any():
        meat += row_meat(scores, clusters, alone * factors)
    larger, length = np.flatnonzero(clusters.sizes > 1), _TABLE_SIZE // max(scores.size, 1)
    for first in range(0, len(larger), length):
        batch = larger[first : first + length]
        places = np.full(len(alone), -1)
        places[batch] = np.arange(len(batch))
        order, totals = clusters.blocks.reduce(
            partial(_totals, scores, places, len(batch)), partial(_merge, len(batch))
        )
        meat += totals.T * factors[batch if order is None else batch[order]] @ totals
    return meat


def row_meat(scores: Scores | Units, clusters: Clusters, factors: Floats) -> Floats:
    """Σ factor × s s′ over single rows or units, with the factor of each one's cluster."""
    if isinstance(scores, Units):
        return scores.scores.T * factors[owners_of(scores, clusters)] @ scores.scores

    def squares(pair: tuple[Block, Ints]) -> Any:
        return scores.squares(pair[0], factors[pair[1]] * pair[0].all_weights ** 2)

    return scores.matrix(clusters.blocks.sum(squares))


def _totals(
    scores: Scores, places: Ints, count: int, pair: tuple[Block, Ints]
) -> tuple[Ints | None, Floats]:
    """The places of a block's clusters, or None for all in order, and their total scores."""
    block, codes = pair[0], places[pair[1]]
    if (codes < 0).any():
        rows = np.flatnonzero(codes >= 0)
        block, codes = block._replace(origin=None).take(rows), codes[rows]
    if 8 * count <= block.rows:
        return None, scores.totals(block, Indexed(codes, count))
    codes, present = pd.factorize(codes)
    return present, scores.totals(block, Indexed(codes, len(present)))


def _merge(
    count: int, first: tuple[Ints | None, Floats], second: tuple[Ints | None, Floats]
) -> tuple[None, Floats]:
    places, totals = first
    if places is not None:
        totals = np.zeros((count, totals.shape[1]))
        totals[places] = first[1]
    totals[slice(None) if second[0] is None else second[0]] += second[1]
    return None, totals
