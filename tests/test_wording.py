"""Plots and tables say what they show, in words that any console can print."""

import ast
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from variants import ordinary_data

import glmkit as gk

DATA = ordinary_data()
DATA["vote"] = DATA.event.map({0: "valid", 1: "spoilt"}).astype("category")
DATA["vote"] = DATA.vote.cat.reorder_categories(["valid", "spoilt"])
PACKAGE = Path(gk.__file__).parent
#: These write only to figures or HTML, or hold the characters that they look for.
NOT_PRINTED = (
    "report/plot_",
    "report/canvas",
    "report/render_latex",
    "result/plots",
    "frames/text",
)


def words(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


@pytest.mark.parametrize(
    "kind", ["effect", "coef", "profile", "calibration", "diagnostics", "influence"]
)
def test_every_plot_names_the_event(kind):
    plot = getattr(gk.fit("vote ~ x", DATA, "binomial").plot, kind)
    assert "vote = spoilt" in words(plot(ax=Figure()))


def test_tables_name_the_event_or_the_reference():
    m = gk.fit("vote ~ x", DATA, "binomial")
    table = gk.compare({"a": m, "b": m.update("event ~ ."), "c": m.update("cbind(low, high) ~ .")})
    assert "Event vote = spoilt event = 1 low" in " ".join(str(table).split())
    assert "Event: vote = spoilt" in repr(m)
    nominal = gk.fit("g ~ x", DATA, gk.multinomial("b"))
    assert "against b" in str(gk.compare({"m": nominal}))
    assert "against b" in words(nominal.plot.coef(ax=Figure()))


@pytest.mark.parametrize("length", [20, 80])
def test_long_labels_stay_apart(length):
    data = DATA.assign(g="s" * length + DATA.g + "e" * length)
    plot = gk.fit("amount ~ g / x", data).plot
    forest = plot.coef(ax=Figure(figsize=(6, 2)).subplots()).get_yticklabels()
    boxes = [label.get_window_extent() for label in forest]
    assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))
    for labels in [
        forest,
        plot.effect("g", ax=Figure().subplots()).get_xticklabels(),
        plot.effect("x", "g", ax=Figure()).legends[0].texts,
        plot.effect("g", "x", at={"x": [1000001.0, 1000002.0]}, ax=Figure()).legends[0].texts,
        [ax.xaxis.label for ax in plot.profile("g", ax=Figure()).axes],
    ]:
        assert len({label.get_text() for label in labels}) == len(labels) > 1


@pytest.mark.parametrize("at", [[-4, 4], [4, 0.123, -4]])
def test_effect_draws_the_curve_between_the_values_given(at):
    m = gk.fit("event ~ x", DATA, "binomial")
    x, y = m.plot.effect("x", at={"x": at}, ax=Figure().subplots()).lines[0].get_data()
    assert set(at) <= set(x) and np.diff(x).max() < 0.1 and (x[0], x[-1]) == (-4, 4)
    assert_allclose(y, m.predict({"x": x}))


def test_effect_at_one_value_is_a_point():
    ax = gk.fit("amount ~ x", DATA).plot.effect("x", at={"x": 1}, ax=Figure().subplots())
    assert ax.lines[0].get_marker() == "o"


@pytest.mark.parametrize("term", ["ns(x, 2)", "bs(x, 3)", "poly(x, 1)", "ordered(g)", "g:ns(x, 2)"])
def test_the_coefficients_of_a_basis_are_not_called_ratios(term):
    alone, mixed = (gk.fit(f"event ~ {term}{more}", DATA, "binomial") for more in ["", "+ amount"])
    forest = alone.plot.coef(exponentiate=True, ax=Figure())
    for text in [str(alone.summary(True)), str(gk.compare({"m": alone}, True)), words(forest)]:
        assert "odds ratio" not in text.lower()
    for table in [mixed.summary(True), gk.compare({"m": mixed}, True)]:
        ratios = str(table).partition("Odds ratio")[2].partition("Estimate")[0]
        assert "amount" in ratios and term not in ratios
    ax = mixed.plot.coef(exponentiate=True, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["amount"]
    times = gk.fit(f"Surv(amount, event) ~ {term} + repeats", DATA, "weibull")
    assert list(times.hazard_ratios().index) == ["repeats"]


@pytest.mark.parametrize(("term", "infinite"), [("NV", True), ("I(1 - NV)", True), ("PI", False)])
@pytest.mark.parametrize("exponentiate", [False, True])
def test_infinite_estimates_have_a_footnote(term, infinite, exponentiate):
    m = gk.fit(f"HG ~ {term}", gk.datasets.load("endometrial"), "binomial")
    tidy = m.tidy(exponentiate, terms=term)
    for table in [m.summary(True), gk.compare({"m": m}, exponentiate), gk.table(tidy)]:
        assert ("on one side only" in table.to_markdown()) == infinite


def test_a_ratio_that_overflows_has_a_footnote():
    m = gk.fit("event ~ I(x / 1e5)", DATA, "binomial")
    assert "Rescale" in str(m.summary(True)) and "Rescale" in str(gk.compare({"m": m}, True))


def test_the_words_that_glmkit_prints_are_ascii():
    found = []
    for path in PACKAGE.rglob("*.py"):
        if not path.relative_to(PACKAGE).as_posix().startswith(NOT_PRINTED):
            nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            constants = {node for node in nodes if isinstance(node, ast.Constant)} - docstrings
            found += [(path.name, c.value) for c in constants if not str(c.value).isascii()]
    assert found == []
