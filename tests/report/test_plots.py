"""Plots draw the model's own numbers, and the report is one safe page."""

import base64
import io
import re
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from variants import ordinary_data

import glmkit as gk

DATA = ordinary_data().assign(set=np.arange(150) // 5)
KINDS = {"diagnostics", "influence", "calibration", "effect", "coef", "profile"}
ORDINAL = {*KINDS, "parallel"}
MODELS = {
    "linear": ("amount ~ x + g", "gaussian", {}, KINDS),
    "logistic": ("event ~ x * g", "binomial", {"freq": "repeats"}, KINDS),
    "quasi": ("count ~ x + g", "quasipoisson", {"offset": np.zeros(150)}, KINDS),
    "absorbed": ("count ~ x | g", "poisson", {}, KINDS),
    "ordinal": ("grade ~ x + g", gk.cumulative(scale="~ g", sign="+"), {}, {*ORDINAL, "latent"}),
    "counts": ("cbind(low, middle, high) ~ x", "adjacent_category", {}, ORDINAL),
    "nominal": ("grade ~ x", "multinomial", {}, KINDS),
    "survival": ("Surv(amount, event) ~ g", "weibull", {}, {*KINDS, "survival"}),
    "matched": ("event ~ x + strata(set)", "binomial", {}, KINDS - {"influence"}),
}


@cache
def model(name):
    formula, family, arguments, _ = MODELS[name]
    return gk.fit(formula, DATA, family, **arguments)


def axes():
    return Figure().subplots()


@pytest.mark.parametrize("name", MODELS)
def test_each_plot_draws_or_says_why_not(name):
    for kind in {*ORDINAL, "latent", "survival"}:
        plot, figure = getattr(model(name).plot, kind), Figure()
        if kind not in MODELS[name][3]:
            with pytest.raises(gk.GlmkitError):
                plot(ax=figure)
            continue
        assert plot(ax=figure) is figure
        assert all(ax.has_data() and ax.get_xlabel() for ax in figure.axes)


def test_effect_draws_predictions_at_typical_values():
    m = model("logistic")
    x, y = m.plot.effect("x", ax=axes()).lines[0].get_data()
    commonest = DATA.groupby("g").repeats.sum().idxmax()
    assert_allclose(x[[0, -1]], [DATA.x.min(), DATA.x.max()])
    assert_allclose(y, m.predict({"x": x, "g": [commonest] * len(x)}))
    lines = m.plot.effect("g", by="x", at={"x": [0, 1]}, ax=axes()).lines
    assert_allclose(lines[1].get_ydata(), m.predict({"x": [1, 1, 1], "g": list("abc")}))


@pytest.mark.parametrize(("term", "points"), [("factor(repeats)", 3), ("cut(x, 3)", 101)])
def test_effect_knows_levels_from_numbers(term, points):
    ax = gk.fit(f"amount ~ {term}", DATA).plot.effect(ax=axes())
    assert len(ax.lines[0].get_xdata()) == points


def test_latent_slices_have_the_areas_of_the_probabilities():
    m = model("ordinal")
    slices = m.plot.latent("g", at={"x": 0.5}, ax=axes()).collections[4:8]
    outlines = [piece.get_paths()[0].vertices.T for piece in slices]
    areas = np.array([abs(np.trapezoid(x, y)) for x, y in outlines])
    assert_allclose(areas / areas.sum(), m.predict({"x": [0.5], "g": ["b"]}).iloc[0], atol=0.003)


def test_survival_and_forest_draw_the_estimates():
    m = model("survival")
    times, chances = m.plot.survival("g", ax=axes()).lines[2].get_data()
    assert_allclose(chances, m.predict({"g": ["c"]}, "survival", at=times).iloc[0])
    forest = m.plot.coef(exponentiate=True, ax=axes())
    assert_allclose(forest.lines[1].get_xdata(), np.exp(m.coef[1:]))


def test_calibration_groups_average_to_the_data():
    line = gk.fit("event ~ x", DATA, "binomial").plot.calibration(ax=axes()).lines[-1]
    assert_allclose(np.mean(line.get_data(), axis=1), DATA.event.mean(), 1e-6)


def test_large_data_are_thinned_but_keep_their_outliers():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(70_000, 2)), columns=["x", "y"])
    data.loc[54_321] = [5, 30]
    figure = gk.fit("y ~ x", data).plot.diagnostics(ax=Figure())
    normal, residual = figure.axes[1].collections[0].get_offsets().T
    assert len(normal) < 4000
    assert residual.max() > 29
    assert np.abs(normal - residual)[np.abs(normal) < 2].max() < 0.15
    assert "54321" in [label.get_text() for label in figure.axes[3].texts]


def test_axes_are_used_or_divided():
    plot, one = model("linear").plot, axes()
    assert plot.diagnostics(ax=one) is one
    assert len(one.figure.axes) == 4
    assert all(ax.has_data() for ax in plot.diagnostics(ax=Figure().subplots(2, 2)).flat)
    figure = plot.coef()
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)


def test_labels_stay_text():
    labels = {"a": "_under", "b": r"z$\bad{$", "c": "<b>&"}
    m = gk.fit("amount ~ x + g", DATA.assign(g=DATA.g.map(labels)))
    effect, forest = m.plot.effect("x", "g", ax=Figure()), m.plot.coef(ax=Figure())
    assert any("_under" in entry.get_text() for entry in effect.legends[0].texts)
    for figure in (effect, forest):
        image = io.StringIO()
        figure.savefig(image, format="svg")
        assert r"\bad{" in image.getvalue()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda plot: plot.effect("xx"), "no predictor column 'xx'"),
        (lambda plot: plot.effect("x", "x"), "another variable"),
        (lambda plot: plot.effect("x", at={"g": ["a", "b"]}), "by='g'"),
        (lambda plot: plot.effect("g", "x", at={"x": range(20)}), "room for 12"),
        (lambda plot: plot.effect(type="stacked"), "Unknown type"),
        (lambda plot: plot.diagnostics(ax=Figure().subplots(2)), "4 panels"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gk.GlmkitError, match=message):
        call(model("linear").plot)


def test_report_is_one_page_with_no_rows(tmp_path):
    data = DATA.assign(g=DATA.g.replace({"b": "b<i>日本"})).rename(index="patient{}".format)
    page = gk.fit("grade ~ g", data, "cumulative").report(tmp_path / "m.html").read_text("utf-8")
    pictures = [base64.b64decode(found).decode() for found in re.findall(r'base64,([^"]+)', page)]
    for words in [
        "Odds ratio",
        "logit(P(grade &lt;= k))",
        "Goodness of fit",
        "Omnibus",
        "&lt;i&gt;",
    ]:
        assert words in page
    assert len(pictures) == 6
    assert not re.search(r"<i>|<script|https?:", page)
    assert not any("patient" in text or "<i>" in text for text in [page, *pictures])


def test_report_of_a_separated_fit_names_no_row(tmp_path):
    m = gk.fit("HG ~ NV", gk.datasets.load("endometrial").rename("patient{}".format), "binomial")
    page = m.report(tmp_path / "m.html").read_text("utf-8")
    assert "patient21" in str(m.summary())
    assert "in 13 rows" in page and "patient" not in page


def test_report_says_why_a_part_is_missing(tmp_path):
    page = model("matched").report(tmp_path / "m.html").read_text("utf-8")
    assert "Tests of fit: not available" in page
    for path, message in [("data.csv", "end in .html"), ("none/m.html", "no folder")]:
        with pytest.raises(gk.GlmkitError, match=message):
            model("linear").report(tmp_path / path)


def test_report_leaves_pyplot_alone(tmp_path):
    code = (
        "import sys, glmkit as gk; gk.fit('y ~ 1', {'y': [1, 2, 4]}).report(sys.argv[1]);"
        "assert not {'matplotlib.pyplot', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "m.html"], check=True)
