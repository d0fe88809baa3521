"""What `correlation=` takes: the columns that group and order the rows, and a structure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.frames import Blocks, Factor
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

    def arrange(self, cluster: Factor, time: Factor | None = None) -> tuple[Ints, Clusters]:
        """The order of some rows by cluster and time, and the clusters of rows in that order."""
        codes = cluster.codes.astype(np.intp)
        sizes = np.bincount(codes - codes.min())
        keys = codes if time is None else codes * time.count + time.codes
        order = np.argsort(keys, kind="stable")
        if time is None:
            return order, Clusters(sizes[sizes > 0])
        if len(repeated := order[1:][np.diff(keys[order]) == 0]):
            raise DataError(
                f"{self.groups['cluster']} {cluster.labels[codes[repeated[0]]]} has more than one "
                f"row at {self.groups['time']} {time.labels[time.codes[repeated[0]]]}, counting "
                f"freq, and {self.name}() needs distinct times. Correct the data, or use "
                "exchangeable()."
            )
        occasions = time.codes[order]
        times = self._distances(time)[occasions] if self.name == "ar1" else occasions
        return order, Clusters(sizes[sizes > 0], times)

    def structure(self, clusters: Blocks[Clusters], largest: int, time: Factor | None) -> Structure:
        """That of clusters with up to `largest` rows."""
        if self.name == "independent" or largest == 1:
            return Independent()
        if time is None:
            return Exchangeable(largest)
        if self.name == "ar1":
            return Autoregressive.of(clusters)
        if time.count > MAX_TIMES:
            raise LimitError(
                f"{self.groups['time']} has {time.count:,} values, and unstructured() allows "
                f"{MAX_TIMES}. Use the visit number as the time, or use ar1()."
            )
        return Unstructured(time.levels)

    def _distances(self, time: Factor) -> Floats:
        """The number that each time stands for."""
        name = self.groups["time"]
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
        return values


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
