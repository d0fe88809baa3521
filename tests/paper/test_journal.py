"""The regression table, its forest plot, the data behind effect plots, and Word files."""

import docx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import glmkit as gk

BIRTHS = gk.datasets.load("birthwt")
BIRTHS["size"] = np.digitize(BIRTHS.bwt, [2500, 3000, 3500])
RATIO = ["estimate", "conf_low", "conf_high"]
ODD = "<b>$a_1$ & {x}|\\"
LABELS = {"smoke": ODD, ("smoke", 0): "No", ("smoke", 1.0): "Yes", "absent": "Unused"}


def logistic(terms, data=BIRTHS, **arguments):
    return gk.fit(f"low ~ {terms}", data, "binomial", **arguments)


def test_a_table_has_counts_references_contrasts_and_a_p_for_each_term():
    m = logistic("rcs(lwt, 4) + I(age / 10) + race")
    table = m.table(digits=1)
    frame, lines = table.frame, [" ".join(line.split()) for line in str(table).splitlines()]
    counts = BIRTHS.groupby("race", observed=True).low.agg(["size", "sum"])
    assert_allclose(frame.loc["race"].iloc[1:, :2], counts)
    assert_allclose(frame.loc["race"].iloc[2:][RATIO], m.tidy(True, terms="race")[RATIO])
    assert_allclose(frame.loc["age"][RATIO], m.tidy(True, terms="I(age/10)")[RATIO])
    assert_allclose(frame.loc["lwt"][RATIO], m.contrast("lwt", exponentiate=True)[RATIO])
    assert_allclose(frame.p_value.dropna(), m.drop1("wald").frame.p_value.dropna())
    assert lines[0] == "Variable N Events Odds ratio (95% CI) P value"
    assert lines[1].startswith("lwt, 140 vs 110 189 59 ") and "white 96 23 Reference" in lines
    assert "*" not in str(table)


@pytest.mark.parametrize("subset", [None, "age > 17", (BIRTHS.age > 17).to_numpy()])
def test_unadjusted_fits_keep_the_rows_and_the_design(subset):
    data = BIRTHS.assign(lwt=BIRTHS.lwt.where(BIRTHS.index % 5 > 0))
    m = logistic("ns(lwt, 2) + cut(age, c(0, 22, 35)) + smoke + strata(race)", data, subset=subset)
    crude = logistic("smoke + strata(race)", data.loc[m.predict().index]).tidy(True)
    frame = m.table(unadjusted=True).frame.loc["smoke"].filter(like="unadjusted")
    assert_allclose(frame.iloc[2, :3], crude[RATIO].iloc[0])
    assert_allclose(frame.iloc[0, 3], crude.p_value)


def test_the_coefficients_of_rcs_are_not_shown_as_ratios():
    summary = str(logistic("rcs(lwt, 3) + smoke").summary(exponentiate=True))
    assert "lwt'" in summary.partition("Spline and polynomial coefficients")[2]


def test_an_interaction_is_shown_within_subgroups():
    m = logistic("smoke * race")
    frame = m.table().frame
    within = m.contrast("smoke", by="race", exponentiate=True)
    assert_allclose(frame.loc["smoke"].loc["1"][RATIO], within[RATIO])
    assert frame.loc["smoke"].loc["1"].n.tolist() == [52, 10, 12]
    assert_allclose(frame.loc["smoke:race"].p_value, within.p_interaction.iloc[0])


def test_each_subgroup_variable_gets_its_own_interaction():
    m = logistic("smoke + age")
    frame = m.table(variables="smoke", by=["race", "ui"]).frame
    assert_allclose(frame.loc["smoke"][RATIO], m.tidy(True, terms="smoke")[RATIO])
    for name in "race", "ui":
        want = logistic(f"age + smoke * {name}").contrast("smoke", name, exponentiate=True)
        assert_allclose(frame.loc[name].iloc[1:][RATIO], want[RATIO])
        assert_allclose(frame.loc[name].p_value.iloc[0], want.p_interaction.iloc[0])
        assert frame.loc[name].n.sum() == len(BIRTHS)


def test_a_code_with_few_values_makes_subgroups():
    data = BIRTHS.assign(site=BIRTHS.race.cat.codes + 1)
    m = logistic("smoke", data)
    assert_allclose(*(m.table(variables="smoke", by=by).frame for by in ("site", "race")))
    frame = (
        logistic("race + site:smoke + poly(ftv, 2)", data).table(variables="race", by="ftv").frame
    )
    assert frame.loc["ftv"].n.dropna().tolist() == BIRTHS.groupby("ftv").size().tolist()


def test_counts_follow_trials_and_freq_but_not_sampling_weights():
    cells = BIRTHS.groupby(["smoke", "low"]).size().reset_index(name="k")
    wide = cells.pivot(index="smoke", columns="low", values="k").add_prefix("k").reset_index()
    for m in (
        logistic("smoke", cells, freq="k"),
        logistic("smoke", cells, weights="k"),
        gk.fit("cbind(k1, k0) ~ smoke", wide, "binomial"),
        logistic("smoke", weights="age / 7"),
    ):
        assert m.table().frame.iloc[1:, :2].to_numpy().tolist() == [[115, 29], [74, 30]]
        assert "Number of events: 59" in str(m.summary())
    m = gk.fit("Surv(time, status) ~ celltype", gk.datasets.load("veteran"), "weibull")
    assert m.table().frame.events.sum() == 128 and "Number of events: 128" in str(m.summary())


def test_compare_takes_the_journals_layout():
    crude, adjusted = logistic("smoke"), logistic("smoke + rcs(lwt, 3)")
    table = gk.compare({"A": crude, "B": adjusted}, True, labels=LABELS, values={"lwt": [100, 150]})
    lines = [" ".join(line.split()) for line in str(table).splitlines()]
    ratios = [m.tidy(True).loc["smoke"] for m in (crude, adjusted)]
    cells = (f"{r.estimate:.2f} ({r.conf_low:.2f}, {r.conf_high:.2f})" for r in ratios)
    assert lines[0] == "A B" and lines[4] == f"Yes 74 30 {' '.join(cells)}"
    assert lines[5].startswith("lwt, 150 vs 100") and "Events 59 59" in lines


def test_word_gets_a_real_table_whose_text_stays_text(tmp_path):
    table = logistic("smoke").table(unadjusted=True, labels=LABELS, title="A\x00\uffff")
    document = docx.Document(table.to_docx(tmp_path / "t.docx"))
    upper, header, heading, no, _ = ([c.text for c in row.cells] for row in document.tables[0].rows)
    assert upper[3:] == ["Unadjusted"] * 2 + ["Adjusted"] * 2 and header[1] == "N"
    assert heading[0] == ODD and no[:4] == ["No", "115", "29", "Reference"]
    assert document.paragraphs[0].text == r"A\x00\uffff"
    assert "<b>" not in table.to_html() + table.to_markdown()
    assert r"\$a\_1\$ \&" in table.to_latex() and r"~~No & 115" in table.to_latex()
    summary = docx.Document(logistic("smoke").summary().to_docx(tmp_path / "s.docx"))
    assert summary.tables[0].cell(2, 0).text == "smoke"
    with pytest.raises(gk.GlmkitError, match="Cannot write"):
        table.to_docx(tmp_path / "absent" / "t.docx")


def test_two_levels_of_columns_give_two_header_rows():
    columns = pd.MultiIndex.from_product([[0, 1], ["risk", "p_value"]], names=["smoke", None])
    table = gk.table(
        pd.DataFrame([[0.123, 1e-5, 0.5, 0.2]], ["a"], columns), labels=LABELS, digits=1
    )
    assert str(table).split() == [
        "No",
        "Yes",
        "risk",
        "p_value",
        "risk",
        "p_value",
        "a",
        "0.1",
        "<0.001",
        "0.5",
        "0.20",
    ]
    assert 'colspan="2"' in table.to_html() and "Yes: risk" in table.to_markdown()
    assert r"\multicolumn{2}{c}{Yes} \\\cline{2-3}\cline{4-5}" in table.to_latex()


def test_a_forest_draws_the_tables_rows_within_the_figure():
    m = logistic("smoke + race")
    figure, frame = m.plot.forest(labels=LABELS, ax=Figure()), m.table().frame.dropna(subset=RATIO)
    (ax,) = figure.axes
    ends = [line[:, 0] for line in ax.collections[0].get_segments() if len(line)]
    assert_allclose(ends, frame[RATIO[1:]])
    figure.draw_without_rendering()
    words = [text.get_text() for text in ax.texts]
    assert words.count("Reference") == 2 and ODD.replace("$", r"\$") in words
    boxes = [text.get_window_extent() for text in ax.texts]
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
    assert not any(box.count_overlaps(boxes) > 1 for box in boxes)


def test_an_effect_plot_shows_the_data_for_two_variables():
    m = logistic("lwt + smoke + race + ui")
    figure = m.plot.effect("race", by=["smoke", "ui"], data=True, ax=Figure())
    assert [ax.get_title() for ax in figure.axes] == ["ui = 0", "ui = 1"]
    last = {"race": ["white", "black", "other"], "smoke": 1, "ui": 1, "lwt": 121}
    assert_allclose(figure.axes[1].lines[1].get_ydata(), m.predict(pd.DataFrame(last)))
    want = BIRTHS.query("smoke == 1 and ui == 0").groupby("race", observed=True).low.mean()
    assert_allclose(figure.axes[0].collections[-1].get_offsets()[:, 1], want)
    *_, circles, rug = m.plot.effect("lwt", data=True, ax=Figure()).axes[0].collections
    means = np.average(circles.get_offsets(), axis=0, weights=circles.get_sizes() - 8)
    assert_allclose(means, BIRTHS[["lwt", "low"]].mean())
    assert_allclose([line[0, 0] for line in rug.get_segments()], np.unique(BIRTHS.lwt), atol=0.25)


def test_stacked_bars_can_be_averaged_and_carry_percentages():
    m = gk.fit("size ~ smoke + lwt + race", BIRTHS, "cumulative")
    figure = m.plot.effect("smoke", type="stacked", average=True, labels=LABELS, ax=Figure())
    want = m.means("smoke").estimate.unstack(0).to_numpy().ravel()
    assert_allclose([bar.get_height() for bar in figure.axes[0].patches], want)
    assert [text.get_text() for text in figure.axes[0].texts] == [f"{p:.0%}" for p in want]
    assert {"Yes", "Averaged over the rows"} <= {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": {"smoke": {0: "No"}}}, "pair of a variable and a level"),
        ({"digits": 1.5}, "whole number"),
        ({"by": "race"}, "Name it"),
        ({"variables": "smoke", "by": "raze"}, "Did you mean 'race'"),
    ],
)
def test_slips_are_named(arguments, message):
    with pytest.raises(gk.GlmkitError, match=message):
        logistic("smoke + age").table(**arguments)


def test_values_of_by_in_one_level_share_its_data():
    m = gk.fit("bwt ~ lwt + I(age > 25)", births := gk.datasets.load("birthwt"))
    figure = m.plot.effect("lwt", by="age", at={"age": [18, 22, 30]}, data=True, ax=Figure())
    rugs = [len(rug.get_segments()) for rug in figure.axes[0].collections[-3:]]
    young, old = births.groupby(births.age > 25).lwt.nunique()
    assert rugs == [young, 0, old]
