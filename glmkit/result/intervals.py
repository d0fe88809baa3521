"""A fit's intervals and resampling."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from glmkit.arrays import Ints
from glmkit.errors import GlmkitError
from glmkit.inference.intervals.bootstrap import bootstrap_coefficients, cluster_codes
from glmkit.inference.intervals.profile import confidence_limits
from glmkit.inference.intervals.simulation import simulations
from glmkit.report.bootstrap import Bootstrap
from glmkit.result.attributes import Attributes
from glmkit.result.resampling import bootstrap_statistic
from glmkit.variances.survey import Survey


class Intervals(Attributes):
    def confint(
        self,
        level: float = 0.95,
        method: str = "profile",
        *,
        terms: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """`conf_low` and `conf_high` for each coefficient. In R: `confint(m)`.

        Profile limits are the roots of 2(ℓ̂ − ℓ(b)) / φ = z², with t for z where the dispersion φ
        is estimated. They are one-sided under separation, and penalised for a Firth fit.
        `method="wald"` gives b ± z × se, as do robust and GEE fits. `terms` names the
        coefficients, terms or rows of `ancillary` wanted. More than 100 thresholds at a time get
        Wald limits.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
        >>> m.confint(terms="temp").round(3)
                  conf_low  conf_high
        tempwarm      1.51      3.595
        """
        return confidence_limits(self._model, level, method, terms)

    def simulate(self, n: int = 1, seed: Any = None) -> pd.DataFrame:
        """`n` new responses from the fitted model, one to a column. In R: `simulate(m, n, seed)`.

        They are coded as the response is. With `cbind()` or `Surv()`, each `sim_k` holds several
        columns. A row appears `freq` times, with a draw of its own each time.

        >>> import glmkit as gk
        >>> m = gk.fit("breaks ~ tension", gk.datasets.load("warpbreaks"), "poisson")
        >>> m.simulate(3, seed=1).shape
        (54, 3)
        """
        return simulations(self._model, n, seed)

    def bootstrap(
        self,
        n: int = 1000,
        seed: Any = None,
        *,
        kind: str = "case",
        cluster: Any = None,
        statistic: Callable[[Any], Any] | None = None,
    ) -> Bootstrap:
        """Refit to `n` resamples. The result has `samples`, `se` and `confint`. In R: `car::Boot`.

        `kind="case"` draws rows with replacement, or whole clusters if `cluster` is a column, an
        expression or an array, or the fit is cluster-robust. `kind="parametric"` draws new
        responses from the fitted model. `statistic` is a function of a `Fit`, whose numbers take
        the place of the coefficients.

        >>> import glmkit as gk
        >>> m = gk.fit("breaks ~ tension", gk.datasets.load("warpbreaks"), "poisson")
        >>> m.bootstrap(50, seed=1).samples.shape
        (50, 3)
        >>> m.bootstrap(20, seed=1, statistic=lambda fit: fit.means("tension")).se.size
        3
        """
        if callable(n):
            raise GlmkitError("Give the function by name, as in bootstrap(500, statistic=f).")
        clusters = self._resampled_clusters(cluster)
        if statistic is None:
            return Bootstrap(*bootstrap_coefficients(self._model, n, seed, kind, clusters))
        if kind != "case":
            raise GlmkitError("A function of the fit is bootstrapped with kind='case' only.")
        return Bootstrap(*bootstrap_statistic(self, statistic, n, seed, clusters))

    def _resampled_clusters(self, cluster: Any) -> Ints | None:
        if isinstance(self._arguments.get("design"), Survey):
            raise GlmkitError(
                "The bootstrap ignores a survey's design. Use confint(), which has it."
            )
        return cluster_codes(self._model, cluster, self._estimator, self._arguments.get("env"))
