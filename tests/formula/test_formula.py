"""Building a model from a formula: responses, rows, groups, new data, mistakes and limits."""

import pickle
import string

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmkit.errors import DataError, FormulaError, GlmkitError, LimitError
from glmkit.formula import build_model, model_matrix, parse, update_formula
from glmkit.frames import Frame, LocalBlocks, read_frame


@pytest.fixture
def d():
    rng = np.random.default_rng(8)
    columns = {
        "y": rng.integers(0, 3, 30),
        "x": rng.normal(size=30),
        "n": np.arange(30) % 4,
        "g": np.resize(["ash", "elm", "oak"], 30),
        "h": np.repeat(["dry", "wet"], 15),
    }
    return pd.DataFrame(columns, index=np.arange(30) + 100)


def build(formula, data, **arguments):
    spec, blocks = build_model(formula, read_frame(data), **arguments)
    return spec, blocks.items[0]


def columns(spec):
    return [name for term in spec.terms for name in term.columns]


def test_term_data_and_coding_give_the_columns(d):
    spec, rows = build("y ~ g * poly(x, 2) * h * n", d)
    blocks = []
    for term, (codes, values) in zip(spec.terms, spec.encode(rows), strict=True):
        cells = np.ones((30, 1)) if codes is None else np.eye(term.cells)[codes]
        assert len(values) == term.width
        blocks.append(np.hstack([cells * v[:, None] for v in values] or [cells]) @ term.coding)
    assert_allclose(np.hstack(blocks), spec.matrix(rows))


def test_cell_codes_do_not_overflow():
    data = {"a": np.arange(10_000) % 100, "b": np.arange(10_000) // 100 % 3}
    spec, rows = build("~ 0 + factor(a):factor(b)", data)
    assert_array_equal(spec.encode(rows)[0].codes, data["a"] + 100 * data["b"])


def test_rows_are_dropped_and_counted(d):
    d["x"] = d.x.where(d.index != 105)
    spec, rows = build("y ~ x + g", d, weights="n", subset=d.g != "elm", offset=np.arange(30))
    kept = d[(d.g != "elm") & (d.n > 0) & d.x.notna()]
    assert spec.dropped == {"subset": 10, "zero weight": 5, "missing": 1}
    assert spec.rows_used == rows.nrows == len(kept) and spec.levels["g"] == ("ash", "oak")
    part = rows.slice(slice(1, None, 2)).slice(np.array([3, 0]))
    want = kept.iloc[[7, 1]]
    assert list(part.index) == list(want.index) == list(part.positions + 100)
    assert_array_equal(
        [part.response, part.weights, part.offset], [want.y, want.n, want.index - 100]
    )


def test_failed_arithmetic_matters_only_in_rows_that_are_used(d):
    assert build("y ~ log(x)", d, subset="x > 0")[1].nrows == (d.x > 0).sum()
    assert build("y/n ~ x", d, weights="n")[0].dropped == {"zero weight": 8}
    assert build("y ~ log(x) + z", d.assign(z=d.n.where(d.x > 0)))[1].nrows == (d.x > 0).sum()


def test_statistics_count_frequencies(d):
    formula = "y ~ poly(x, 2) + ns(x, 3) + scale(x) + I(x - median(x)) + cut(x, 2)"
    spec, rows = build(formula, d, freq="n")
    want = model_matrix(formula, d.loc[d.index.repeat(d.n)]).groupby(level=0).first()
    assert_allclose(spec.matrix(rows), want, atol=1e-12)


def test_responses(d):
    assert build("y > 0 ~ x", d)[0].response.kind == "logical"
    spec, rows = build("cbind(y, rest = 2 - y) ~ x", d)
    assert (spec.response.kind, spec.response.levels) == ("counts", ("y", "rest"))
    assert_array_equal(rows.response.columns, [d.y, 2 - d.y])
    spec, rows = build("I(n / 2) ~ x", d, categorical_response=True, subset="n != 1")
    assert spec.response.levels == ("0", "1", "1.5") and spec.response.declared
    assert_array_equal(spec.response.values[rows.response.codes], d.n[d.n != 1] / 2)
    declared = d.assign(g=pd.Categorical(d.g, ["yew", "oak", "elm", "ash"]))
    assert build("g ~ x", declared)[0].response.levels == ("yew", "oak", "elm", "ash")
    assert not build("factor(g) ~ x", d)[0].response.declared
    assert build("factor(g, levels = c('oak', 'elm', 'ash')) ~ x", d)[0].response.declared


@pytest.mark.parametrize(
    ("status", "want"),
    [
        ([0, 1, 1], [0, 1, 1]),
        ([1, 1, 2], [0, 0, 1]),
        ([1, 1, 1], [1, 1, 1]),
        ([True, False, True], [1, 0, 1]),
    ],
)
def test_survival_status_is_decided_over_all_partitions(status, want):
    frame = Frame.of({"t": [3, 4, 5], "s": status})
    partitions = LocalBlocks([frame.take(slice(2)), frame.take(slice(2, None))])
    _, blocks = build_model("Surv(t, s) ~ 1", partitions)
    assert blocks.sum(lambda rows: rows.response.status.tolist()) == want


def test_roles(d):
    further = {"scale": ("~ 0 + h", False)}
    spec, _ = build("y ~ x + cs(g) * n + cs(x) - 1", d, predictors=further, force_intercept=True)
    assert [(term.label, term.predictor or term.role) for term in spec.terms] == [
        ("(Intercept)", "shared"),
        ("x", "specific"),
        ("g", "specific"),
        ("n", "shared"),
        ("g:n", "specific"),
        ("h", "scale"),
    ]
    assert columns(spec) == [*model_matrix("y ~ x + g * n", d), "hwet"]


def test_groups_replace_the_intercept(d):
    spec, rows = build(
        "y ~ g + strata(h, n) | n + g^h", d, groups={"id": "n %/% 2"}, subset="n > 0"
    )
    assert (spec.absorbed, spec.strata, spec.has_intercept) == (("n", "g:h"), ("h", "n"), False)
    assert columns(spec) == ["gelm", "goak"] and spec.predictor_columns == ("n", "g", "h")
    strata, kept = rows.groups["strata"], d[d.n > 0]
    assert [strata.levels[code] for code in strata.codes] == list(kept.h + "." + kept.n.astype(str))
    assert (strata.count, (*spec.levels["n"],), (*spec.levels["id"],)) == (
        6,
        ("1", "2", "3"),
        ("0", "1"),
    )
    assert list(spec.apply(Frame.of(kept)).groups) == ["n", "g:h"]


def test_dot_and_update(d):
    assert build("log(y + 1) ~ . - n | h", d)[0].formula == "log(y + 1) ~ x + g | h"
    assert build("y ~ .", d, freq="n")[0].formula == "y ~ x + g + h"
    assert parse("y~a*b+strata(s)|id").text == "y ~ a * b + strata(s) | id"
    assert update_formula("y ~ a + b | id", ". ~ . - b + cs(b)") == "y ~ a + cs(b) | id"
    assert update_formula("y ~ cs(a) + b | id", ". ~ . - a | . + t") == "y ~ b | id + t"
    assert update_formula("y ~ (x > 1) | id", ". ~ . + z | 0") == "y ~ (x > 1) + z"


def test_new_data_may_store_columns_differently(d):
    data = d.assign(flag=d.x > 0, grade=pd.Categorical(d.y, [2, 1, 0]))
    spec, rows = build("~ g + factor(n) + flag + grade + as.numeric(grade) + offset(x)", data)
    new = {
        "g": pd.Categorical(data.g[:2], ["yew", "elm", "ash"]),
        "n": ["0", "1"],
        "flag": data.flag[:2].astype(int),
        "grade": data.y[:2].astype(float),
        "x": [np.nan, 2.0],
    }
    applied = spec.apply(Frame.of(new))
    assert applied.positions.tolist() == [1] and applied.offset.tolist() == [2.0]
    assert_array_equal(spec.matrix(applied), spec.matrix(rows)[[1]])
    assert spec.apply(Frame.of(new | {"g": [None, None]})).nrows == 0


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ g", {"g": "yew"}, "g .*'yew'"),
        ("y ~ factor(n)", {"n": 7}, r"factor\(n\).*'7'"),
        ("y ~ as.character(n)", {"n": 7}, "n.*'7'"),
        ("y ~ factor(n, labels = 'N')", {"n": 7}, "n.*'7'"),
        ("y ~ x | g:h", {"h": "damp"}, "h.*'damp'"),
        ("y ~ x", {"x": "high"}, "'x'.*'high'"),
        ("y ~ sqrt(n)", {"n": -1}, r"sqrt\(n\)"),
    ],
)
def test_new_data_that_the_model_cannot_describe(d, formula, change, message):
    with pytest.raises(DataError, match=message):
        build(formula, d)[0].apply(Frame.of(d.assign(**change)))


def test_an_array_offset_follows_only_the_fitted_rows(d):
    spec, rows = build("y ~ x + offset(n)", d, offset=d.x.to_numpy())
    assert_allclose(spec.apply(rows.source).offset, d.n + d.x)
    with pytest.raises(DataError, match="offset"):
        spec.apply(Frame.of(d))


def test_env_supplies_values_and_functions(d):
    env = {"cuts": [-9, 0, 9], "z": d.n.to_numpy(), "power": np.power, "x": 5, "unused": lambda: 0}
    got = model_matrix("~ cut(x, cuts) + power(z, 2) + x", d, env=env)
    assert_allclose(got, model_matrix("~ I(x > 0) + I(n^2) + x", d))
    spec = pickle.loads(pickle.dumps(build("~ power(x, 2)", d, env=env)[0]))
    assert spec.matrix(spec.apply(Frame.of({"x": [3]}))).tolist() == [[1, 9]]
    initial = {"initial": lambda names: [name[0] for name in names]}
    assert list(model_matrix("~ initial(h)", d, env=initial)) == ["(Intercept)", "initial(h)w"]


def test_a_spec_holds_no_rows():
    sizes = []
    for count in (100, 10_000):
        data = {"x": np.linspace(1, 2, count), "g": np.resize(["a", "b"], count)}
        spec, _ = build("~ g * ns(x, 3) + I(x - mean(x))", data, weights=np.ones(count))
        sizes.append(len(pickle.dumps(spec)))
    assert sizes[1] < sizes[0] + 50


def test_python_spellings(d):
    python = "~ np.log(n + 1) + I(x**2) + C(g, Treatment('elm')) + C(y) + poly(x, 1, raw=True)"
    r = "~ log(n + 1) + I(x^2) + relevel(g, 'elm') + factor(y) + x"
    assert_array_equal(model_matrix(python, d), model_matrix(r, d))


def test_an_ordered_categorical_gets_treatment_contrasts(d):
    data = d.assign(g=pd.Categorical(d.g, ordered=True))
    assert list(model_matrix("~ g", data)) == ["(Intercept)", "gelm", "goak"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x || g", "needs parentheses"),
        ("y ~ x + y", "also a predictor"),
        ("y ~ sqr(x)", "Did you mean 'sqrt'"),
        ("y ~ I(len(x))", "no function 'len'"),
        ("y ~ . - X", "Did you mean 'x'"),
        ("y ~ log(x)", r"log\(x\) is not a number"),
        ("y ~ I(sqrt(x) > 1)", "not a number"),
        ("y ~ ns(log(n), 2)", "not a number"),
        ("y ~ log(n)", r"log\(n\) is infinite in 8 rows, the first being 100"),
        ("y ~ x + offset(log(n))", r"offset log\(n\) is infinite"),
        ("y ~ log(g)", "Numbers are needed"),
        ("y ~ I(g > 'ash')", "no order"),
        ("y ~ I(g == c('ash', 'elm'))", "%in%"),
        ("y ~ factor(g, levels = c('Ash', 'elm', 'oak'))", "'ash'.*'Ash'"),
        ("y ~ relevel(g, 'yew')", "yew"),
        ("y ~ factor(x > 99)", "single level 'FALSE'"),
        ("y ~ poly(n, 4)", "distinct values"),
        ("y ~ poly(x, degre = 2, row = TRUE)", "'row'"),
        ("y ~ scale(0 * x + 0.1)", "constant"),
        ("y ~ mean(x)", "each row"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ x:offset(n)", "interaction"),
        ("Surv(x, n) ~ 1", "status"),
        ("y ~ d$x", r"not d\$x"),
        ("y ~ my var", "backticks"),
        ("y ~ log(x", r"closing '\)'"),
        ("x + n", "one ~"),
    ],
)
def test_mistakes_are_named(d, formula, message):
    with pytest.raises(GlmkitError, match=message):
        build(formula, d)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": "x"}, "weights 'x' is negative"),
        ({"weights": np.full(30, np.inf)}, "weights is infinite"),
        ({"weights": "g"}, "weights must be one number"),
        ({"weights": [1, 2]}, "2 values, for 30 rows"),
        ({"freq": "n / 2"}, "freq .* not a whole number"),
        ({"subset": "n"}, "true or false"),
        ({"subset": "n > 9"}, "No rows.*subset: 30"),
        ({"predictors": {"scale": ("y ~ x", False)}}, "one-sided"),
    ],
)
def test_bad_arguments_are_named(d, arguments, message):
    with pytest.raises((DataError, FormulaError), match=message):
        build("y ~ x", d, **arguments)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ " + "*".join(string.ascii_lowercase), "terms"),
        ("~ (" + "+".join(f"v{number}" for number in range(300)) + ")^2", "terms"),
        ("~ " + "(" * 5000 + "x" + ")" * 5000, "nests"),
        ("~ I(" + "-" * 5000 + "x)", "nests"),
        ("~ " + "x + " * 70_000 + "x", "characters"),
        ("~ x + factor(id)", r"factor\(id\) alone needs 19,999"),
        ("~ factor(id %% 100):factor(id %/% 100)", "5,000 columns"),
        ("~ ordered(id %% 100)", "polynomial contrasts"),
        ("~ bs(id, 400):bs(-id, 400)", "160,000"),
        ("~ " + "/".join(f"v{number}" for number in range(3000)), "more than 50 variables"),
        ("~ cut(x, 1:1e9)", "sequence"),
    ],
    ids=lambda text: text[:20],
)
def test_limits(formula, message):
    with pytest.raises(LimitError, match=message):
        build(formula, {"x": np.ones(20_000), "id": np.arange(20_000)})


def test_long_sums_and_deep_calls_work():
    data = pd.DataFrame(np.ones((2, 2000))).add_prefix("v")
    total = " + ".join(data.columns)
    got = model_matrix(f"~ {total} + I({total})", data)
    assert got.shape == (2, 2002) and got.iloc[0, -1] == 2000
    spec, rows = build("~ " + "abs(" * 58 + "v1" + ")" * 58, data)
    assert pickle.loads(pickle.dumps(spec)).apply(rows.source).nrows == 2
