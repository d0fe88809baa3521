"""A fitted model as plain values: what every test, interval and prediction starts from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.coefficients import Coefficients
from glmkit.design.encoder import Encoder
from glmkit.design.information import Covariance, Inverse
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.preparation import MAX_COEFFICIENTS
from glmkit.errors import ConvergenceError, GlmkitError, LimitError
from glmkit.families.base import Family
from glmkit.families.slots import Predictors
from glmkit.formula import Spec
from glmkit.frames import Blocks
from glmkit.frames.results import table_of
from glmkit.objectives.base import Objective
from glmkit.objectives.statistics import Statistics
from glmkit.solve.maximise import Solution, remedy_for
from glmkit.solve.separation import Separation, in_the_limit

Result = TypeVar("Result")


@dataclass(frozen=True)
class Variance:
    """How the parameters vary. This one is the model's own, and others derive from it."""

    covariance: Covariance
    #: The degrees of freedom of a Wald statistic's t distribution: infinite for a z.
    df: float = math.inf
    #: What a summary calls it, or None for the model's own.
    description: str | None = None
    #: The most degrees of freedom that a joint test may have.
    largest_test: float = math.inf
    #: Whether tables give the degrees of freedom, as they must if those differ by contrast.
    shows_df: bool = False
    #: Why some contrasts have NaN degrees of freedom, and so no error and no test.
    gap: str | None = None
    #: How many imputed copies of the data it is pooled over, if any.
    imputations: int = 0

    @property
    def model_based(self) -> bool:
        """Whether it is the model's own. Likelihood-ratio tests and profiles hold only for that."""
        return self.description is None

    def require_model_based(self, what: str, remedy: str) -> None:
        if not self.model_based:
            raise GlmkitError(
                f"{what} assumes the model's own variance, which this fit's {self.description} "
                f"sets aside. {remedy}."
            )

    def ways(self, model: Model) -> list[tuple[Ints, Floats]]:
        """A sandwich is Σ factor × t t′ over the weighted totals t of groups of rows. For each way
        of grouping the rows in memory: each row's group, and each group's factor."""
        raise GlmkitError(f"This is not available with the {self.description}.")

    def of(self, model: Model) -> Variance:
        """The same kind of variance, for another model of the same rows."""
        return model.variance

    def variances(self, model: Model, gradients: Floats) -> Floats:
        """Of linear functions of the parameters, even those that `covariance` leaves out."""
        return self.covariance.variances(gradients)

    def df_from(self, form: Callable[[Covariance], Floats]) -> Floats | float:
        """The degrees of freedom of some quantities, whose variances `form` gives under any
        covariance of the parameters."""
        return self.df

    def df_of(self, gradients: Floats) -> Floats | float:
        """Of linear functions of the parameters: one for each if `shows_df`."""
        df = self.df_from(lambda covariance: covariance.variances(gradients))
        return np.full(len(gradients), df) if self.shows_df else df

    def joint(self, rows: Floats) -> tuple[float, float]:
        """For a Wald test of q rows, (scale, df): scale × chi-square / q is F on q and df."""
        return 1.0, self.df

    def effective_size(self, rows: Floats) -> float:
        """The n for which the likelihood ratio of some rows is n log(1 + Wald / n), as it is for n
        normal observations of unknown variance. Infinite if the ratio is taken as it stands."""
        return math.inf

    def joint_covariance(self, rows: Floats) -> Floats:
        """The covariance by which a Wald test of the rows divides."""
        return self.covariance.of(rows)

    def missing_information(self, form: Callable[[Covariance], Floats], df: Any) -> Floats | None:
        """The fraction lost to missing values, for quantities given as in `df_from`."""
        return None

    def with_covariances(self, changed: Callable[[Covariance], Covariance]) -> Variance:
        """The same variance, of other parameters."""
        return replace(self, covariance=changed(self.covariance))

    def without_rows(self, model: Model | None = None) -> Variance:
        """As plain data. Given its model, it first works out what a saved fit should know."""
        return self


@dataclass(frozen=True)
class Estimates:
    """A result that needs no rows. It predicts new ones, gives Wald results, and is saved."""

    coefficients: Coefficients
    likelihood: Likelihood
    params: Floats
    separation: Separation | None
    variance: Variance
    stats: Statistics
    #: The kind of information that gives standard errors.
    information: str
    method: str

    @property
    def encoder(self) -> Encoder:
        return self.coefficients.encoder

    @property
    def spec(self) -> Spec:
        return self.encoder.spec

    @property
    def family(self) -> Family:
        return self.encoder.family

    @property
    def status(self) -> str:
        return self.stats.status

    @property
    def covariance(self) -> Covariance:
        return self.variance.covariance

    @cached_property
    def coef(self) -> Floats:
        """NaN if aliased. Under separation, ±inf, or NaN if the data leave even the sign open."""
        coef = self.coefficients.of(self.params)
        if self.separation:
            coef = in_the_limit(coef, self.coefficients.gradients(), self.separation)
        if self.encoder.design.aliases is not None:
            coef[self.coefficients.aliased] = np.nan
        return coef

    @property
    def finite(self) -> Bools:
        return np.isfinite(self.coef)

    @cached_property
    def se(self) -> Floats:
        errors = np.sqrt(self.coefficients.variances(self.covariance))
        return np.where(self._has_error, errors, np.nan)

    @cached_property
    def df(self) -> Floats | float:
        """Of the coefficients' t statistics: one for each if the variance `shows_df`."""
        if not self.variance.shows_df:
            return self.variance.df
        uncovered = self.coefficients.is_threshold & bool(self.covariance.uncovered)
        df, known = np.full(len(self.coef), np.nan), np.flatnonzero(self.finite & ~uncovered)
        df[known] = self.variance.df_of(self.coefficients.gradients(known))
        return df

    @property
    def omitted_columns(self) -> list[str]:
        """Of `tidy` and `contrast`. Among plain fits, only a linear mixed one has `df` there."""
        return ["df"] * (self.variance.model_based and not self.family.least_squares)

    @property
    def _has_error(self) -> Bools:
        return np.asarray(self.finite & ~np.isnan(self.df)) if self.variance.gap else self.finite

    def vcov(self) -> Floats:
        self.require_dense("The whole covariance matrix", "Use se, hypothesis() or estimate()")
        matrix = self.covariance.of(self.coefficients.gradients())
        return np.where(np.outer(self._has_error, self._has_error), (matrix + matrix.T) / 2, np.nan)

    @cached_property
    def ancillary(self) -> dict[str, tuple[float, Floats]]:
        """Each ancillary parameter's estimate, and its gradient as a matrix of one row."""
        found = {}
        for constant in self.family.ancillary:
            row = self.likelihood.layout.unit_row(constant.name)
            (value,) = in_the_limit(row @ self.params, row, self.separation)
            estimate, slope = constant.inverse_link(float(value))
            slope = slope if math.isfinite(value) else math.nan
            found[constant.name] = estimate, slope * row
        if random := self.encoder.random:
            reported = random.reported(self.params, sigma=self.family.least_squares)
            found = {name: (value, gradient[None]) for name, value, gradient in reported} | found
        return found

    def ancillary_columns(self, names: Iterable[str]) -> dict[str, Floats]:
        chosen = [self.ancillary[name] for name in names]
        variances = [self.covariance.variances(gradient)[0] for _, gradient in chosen]
        estimates = np.array([estimate for estimate, _ in chosen], float)
        return {"estimate": estimates, "std_error": np.sqrt(variances)}

    def ancillary_table(self) -> pd.DataFrame:
        return table_of(self.ancillary_columns(self.ancillary), list(self.ancillary))

    def require_dense(self, what: str, remedy: str) -> None:
        if len(self.coefficients) > MAX_COEFFICIENTS:
            raise LimitError(
                f"{what} is available for up to {MAX_COEFFICIENTS:,} coefficients, and this model "
                f"has {len(self.coefficients):,}. {remedy}."
            )


@dataclass(frozen=True)
class Model(Estimates):
    """Estimates and, while the rows are at hand, the solved objective."""

    fitted: Solution | None = None
    #: In a pooled model, which has no solution of its own: one for each imputed copy of the data.
    copies: tuple[Model, ...] = ()

    @classmethod
    def of(cls, solution: Solution, information: str, method: str = "ml") -> Model:
        """With the model's own variance. A solution that leaves parameters open is refused."""
        objective = cast(Objective, solution.problem)
        if (inverse := solution.inverse(information)).singular:
            raise ConvergenceError(
                "The data do not determine every parameter: the likelihood is flat at its maximum. "
                "Too many parameters for the data, or a group whose responses are all alike, can "
                f"cause this. {remedy_for(objective)}"
            )
        stats = objective.statistics(solution)
        df = stats.df_dispersion if stats.estimates_dispersion and objective.maximised else math.inf
        variance = Variance(inverse.covariance().scaled(stats.divisor), df)
        fields = objective.coefficients, objective.likelihood, solution.params, solution.separation
        return cls(*fields, variance, stats, information, method, solution)

    @property
    def has_rows(self) -> bool:
        """False for a saved model."""
        return bool(self.fitted or self.copies)

    @property
    def each_copy(self) -> tuple[Model, ...]:
        """The model of each imputed copy of the data, or else this one alone."""
        return self.copies or (self,)

    def require_own_rows(self) -> None:
        if self.copies:
            raise GlmkitError(
                "This is not pooled, because each imputed copy has its own rows and likelihood: "
                "use the fit to one copy."
            )

    @property
    def solution(self) -> Solution:
        self.require_own_rows()
        if self.fitted is None:
            raise GlmkitError(
                "This needs the rows fitted, and a saved fit holds none. Fit it again with "
                "update(data=...). Without rows, predict takes new data, confint takes "
                "method='wald', and drop1 and anova take test='wald'."
            )
        return self.fitted

    @cached_property
    def remembered(self) -> dict[str, Any]:
        return {}

    def remember(self, name: str, compute: Callable[[], Result]) -> Result:
        """A small result that takes the rows to compute, and that a saved model still gives."""
        if name not in self.remembered:
            self.remembered[name] = compute()
        return cast(Result, self.remembered[name])

    @property
    def objective(self) -> Objective:
        """That of a pooled model is its first copy's."""
        return cast(Objective, self.each_copy[0].solution.problem)

    @property
    def blocks(self) -> Blocks[Block]:
        return self.objective.blocks

    @property
    def inverse(self) -> Inverse:
        return self.solution.inverse(self.information)

    @property
    def predictors(self) -> Callable[[Block], Predictors]:
        """Gives a block's fitted predictors. It holds no blocks, so it can be sent to them."""
        return cast(Objective, self.solution.problem).predictors(self.params)

    def by_row(self, columns: Callable[[Block], Any]) -> Any:
        """Row results: a Series if the function gives an array, a DataFrame if it gives a dict."""

        def labelled(block: Block) -> Any:
            values = columns(block)
            table = table_of if isinstance(values, dict) else pd.Series
            return table(values, block.origin.index)

        return self.blocks.gather(labelled)
