"""Likelihoods with several peaks, against a grid and against mathematics."""

from dataclasses import replace

import numpy as np
import pytest
from variants import every_variant, ordinary_data

import glmkit as gk
from glmkit.solve.maximise import maximise
from glmkit.solve.together import climb_together


def numbers(text):
    return np.array(text.split(), float)


TWO_PEAKS = [
    (
        "log",
        "1.57 -.62 .12 1.35 1.22 -.47 -.87 -.35 1.59 1.77 -1.21 -.99 -2.11 1.97 -.43",
        ".28 .83 .04 .63 .42 .11 .46 .84 .34 .02 .73 .05 5.04 .09 4.83",
    ),
    (
        "identity",
        ".06 1.43 3.12 4.14 .47 1.36 .97 .48 .24 1.97 1.81 .59 2.19 .52 .81",
        "1.39 1.19 2.68 .15 1.75 1.39 .09 .76 1.33 2.01 .37 .68 1.67 .23 .94",
    ),
]


@pytest.mark.parametrize(("link", "x", "y"), TWO_PEAKS)
def test_the_fit_and_a_submodel_reach_the_highest_peak_on_a_grid(link, x, y):
    x, y = numbers(x), numbers(y)
    # A line is fixed by the means at the two ends of x.
    ends = np.geomspace(1e-3, 1e4, 400)
    ends = np.log(ends) if link == "log" else ends
    along = (x - x.min()) / np.ptp(x)
    eta = ends[:, None, None] * (1 - along) + ends[:, None] * along
    mu = np.exp(eta) if link == "log" else eta
    least = ((y / mu - 1) ** 2 / y).sum(axis=-1).min()

    data = {"x": x, "y": y, "z": np.arange(len(x)) % 3}
    fit = gk.fit("y ~ x", data, gk.inverse_gaussian(link))
    assert 0.99 * least < fit.deviance <= least
    assert fit.update(". ~ . + z").drop1().frame.deviance["z"] == pytest.approx(fit.deviance)


def test_a_peak_at_the_poisson_edge_does_not_hide_a_higher_one():
    x = "4.74 1.37 1.31 1.71 3.97 1.05 .26 3.25 2.53 .87 4.07 4.38 1.71 1.69 .11 3.09"
    data = {
        "x": numbers(x),
        "g": list("caaaabccccaabbbb"),
        "y": [0, 1, 0, 2, 0, 8, 15, 0, 0, 1, 0, 0, 6, 0, 25, 0],
    }
    fit = gk.fit("y ~ x + g", data, "negative_binomial")
    rivals = [fit.update(family=gk.negative_binomial(theta=t)).loglik for t in (0.1, 1, 10, 1e6)]
    assert fit.status == "converged" and fit.loglik >= max(rivals)


@every_variant
def test_a_family_claims_one_peak_exactly_if_it_is_concave_in_its_coefficients(variant):
    """A false claim skips the search for a higher peak, and a missing one wastes it."""
    fit = variant.fit(ordinary_data(rows=40))
    maximum = fit._model.solution
    problem, size = maximum.problem, len(fit.coef)
    rng, lowest = np.random.default_rng(0), []
    steps = [d * problem.unit * rng.normal(size=size) for d in np.geomspace(0.01, 20, 60)]
    # Some links lose concavity only near a mean of zero, where few random steps land.
    steps.append(-0.8 * maximum.params[:size])
    for step in steps:
        theta = maximum.params.copy()
        theta[:size] += step
        theta = problem.likelihood.beyond_ties(theta[None])[0]
        with np.errstate(all="ignore"):
            point = problem.evaluate(theta, "observed")
        assert point.value <= maximum.value
        if point.information is not None:
            values = np.linalg.eigvalsh(point.information.dense[:size, :size])
            lowest.append(values[0] / np.abs(values).max())
    assert len(lowest) >= 5
    # A likelihood that levels off can lose its concavity too far out, or too slightly, to be seen.
    concave = min(lowest) > -1e-9
    assert concave == fit.family.one_peak or (concave and fit.family.levels_off)


@every_variant
@np.errstate(all="ignore")
def test_points_are_the_same_in_a_shared_pass_as_alone(variant):
    maximum = variant.fit(ordinary_data(rows=40))._model.solution
    problem, rng = maximum.problem, np.random.default_rng(0)
    if not problem.stackable:
        assert problem.likelihood.equations or variant.family.partial
        return

    def look_at(params):
        return (yield params, "observed")

    steps = [d * problem.unit * rng.normal(size=len(maximum.params)) for d in (0, 0.01, 0.1, 1, 1)]
    for shared in climb_together(problem, [look_at(maximum.params + step) for step in steps]):
        alone = problem.evaluate(shared.params, "observed")
        assert (shared.value, shared.crossed) == (pytest.approx(alone.value), alone.crossed)
        if alone.information:
            assert shared.score == pytest.approx(alone.score, rel=1e-9, abs=1e-8)
            assert shared.information.dense == pytest.approx(
                alone.information.dense, rel=1e-9, abs=1e-8
            )


def test_a_climb_ends_early_only_at_the_peak_that_it_would_have_reached():
    _, x, y = TWO_PEAKS[0]
    data = {"x": numbers(x), "y": numbers(y)}
    best = gk.fit("y ~ x", data, gk.inverse_gaussian("log"))._model.solution
    problems = [replace(best.problem, start=best.params * k) for k in np.linspace(-2, 2, 17)]
    ends = [maximise(problem) for problem in problems]
    lowest = min(ends, key=lambda end: end.value)
    assert lowest.value < best.value - 0.01
    early = [maximise(problem, known=lowest) for problem in problems]
    assert [end.value for end in early] == pytest.approx([end.value for end in ends])
    assert sum(end.iterations for end in early) < sum(end.iterations for end in ends)
