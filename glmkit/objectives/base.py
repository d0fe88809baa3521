"""The interface of an objective: all that the rest of glmkit knows about how a model is fitted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.coefficients import Coefficients
from glmkit.design.encoder import Encoder
from glmkit.design.layout import Layout, PartLayout
from glmkit.design.likelihood import Block, Likelihood, stacked
from glmkit.design.preparation import Prepared, start_vector
from glmkit.errors import GlmkitError, LimitError
from glmkit.families.base import Family, Start
from glmkit.families.slots import CATEGORY, SHARED, Predictors
from glmkit.formula import Spec
from glmkit.frames import Blocks
from glmkit.objectives.correlation import Correlation
from glmkit.objectives.statistics import Statistics
from glmkit.solve.maximise import Restriction, Solution, maximise
from glmkit.solve.peaks import highest_peak
from glmkit.solve.problem import Problem
from glmkit.solve.rows import RowSum

#: The most numbers in a design that is held whole.
MAX_DESIGN = 400_000_000

Capability: TypeAlias = Literal[
    "independent rows", "simulation", "resampling", "penalties", "partitions"
]
_LACKING: Mapping[Capability, str] = {
    "independent rows": "{what} treats rows as independent, and with {name} they are not. {advice}",
    "simulation": "{what} treats rows as independent, and with {name} they are not. {advice}",
    "resampling": "{what} is not available with {name}. {advice}",
    "penalties": "{what} is not available with {name}.",
    "partitions": "{what} with {name} needs the rows in memory, so call .compute() on the "
    "columns needed.",
}


class Options(NamedTuple):
    """The arguments of `fit` that say how to estimate."""

    information: str | None = None
    method: str | None = None
    correlation: Correlation | None = None
    quadrature: int | None = None


class Roots(NamedTuple):
    """Some units, and for each its score and a matrix R whose R′R is its information."""

    members: Ints
    scores: Floats
    roots: Floats


class Units(NamedTuple):
    """Groups of rows that are independent of each other, though their own rows are not."""

    #: The expression that groups the rows.
    name: str
    #: Gives the unit of each of a block's rows. Units are numbered without gaps.
    codes: Callable[[Block], Ints]
    #: Units × parameters.
    scores: Floats
    #: None if the units' information is not known.
    roots: Callable[[], Blocks[Roots]] | None = None


@dataclass(frozen=True, kw_only=True)
class Objective(Problem):
    """What is maximised or solved, with the rows and the design that it is made from."""

    #: What a message calls it, as in "with absorbed factors", and what to use for what it lacks.
    name: ClassVar[str]
    advice: ClassVar[str] = "Use confint() or robust() instead."
    capabilities: ClassVar[frozenset[Capability]] = frozenset()
    #: False for equations that are the score of no function. Their errors are always a sandwich's.
    maximised: ClassVar[bool] = True

    coefficients: Coefficients
    #: The constant predictors that suit the response.
    constants: Start
    #: The number of rows, each counted `freq` times.
    nobs: int
    #: Whether the weights are sampling weights, under which there is no likelihood.
    sampled: bool = False

    @classmethod
    def is_wanted(cls, spec: Spec, family: Family, options: Options) -> bool:
        """Whether a call asks for this objective."""
        return False

    @classmethod
    def suited(cls, family: Family, options: Options) -> Family:
        """The family to fit with. One that does not suit is refused, before any work is done."""
        return family

    @classmethod
    def settled(cls, family: Family, options: Options) -> Options:
        """With the default information and method in place of None."""
        if options.method == "reml" or options.quadrature:
            given = "quadrature=" if options.quadrature else "method='reml'"
            raise GlmkitError(f"{given} is for models with random effects, such as (1 | id).")
        information = options.information or family.default_information
        return options._replace(information=information, method=options.method or "ml")

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> Self:
        return cls(**cls.fields(prepared))

    @staticmethod
    def fields(prepared: Prepared, lead: int = 0, **changes: Any) -> dict[str, Any]:
        """Those that every objective has. `lead` leaves room for absorbed effects."""
        encoder = prepared.encoder
        reporting = encoder.arrange(lead)
        return {
            "likelihood": Likelihood(encoder.family, reporting.layout),
            "blocks": prepared.blocks,
            "rows": encoder.spec.rows_used,
            "start": start_vector(reporting.layout, prepared.constants),
            "coefficients": Coefficients(encoder, reporting),
            "constants": prepared.constants,
            "nobs": prepared.nobs,
            "sampled": prepared.sampled,
            **changes,
        }

    @classmethod
    def require(cls, capability: Capability, what: str) -> None:
        if capability not in cls.capabilities:
            message = _LACKING[capability].format(what=what, name=cls.name, advice=cls.advice)
            raise GlmkitError(message)

    @property
    def encoder(self) -> Encoder:
        return self.coefficients.encoder

    def solve(
        self,
        restriction: Restriction | None = None,
        near: Solution | None = None,
        finish: str | None = None,
    ) -> Solution:
        """The estimates, from a solution `near` by, ending with the information `finish`."""
        found = maximise(self.with_drift(None), restriction, near, finish)
        return highest_peak(found, restriction, finish)

    def predictors(self, params: Floats) -> Callable[[Block], Predictors]:
        """Gives the predictors of the rows fitted, which may have more than new rows do."""
        return self.likelihood.at(params)

    def drawn_predictors(
        self, params: Floats, rng: np.random.Generator
    ) -> Callable[[Block], Predictors]:
        """The predictors of a new study of the same rows, with any random effects drawn afresh."""
        return self.predictors(params)

    def nearest_maximum(self, restriction: Restriction | None = None) -> Solution:
        """From `start`, with no search for other peaks."""
        return maximise(self, restriction)

    def comparable(self, others: Sequence[Objective]) -> Self:
        """The objective whose maximum a likelihood ratio can set against those of the others or,
        if there are none, against its own restrictions."""
        return self

    def rotated(self, rotation: Floats) -> Self:
        """The same model, with the working columns of any random effects times a rotation."""
        return self

    def units(self, solution: Solution) -> Units | None:
        """None if every row is a unit of its own."""
        return None

    def row_scores(self, solution: Solution) -> Callable[[Block], Floats] | None:
        """Gives a block's scores at unit weight, as parameters × rows, if not the family's own."""
        return None

    def clusters_needed(self, solution: Solution, dispersion: float) -> str | None:
        """A grouping by which errors must be clustered, if the model's own would be too small."""
        return None

    @property
    def conditioned_on(self) -> frozenset[str]:
        """The data columns whose effects it removes."""
        return frozenset()

    def without_predictors(self) -> RowSum:
        """The same rows with only the intercepts that the model has, and its constants."""
        spec, family = self.encoder.spec, self.likelihood.family
        equations, located = len(family.equations), spec.has_intercept or bool(spec.absorbed)
        present = {CATEGORY: located and equations, SHARED.part: located and not equations}
        present |= {predictor.name: predictor.intercept for predictor in family.predictors}
        sizes = {each.name: 1 / family.unit for each in family.predictors if each.formula}
        layout = Layout.of(
            {
                name: PartLayout.of(
                    [np.full((1, int(bool(has))), sizes.get(name, 1.0))], equations if k == 0 else 1
                )
                for k, (name, has) in enumerate(present.items())
            }
        )
        likelihood, start = Likelihood(family, layout), start_vector(layout, self.constants)
        return RowSum(likelihood=likelihood, blocks=self.blocks, rows=self.rows, start=start)

    def covariance_slopes(self, solution: Solution) -> Floats:
        """The derivatives of the slopes' covariance in each later parameter, such as a variance."""
        size = self.likelihood.layout.shared.stop
        return np.zeros((len(solution.params) - size, size, size))

    def statistics(self, solution: Solution) -> Statistics:
        return Statistics(self, solution)


def whole_design(name: str, shared: PartLayout, blocks: Blocks[Block], rows: int = 0) -> Floats:
    """The shared working columns × rows, for an objective that will hold them, or more `rows`."""
    rows = rows or blocks.sum(lambda block: block.rows)
    if rows * shared.size > MAX_DESIGN:
        raise LimitError(
            f"With {name}, rows times coefficients may be up to {MAX_DESIGN:,}, and this "
            f"model has {rows:,} by {shared.size:,}. Merge levels, or use fewer terms."
        )
    x: Floats = stacked(blocks, lambda block: shared.columns(block.pieces, block.rows))
    return x
