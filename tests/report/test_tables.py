"""Summaries, test tables and comparisons: R's layout, and labels that stay text."""

import json
import pickle
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import glmkit as gk
from glmkit.errors import GlmkitError
from glmkit.inference.testing import tables
from glmkit.report import numbers
from glmkit.report.compare import ComparedFit, comparison
from glmkit.report.render_latex import escape
from glmkit.report.summary import CoefficientSection, FitStatistics, Summary, brief
from glmkit.report.table import visible
from glmkit.report.tests import TestTable

R = json.loads((Path(__file__).parents[1] / "reference" / "tables.json").read_text("utf-8"))
AWKWARD = '[*]<b>50%_&|$x$ \\end{tabular} `a` #1 ~^ "q" --\nü β̃ ≤ x² 中'


def tidy(names, estimate=1.0, std_error=0.25, p_value=0.03):
    frame = pd.DataFrame({"estimate": estimate, "std_error": std_error}, index=names)
    return frame.assign(
        statistic=frame.estimate / frame.std_error,
        p_value=p_value,
        conf_low=frame.estimate - 2 * frame.std_error,
        conf_high=frame.estimate + 2 * frame.std_error,
    )


def summary(*sections, statistic="z", **statistics):
    return Summary("fit()", "Model", [], None, sections, statistic, FitStatistics(**statistics), [])


def table_of_tests(*fields, **named):
    return TestTable(tables.Tests(*fields, **named))


def words(document):
    return [" ".join(line.split()) for line in str(document).splitlines()]


def labelled_everywhere(label):
    frame = tidy([label])
    statistics = FitStatistics(dispersion=1, dispersion_label=label, dropped={label: 2})
    section = CoefficientSection.of(label, frame)
    compared = ComparedFit(frame, {label: label}, {label: label}, statistics, label)
    table = frame[["p_value"]].assign(text=label)
    return [
        Summary(label, label, [label], label, [section], "z", statistics, [label]),
        brief(label, label, frame.estimate, statistics, [label]),
        table_of_tests(label, table, [label], [label], {"text": label}, [(label, table)]),
        comparison({label: compared}, exponentiate=True),
    ]


def test_numbers_print_as_in_r():
    for case in R["columns"]:
        assert numbers.column(case["values"], 4) == case["cells"]
    for case in R["p_values"]:
        assert numbers.p_values(case["values"], case["digits"]) == case["cells"]


@given(st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=1, max_size=5))
def test_printed_numbers_keep_their_digits(values):
    assert [float(cell) for cell in numbers.column(values, 4)] == pytest.approx(values, 5.1e-4, 0)


@pytest.mark.parametrize("case", R["coefficients"].values(), ids=R["coefficients"])
def test_coefficients_print_as_in_r(case):
    columns = ["estimate", "std_error", "statistic", "p_value"]
    section = CoefficientSection.of("Slopes", pd.DataFrame(case["values"], case["names"], columns))
    text = str(summary(section, statistic=case["statistic"]))
    assert text.partition("Slopes:\n")[2].splitlines() == case["lines"]


@pytest.mark.parametrize("case", R["deviances"].values(), ids=R["deviances"])
def test_an_analysis_of_deviance_prints_as_in_r(case):
    frame = pd.DataFrame(case["values"], case["names"], [*case["columns"][:-1], "p_value"])
    table = table_of_tests("Title", frame, labels={"p_value": "Pr(>Chi)"})
    assert str(table).splitlines()[2:] == case["lines"]
    assert table.frame is frame


def test_fit_statistics_are_worded_as_in_r():
    text = summary(
        dispersion=1,
        dispersion_label="poisson",
        null_deviance=297.3722,
        df_null=100_000,
        deviance=82.3051,
        df_residual=48,
        aic=np.nan,
        dropped={"missing": 1, "zero weight": 3, "subset": 0},
        sigma=3.88183,
        r_squared=0.94795,
        f_test=(254.97, 2, 28, 1e-18),
    )
    assert [line for line in words(text) if line][3:] == [
        "No coefficients",
        "(Dispersion parameter for poisson family taken to be 1)",
        "Residual standard error: 3.882 on 48 degrees of freedom",
        "Multiple R-squared: 0.9479",
        "F-statistic: 255 on 2 and 28 DF, p-value: < 2.2e-16",
        "Null deviance: 297.372 on 100000 degrees of freedom",
        "Residual deviance: 82.305 on 48 degrees of freedom",
        "AIC: NA",
        "(1 observation deleted due to missingness)",
        "(3 observations deleted due to zero weight)",
    ]


def test_aliased_and_infinite_estimates():
    frame = tidy(["a", "b"], [np.nan, -np.inf], np.nan, np.nan)
    assert words(summary(CoefficientSection.of("Coefficients", frame, aliased=1)))[-4:] == [
        "Coefficients: (1 not defined because of singularities)",
        "Estimate Std. Error z value Pr(>|z|)",
        "a NA NA NA NA",
        "b -Inf NA NA NA",
    ]


def test_ratios_come_with_their_interval():
    lines = words(summary(CoefficientSection.of("Slopes", tidy(["x"]), ratio="Odds ratio")))
    assert lines[-4:-2] == [
        "Odds ratio 2.5 % 97.5 % z value Pr(>|z|)",
        "x 1.000 0.500 1.500 4 0.03 *",
    ]


def test_wide_and_combining_characters_keep_columns_aligned():
    text = str(gk.table(pd.DataFrame({"n": [1, 22, 333]}, ["中文", "β̃", "abc"])))
    assert text.splitlines() == ["       n", "中文   1", "β̃     22", "abc  333"]


def test_the_legend_is_printed_once():
    section = CoefficientSection.of("Slopes", tidy(["x"]))
    assert str(summary(section, section)).count("Signif. codes") == 1


def test_many_thresholds_are_folded_and_slopes_are_not():
    frame = tidy([f"{k}|{k + 1}" for k in range(100_000)])
    for document in [
        summary(CoefficientSection.of("Thresholds", frame, tests=False)),
        brief("fit()", "Model", frame.estimate, FitStatistics(), []),
        comparison({"m": ComparedFit(frame, {}, {}, FitStatistics())}, exponentiate=False),
    ]:
        assert len(words(document)) < 20 and "... 99,992 more" in words(document)
        assert "99999|100000" in str(document) and "Pr(" not in str(document)
    assert str(summary(CoefficientSection.of("Slopes", frame[:30]))).count("0.03 *") == 30


@pytest.fixture
def compared():
    small = tidy(["1|2", "gb"], [3.0, 0.0], p_value=[np.nan, 0.9])
    large = tidy(["1|2", "x", "gb"], [2.0, np.log(2), 1.0], p_value=[np.nan, 0.0001, 0.03])
    terms, references = {"x": "x", "gb": "g"}, {"g": "a"}
    return {
        "Small": ComparedFit(small, terms, references, FitStatistics(nobs=72), "Odds ratio"),
        "Large": ComparedFit(large, terms, references, FitStatistics(nobs=70, aic=9), "Risk ratio"),
    }


def test_a_comparison_lines_up_terms(compared):
    assert [line for line in words(comparison(compared, False)) if "---" not in line][:-1] == [
        "Small Large",
        "Estimate (95% CI) Estimate (95% CI)",
        "ga reference reference",
        "gb 0.00 (-0.500, 0.500) 1.00 (0.500, 1.50) *",
        "x 0.693 (0.193, 1.19) ***",
        "1|2 3.00 (2.50, 3.50) 2.00 (1.50, 2.50)",
        "Observations 72 70",
        "AIC 9.00",
    ]


def test_a_comparison_exponentiates_slopes_only(compared):
    table = comparison(compared, exponentiate=True)
    assert table.frame.estimate.to_dict() == pytest.approx(
        {("Small", "gb"): 1, ("Large", "x"): 2, ("Large", "gb"): np.e}
    )
    assert "Odds ratio (95% CI) Risk ratio (95% CI)" in words(table)
    with pytest.raises(GlmkitError, match="no fits"):
        comparison({}, exponentiate=True)


def test_tables_with_no_rows_or_two_labels_render():
    empty = table_of_tests("Empty", tidy([])[["statistic", "p_value"]])
    for text in [str(empty), empty.to_html(), empty.to_markdown(), empty.to_latex()]:
        assert "Empty" in text
        assert "statistic" not in text
    index = pd.MultiIndex.from_tuples([("x", "Low"), ("x", "High")])
    frame = pd.DataFrame({"df": pd.array([2, None], "Int64")}, index)
    assert words(table_of_tests("Two", frame))[-2:] == ["x Low 2", "x High"]


def test_documents_pickle():
    for document in labelled_everywhere("x"):
        assert str(pickle.loads(pickle.dumps(document))) == str(document)


LABELS = st.text("ab1 .-+<>&%_|$\\`*[]{}#\"'\n\x01", min_size=1, max_size=12).map("L{}R".format)


@given(LABELS)
@example(AWKWARD)
def test_labels_stay_text_in_html(label):
    def parsed(document):
        return ElementTree.fromstring(document.to_html().replace("<br>", "<br/>"))

    for document, plain in zip(labelled_everywhere(label), labelled_everywhere("x"), strict=True):
        page = parsed(document)
        assert [tag.tag for tag in page.iter()] == [tag.tag for tag in parsed(plain).iter()]
        assert visible(label) in [cell.text for cell in page.iter("td")]
        assert "mathjax_ignore" in page.get("class")


@given(LABELS)
@example(AWKWARD)
def test_labels_stay_in_their_markdown_cell(label):
    row = table_of_tests("T", pd.DataFrame({"df": [1]}, [label])).to_markdown().splitlines()[-1]
    unescaped = re.sub(r"\\.", "", row)
    assert unescaped.count("|") == 3 and not set(unescaped) & set("<>*_`[]$\\")


def test_markdown_lines_do_not_become_lists_or_rules():
    text = table_of_tests("T", tidy(["1|2"]), notes=["1. a", "- b", "===", "    # c"]).to_markdown()
    assert r"1\|2" in text
    assert text.split("\n\n")[-4:] == [r"1\. a", r"\- b", r"\===", "\\# c\n"]


def test_latex_escapes():
    assert escape("50%_&") == r"50\%\_\&"
    assert escape("[1|2]") == r"{[}1\textbar{}2{]}"
    assert escape("β̃ ≤") == r"\ensuremath{\tilde{\beta}} \ensuremath{\leq}"
    assert escape("é²") == r"\'{e}\textsuperscript{2}"


def compiled(documents, folder, size=10):
    """The log of pdflatex."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    body = "\n".join(document.to_latex() for document in documents)
    source = rf"\documentclass[{size}pt]{{article}}\begin{{document}}{body}\end{{document}}"
    (folder / "tables.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    assert run.returncode == 0, run.stdout[-600:]
    return run.stdout.decode(errors="replace")


def test_latex_compiles_with_no_packages(tmp_path):
    points = [*range(1, 0x500), *range(0x1E00, 0x209D)]
    letters = [
        *map(chr, points),
        *(base + chr(m) for base in "aI%β中" for m in range(0x300, 0x332)),
    ]
    notes = [" ".join(letters[k : k + 50]) for k in range(0, len(letters), 50)]
    cells = table_of_tests("T", tidy(["Việt Nam", "Hải Dương", "Ấn Độ", "Timișoara"]), notes=notes)
    assert "Output written" in compiled([*labelled_everywhere(AWKWARD), cells], tmp_path)


def test_latex_spells_accented_latin_letters():
    assert escape("Việt") == r"Vi\d{\^{e}}t"
    written = escape("Thừa Thiên Huế, Đà Nẵng, Hải Dương, Wąchock, Diyarbakır, Þórshöfn")
    assert written.isascii() and "U+" not in written


@pytest.mark.parametrize("size", [10, 12])
def test_long_and_wide_tables_stay_on_the_page(size, tmp_path, compared):
    long = tidy([f"condition_at_the_baseline{k}:treated_with_streptomycin" for k in range(100)])
    wide = comparison({f"Model {k}": compared["Large"] for k in range(7)}, exponentiate=True)
    documents = [summary(CoefficientSection.of("Slopes", long)), table_of_tests("T", long), wide]
    assert "Overfull" not in compiled(documents, tmp_path, size)
    assert documents[0].to_latex().count("0.03") == 100
    assert wide.to_latex().count("2.00 (1.21, 3.30) & {*}{*}{*}") == 7
