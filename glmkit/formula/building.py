"""From a formula and data to a learnt design and the rows that it uses."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Ints
from glmkit.errors import DataError, FormulaError
from glmkit.formula.contrasts import Contrast
from glmkit.formula.evaluation import Scope
from glmkit.formula.factors import to_factor
from glmkit.formula.formula import Formula, parse
from glmkit.formula.grouping import one_grouping, refuse_measured
from glmkit.formula.parser import column_or_expression
from glmkit.formula.rows import REASONS, Key, ModelFrame, Variables, parts_of, select_rows
from glmkit.formula.smooths import smooth_calls, with_bases
from glmkit.formula.spec import ResponseInfo, Spec
from glmkit.formula.steps import Read, Step, Vector
from glmkit.formula.syntax import Call, Name, Node, deparse, is_call, names_in
from glmkit.formula.terms import INTERCEPT, NUMBER, RandomTerm, Shape, Term, check_size, code_terms
from glmkit.formula.values import Matrix, Value, categories, missing_rows
from glmkit.frames import Blocks, Factor, Frame, Logical, read_frame
from glmkit.frames.columns import as_index
from glmkit.frames.frame import unknown_column
from glmkit.frames.levels import keep_levels, levels_present
from glmkit.frames.text import examples
from glmkit.frames.threads import holding_threads_for

_TREATMENT = Contrast()


def build_model(
    formula: str,
    data: Blocks[Frame],
    *,
    env: Mapping[str, Any] | None = None,
    weights: Any = None,
    freq: Any = None,
    offset: Any = None,
    subset: Any = None,
    predictors: Mapping[str, tuple[str, bool]] | None = None,
    groups: Mapping[str, str] | None = None,
    categorical_response: bool = False,
    force_intercept: bool = False,
    baseline: bool = False,
) -> tuple[Spec, Blocks[ModelFrame]]:
    """Learn a design from all blocks of the data, and find the rows to use.

    `weights`, `freq`, `offset` and `subset` are arrays or expressions. `predictors` has the
    one-sided formula of each further linear predictor, and whether that has an intercept.
    `groups` names further expressions that group the rows.
    `categorical_response` makes a factor of a numeric or logical response. `force_intercept`
    overrides a `- 1`. A `baseline` in each stratum takes the place of the intercept.
    """
    columns, keys = data.peek(lambda frame: (frame.names, frame.keys))
    # The index and the frequencies describe the rows and are no variables, so `.` leaves them out.
    counts = freq if isinstance(freq, str) else None
    parsed = parse(formula, tuple(name for name in columns if name != counts and name not in keys))
    predictors = predictors or {}
    further = {name: _one_sided(name, *given) for name, given in predictors.items()}
    arguments = {"freq": freq, "weights": weights, "offset": offset, "subset": subset}
    arguments = {part: given for part, given in arguments.items() if given is not None}
    expressions = _expressions(parsed, further, arguments, groups or {}, columns)
    names = {name: None for node in expressions.values() for name in names_in(node)}
    scope = Scope(data, columns, env, names)
    smooths = smooth_calls([parsed, *further.values()], env)
    for call in smooths.values():
        expressions |= call.expressions
    for name in parsed.removed:
        if name not in columns:
            raise unknown_column(name, columns)
    used = tuple(scope.kinds)
    for part, given in arguments.items():
        if not isinstance(given, str):
            scope.kinds[f"{part}="] = scope.attach(f"{part}=", given)

    with np.errstate(all="ignore"):
        vectors = _learn_variables(scope, expressions)
        response: Key = ("response", parsed.response or "")
        trimmed = [
            key
            for key, vector in vectors.items()
            if isinstance(vector.kind, Factor) and key != response
        ]
        outcome = vectors.get(response)
        if categorical_response and outcome and isinstance(outcome.kind, np.ndarray | Logical):
            trimmed.append(response)
            vectors[response] = to_factor(outcome)
    _refuse_wide_bases(parsed, vectors)
    for label in parsed.absorbed:
        node, vector = expressions["group", label], vectors["group", label]
        stored = isinstance(node, Name) and isinstance(scope.kinds.get(node.name), Factor)
        if vector.zone is None and not stored and not is_call(node, "factor", "as.factor", "C"):
            refuse_measured(label, categories(vector.kind))
    survival = is_call(expressions.get(response), "Surv")
    steps = {key: vector.step for key, vector in vectors.items()}
    # A complete numeric column drops no rows, so the passes that choose them need not read it.
    spare = {
        key
        for key, step in steps.items()
        if key[0] == "predictor" and isinstance(step, Read) and step.name in scope.complete
    } - {*trimmed}
    evaluated = scope.data.map(partial(_evaluate, steps, spare, trimmed, survival))
    tally = evaluated.sparingly().reduce(lambda block: block[1], _Tally.merge)
    if not tally.rows:
        raise _no_rows(tally, evaluated)
    kinds = {key: vector.kind for key, vector in vectors.items()}
    kept = {key: np.flatnonzero(seen) for key, seen in tally.present.items() if not seen.all()}
    kinds.update({key: keep_levels(categories(kinds[key]), kept[key]) for key in kept})

    shapes = {
        key[1]: _shape(kind, vectors[key].contrast)
        for key, kind in kinds.items()
        if key[0] == "predictor"
    }
    conditioned = bool(parsed.absorbed or parsed.strata or baseline)
    has_intercept = (parsed.intercept or force_intercept) and not conditioned
    terms: tuple[Term, ...] = (INTERCEPT,) if has_intercept else ()
    terms += code_terms(parsed, shapes, used, intercept=has_intercept or conditioned)
    for name, one_sided in further.items():
        if predictors[name][1]:
            terms += (replace(INTERCEPT, predictor=name),)
        terms += code_terms(one_sided, shapes, used, intercept=True, predictor=name)
    rows = evaluated.map(partial(_drop_levels, kept, kinds))
    terms = with_bases(terms, smooths, scope.learn, kinds, rows)
    random = []
    for bar in parsed.bars:
        effects = parse(bar.effects)
        own = code_terms(effects, shapes, used, intercept=effects.intercept)
        own = (INTERCEPT, *own) if effects.intercept else own
        random.append(RandomTerm(tuple(bar.grouping), own, bar.correlated))
    grouping = [("group", label) for term in random for label in term.grouping]
    own_effects = (*parsed.absorbed, *["strata"] * baseline)
    predicting = {
        key: step
        for key, step in steps.items()
        if key[0] in ("predictor", "offset") or (key[0] == "group" and key[1] in own_effects)
    }
    read = {name for key in predicting for name in names_in(expressions[key])}
    spec = Spec(
        formula=parsed.text,
        response=_describe(response[1], kinds.get(response), expressions.get(response)),
        terms=terms,
        has_intercept=has_intercept,
        has_offset=bool(parsed.offsets) or offset is not None,
        columns_used=used,
        predictor_columns=tuple(name for name in used if name in read),
        rows_used=tally.rows,
        dropped=tally.dropped,
        absorbed=parsed.absorbed,
        strata=parsed.strata,
        has_baseline=baseline,
        steps=predicting,
        random=tuple(random),
        grouping_steps={key: steps[key] for key in grouping},
        outcome_steps={
            key: step
            for key, step in steps.items()
            if key[0] in ("response", "weights", "freq") and key[1]
        },
        factors={
            key: categories(kind)
            for key, kind in kinds.items()
            if key[0] in ("predictor", "group") and isinstance(kind, Factor | Logical)
        },
    )
    return spec, rows


def model_matrix(formula: str, data: Any, *, env: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """The design of a formula, with R's columns and names: R's `model.matrix`.

    Rows with a missing value in any variable, the response included, are left out.

    >>> model_matrix("~ x + g", {"x": [1, 2, 3], "g": ["a", "b", "a"]})
       (Intercept)    x   gb
    0          1.0  1.0  0.0
    1          1.0  2.0  1.0
    2          1.0  3.0  0.0
    """
    spec, blocks = build_model(formula, read_frame(data), env=env)
    names = [name for term in spec.terms for name in term.columns]
    matrix: pd.DataFrame = blocks.gather(
        lambda rows: pd.DataFrame(spec.matrix(rows), rows.index, names, copy=False)
    )
    return matrix


def _one_sided(name: str, text: str, intercept: bool) -> Formula:
    parsed = parse(text)
    special = parsed.offsets or parsed.strata or parsed.absorbed or parsed.has_dot or parsed.bars
    if parsed.response or special or any(product.specific for product in parsed.products):
        raise FormulaError(f"{name} must be a one-sided formula of plain terms, not {text!r}.")
    if intercept and not parsed.intercept:
        raise FormulaError(f"{name} always has an intercept, so leave the 0 or -1 out of {text!r}.")
    return parsed


def _expressions(
    parsed: Formula,
    further: Mapping[str, Formula],
    arguments: Mapping[str, Any],
    groups: Mapping[str, str],
    columns: tuple[str, ...],
) -> dict[Key, Node]:
    """Every variable of the model. `freq` is first, because statistics depend on it."""
    read = partial(column_or_expression, columns=columns)
    expressions: dict[Key, Node] = {}
    for part, given in arguments.items():
        if isinstance(given, str):
            # In quotes, it stays apart from an offset() term of the same expression.
            expressions[part, repr(given)] = read(given)
        else:
            expressions[part, ""] = Name(f"{part}=")
    if parsed.response is not None:
        expressions["response", parsed.response] = parsed.expressions[parsed.response]
    for formula in (parsed, *further.values(), *(parse(bar.effects) for bar in parsed.bars)):
        for variables, _ in formula.products:
            for label in variables:
                expressions["predictor", label] = formula.expressions[label]
    if ("predictor", parsed.response) in expressions:
        raise FormulaError(
            f"The response {parsed.response} is also a predictor of the "
            f"{' or '.join(further) or 'random effects'}."
        )
    for label in parsed.offsets:
        expressions["offset", label] = parsed.expressions[label]
    for label in parsed.absorbed:
        expressions["group", label] = parsed.expressions[label]
    for bar in parsed.bars:
        expressions |= {("group", label): node for label, node in bar.grouping.items()}
    if parsed.strata:
        nodes = tuple(one_grouping(parsed.expressions[label]) for label in parsed.strata)
        expressions["group", "strata"] = Call("interaction", nodes, (None,) * len(nodes))
    for name, text in groups.items():
        # A time is a number, and may be computed.
        node = read(text) if name == "time" else one_grouping(read(text))
        if expressions.get(("group", name), node) != node:
            raise FormulaError(f"The absorbed factor {name!r} needs another name in this model.")
        expressions["group", name] = node
    return expressions


def _learn_variables(scope: Scope, expressions: Mapping[Key, Node]) -> dict[Key, Vector]:
    vectors = {}
    for key, node in expressions.items():
        part = key[0]
        vector = scope.variable(node, part)
        if part == "group":
            vector = to_factor(vector)
        elif part == "response":
            if isinstance(vector.kind, Matrix) and not is_call(node, "cbind", "Surv"):
                vector = vector.then("as_numbers")
        elif part != "predictor" and isinstance(vector.kind, Factor | Matrix):
            wanted = "true or false" if part == "subset" else "one number"
            found = vector.kind.labels[:5] if isinstance(vector.kind, Factor) else ["a matrix"]
            raise DataError(
                f"{part} must be {wanted} for each row, but {deparse(node)} has {examples(found)}."
            )
        if part == "freq":
            scope.freq = vector.step
        vectors[key] = vector
    return vectors


def _refuse_wide_bases(parsed: Formula, vectors: Mapping[Key, Vector]) -> None:
    """Refuse, before they are computed, bases that would be too wide with any factors."""
    if any(isinstance(vector.kind, Matrix) for vector in vectors.values()):
        shapes = {
            label: _shape(vector.kind, None) if isinstance(vector.kind, Matrix) else NUMBER
            for (part, label), vector in vectors.items()
            if part == "predictor"
        }
        check_size(parsed, shapes, [set()] * len(parsed.products))


class _Tally(NamedTuple):
    """How many rows are used and dropped, and which levels they have."""

    rows: int
    dropped: dict[str, int]
    present: dict[Key, Bools]

    def merge(self, other: _Tally) -> _Tally:
        reasons = [why for why in REASONS if why in self.dropped or why in other.dropped]
        return _Tally(
            self.rows + other.rows,
            {why: self.dropped.get(why, 0) + other.dropped.get(why, 0) for why in reasons},
            {key: seen | other.present[key] for key, seen in self.present.items()},
        )


def _evaluate(
    steps: Mapping[Key, Step], spare: set[Key], factors: list[Key], survival: bool, frame: Frame
) -> tuple[ModelFrame, _Tally]:
    values = {key: step(frame) for key, step in steps.items() if key not in spare}
    with holding_threads_for(frame.nrows):
        rows, dropped = select_rows(frame, steps, values)
    present = {key: levels_present(categories(values[key]), as_index(rows)) for key in factors}
    variables = Variables(frame, steps, values) if spare else values
    model_frame = ModelFrame(frame, rows, variables, parts_of(steps), survival)
    return model_frame, _Tally(len(rows), dropped, present)


def _drop_levels(
    kept: Mapping[Key, Ints], kinds: Mapping[Key, Value], block: tuple[ModelFrame, _Tally]
) -> ModelFrame:
    rows = block[0]
    if not kept:
        return rows
    variables = ChainMap({}, cast(Any, rows.variables))
    for key, positions in kept.items():
        codes = keep_levels(categories(variables[key]), positions).codes
        variables[key] = categories(kinds[key]).with_codes(codes)
    return replace(rows, variables=variables)


def _no_rows(tally: _Tally, evaluated: Blocks[tuple[ModelFrame, _Tally]]) -> DataError:
    if not tally.dropped:
        return DataError("The data have no rows.")
    empty = evaluated.reduce(
        lambda block: {
            label or part
            for (part, label), value in block[0].variables.items()
            if missing_rows(value).all()
        },
        set.intersection,
    )
    reasons = ", ".join(f"{why}: {count:,}" for why, count in tally.dropped.items())
    hint = f" Every value of {examples(sorted(empty))} is missing." if empty else ""
    return DataError(f"No rows are left after those dropped ({reasons}).{hint}")


def _shape(kind: Value, contrast: Contrast | None) -> Shape:
    if isinstance(kind, np.ndarray):
        return NUMBER
    if isinstance(kind, Matrix):
        return Shape(kind.names, None) if len(kind.names) > 1 else NUMBER
    factor = categories(kind)
    # Labels are not written for a factor that is about to be refused as too large.
    return Shape(factor.levels if factor.count <= 256 else factor.labels, contrast or _TREATMENT)


def _states_order(node: Node | None) -> bool:
    if is_call(node, "factor", "ordered"):
        assert isinstance(node, Call)
        listed = None in node.keywords[1:] or any(str(key)[:2] == "le" for key in node.keywords)
        return listed or _states_order(node.operands[0])
    return is_call(node, "relevel")


def _describe(name: str, kind: Value | None, node: Node | None) -> ResponseInfo:
    if isinstance(kind, Factor):
        traits = kind.ordered, kind.declared, kind.values, _states_order(node)
        return ResponseInfo(name, "factor", kind.levels, *traits)
    if isinstance(kind, Matrix):
        if is_call(node, "Surv"):
            return ResponseInfo(name, "survival", kind.names)
        return ResponseInfo(name, "counts", kind.names, declared=True)
    return ResponseInfo(name, "logical" if isinstance(kind, Logical) else "numeric")
