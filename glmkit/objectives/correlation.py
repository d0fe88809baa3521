"""What `correlation=` takes: the columns that group and order the rows, and a structure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Ints
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.frames import Factor
from glmkit.frames.labels import Labels
from glmkit.frames.text import level_numbers
from glmkit.frames.times import NAIVE, rezoned
from glmkit.objectives.structures import (
    Autoregressive,
    Clusters,
    Exchangeable,
    Independent,
    Structure,
    Unstructured,
)

#: The most times in an unstructured correlation.
MAX_TIMES = 100


@dataclass(frozen=True, repr=False)
class Correlation:
    """A working correlation, not yet estimated."""

    name: str
    #: The expressions for "cluster" and, if the structure has one, "time".
    groups: Mapping[str, str]

    def __post_init__(self) -> None:
        for part, given in self.groups.items():
            if not isinstance(given, str):
                raise GlmkitError(
                    f"{self.name}() takes the name of the {part} column, not a "
                    f"{type(given).__name__}. Put the values in the data, and name that column."
                )

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.groups.values()))})"

    def arrange(self, groups: Mapping[str, Factor]) -> tuple[Ints, Structure]:
        """The order of the rows by cluster and time, and the structure on rows in that order."""
        cluster, time = groups["cluster"], groups.get("time")
        codes = cluster.codes.astype(np.intp)
        sizes = np.bincount(codes)
        clusters = Clusters(sizes[sizes > 0])
        if len(clusters.sizes) < 2:
            raise DataError(
                f"{self.groups['cluster']} has one value, and sandwich errors need many clusters. "
                "For a single series, fit without correlation= and use robust(lags=...)."
            )
        keys = codes if time is None else codes * time.count + time.codes
        order = np.argsort(keys, kind="stable")
        if self.name == "independent" or sizes.max() == 1:
            return order, Independent(clusters)
        if time is None:
            return order, Exchangeable(clusters)
        if len(repeated := order[1:][np.diff(keys[order]) == 0]):
            raise DataError(
                f"{self.groups['cluster']} {cluster.labels[codes[repeated[0]]]} has more than one "
                f"row at {self.groups['time']} {time.labels[time.codes[repeated[0]]]}, counting "
                f"freq, and {self.name}() needs distinct times. Correct the data, or use "
                "exchangeable()."
            )
        return order, self._over_time(clusters, time[order])

    def _over_time(self, clusters: Clusters, time: Factor) -> Structure:
        name = self.groups["time"]
        if self.name == "unstructured":
            if time.count > MAX_TIMES:
                raise LimitError(
                    f"{name} has {time.count:,} values, and unstructured() allows {MAX_TIMES}. "
                    "Use the visit number as the time, or use ar1()."
                )
            return Unstructured(clusters, time.codes, time.levels)
        values = None if time.text else level_numbers(time)
        if values is None:
            raise DataError(
                f"ar1() needs the distance between times, and {name} is not numeric. Give it as "
                "numbers or dates."
            )
        if not np.isfinite(values).all():
            raise DataError(f"{name} has an infinite value. Correct it, or leave that row out.")
        if isinstance(time.labels, Labels) and time.labels.zone:
            # Local days are one apart, though the clocks may change between them.
            local = rezoned(values, time.labels.zone, NAIVE)
            values = (
                local if np.allclose(np.diff(local), np.rint(np.diff(local)).clip(1), 0) else values
            )
        return Autoregressive(clusters, values[time.codes])


def independent(id: str) -> Correlation:
    """GEE with no working correlation: the GLM's estimates, with errors robust to clustering.

    In R: `geepack::geeglm(id = id, corstr = "independence")`.

    >>> independent("subject")
    independent('subject')
    """
    return Correlation("independent", {"cluster": id})


def exchangeable(id: str) -> Correlation:
    """GEE with one correlation, α, between any two rows of a cluster.

    In R: `geepack::geeglm(id = id, corstr = "exchangeable")`.

    >>> import glmkit as gk
    >>> ohio = gk.datasets.load("ohio")
    >>> m = gk.fit("resp ~ age + smoke", ohio, "binomial", correlation=gk.exchangeable("id"))
    >>> m.correlation.round(3).to_dict()
    {'alpha': 0.354}
    """
    return Correlation("exchangeable", {"cluster": id})


def ar1(id: str, time: str) -> Correlation:
    """GEE with correlation α^|s − t| between a cluster's rows at times s and t.

    In R: `geepack::geeglm(id = id, waves = time, corstr = "ar1")`.

    >>> ar1("subject", "week")
    ar1('subject', 'week')
    """
    return Correlation("ar1", {"cluster": id, "time": time})


def unstructured(id: str, time: str) -> Correlation:
    """GEE with a correlation of its own for each pair of times.

    In R: `geepack::geeglm(id = id, waves = time, corstr = "unstructured")`.

    >>> unstructured("subject", "visit")
    unstructured('subject', 'visit')
    """
    return Correlation("unstructured", {"cluster": id, "time": time})
