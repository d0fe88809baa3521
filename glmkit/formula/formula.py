"""A model formula taken apart: response, terms, offsets, strata and absorbed factors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from glmkit.errors import FormulaError, suggestion
from glmkit.formula.advice import BAR_MEANING
from glmkit.formula.algebra import Expansion, Product
from glmkit.formula.bars import Bar, read_bar
from glmkit.formula.conversion import formula_text
from glmkit.formula.parser import parse_expression
from glmkit.formula.syntax import (
    Call,
    Chain,
    Name,
    Node,
    Number,
    Unary,
    deparse,
    is_bar,
    is_call,
    names_in,
    shorten,
)

#: What pandas calls the column of row names that R's write.csv leaves without a header.
_ROW_NUMBERS = "Unnamed: 0"


@dataclass(frozen=True, eq=False)
class Formula:
    """A formula multiplied out. Variables go by their labels, which are their deparsed text."""

    text: str
    response: str | None
    products: tuple[Product, ...]
    intercept: bool
    #: The variables inside offset(), inside strata(), and after the bar.
    offsets: tuple[str, ...]
    strata: tuple[str, ...]
    absorbed: tuple[str, ...]
    #: The expression of each variable above.
    expressions: Mapping[str, Node]
    #: Columns that appear only as terms which were subtracted.
    removed: tuple[str, ...]
    #: Whether a `.` still waits for the data's columns.
    has_dot: bool
    bars: tuple[Bar, ...] = ()


def parse(text: str, columns: tuple[str, ...] | None = None) -> Formula:
    """Take a formula apart. `columns` are those of the data, for which `.` stands.

    >>> parse("y~a*b|id").text
    'y ~ a * b | id'
    """
    text = formula_text(text)
    parse_expression(text)
    formula = _parse(text, None)
    return _parse(text, columns) if formula.has_dot and columns is not None else formula


def update_formula(old: str, new: str) -> str:
    """R's `update`: in the new formula, `.` is the same side of the old one.

    Absorbed factors stay unless the new formula has a bar, and `| 0` removes them.

    >>> update_formula("y ~ a * b", "log(.) ~ . - a:b + x")
    'log(y) ~ a + b + x'
    """
    old_left, old_right, old_bar = _sides(old)
    left, right, bar = _sides(formula_text(new))
    if left is None:
        left = old_left
    elif old_left is not None:
        left = _substitute(left, old_left)
    bar = old_bar if bar is None else _substitute(bar, old_bar or parse_expression("0"))
    expansion, had = Expansion(_substitute(right, old_right), None), Expansion(old_right, None)
    kept = {label for product in expansion.products for label in product.variables}
    mentioned = expansion.variables.keys() - had.variables.keys() - kept
    if mentioned and not had.uses_dot:
        name = min(mentioned)
        raise FormulaError(
            f"{name} is not in the model, so it cannot be removed.{suggestion(name, had.variables)}"
        )
    offsets = {label: node for label, node in had.variables.items() if is_call(node, "offset")}
    if offsets:
        # An offset takes no part in the products of `. * sex`, and is added back after them.
        terms = Chain((Unary("(", old_right), *offsets.values()), ("-",) * len(offsets))
        staying = [node for label, node in offsets.items() if label in kept]
        total = Chain((*staying, Unary("(", _substitute(right, terms))), ("+",) * len(staying))
        expansion = Expansion(total if staying else total.operands[0], None)
    return _write(left, _simplified(expansion), list(_absorbed(bar)))


@lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...] | None) -> Formula:
    left, right, bar = _sides(text)
    absorbed = _absorbed(bar)
    expressions = {} if left is None else {deparse(left): left}
    response = next(iter(expressions), None)
    expressions.update(absorbed)
    taken = {name for node in expressions.values() for name in names_in(node)}
    written = [] if columns is None else parse(text).bars
    taken |= {
        name for each in written for node in each.grouping.values() for name in names_in(node)
    }
    dot = None if columns is None else [name for name in columns if name not in taken]
    expansion = Expansion(right, dot)
    products: list[Product] = []
    special: dict[str, dict[str, Node]] = {"offset": {}, "strata": {}}
    bars: list[Bar] = []
    for product in expansion.products:
        nodes = {label: expansion.variables[label] for label in product.variables}
        if random := [node for node in nodes.values() if is_bar(node)]:
            bars += read_bar(random[0], alone=len(nodes) == 1 and not product.specific)
            continue
        if call := _special_call(nodes, product.specific):
            nodes = {deparse(operand): operand for operand in call.operands}
            special[call.name].update(nodes)
        else:
            products.append(product)
        if response in nodes and not call:
            raise FormulaError(
                f"The response {response} is also a predictor. Remove it from the right side."
            )
        expressions.update(nodes)
    _refuse_absorbed_terms(products, absorbed)
    names = {name for node in expressions.values() for name in names_in(node)}
    if dot and _ROW_NUMBERS in names.intersection(dot).difference(names_in(right)):
        raise FormulaError(
            f"The . would take in {_ROW_NUMBERS!r}, the row names of a CSV file, as a predictor. "
            "Read the file with pandas.read_csv(..., index_col=0), or drop that column."
        )
    met = [node.name for node in expansion.variables.values() if isinstance(node, Name)]
    return Formula(
        text=_write(left, deparse(right) if dot is None else _simplified(expansion), [*absorbed]),
        response=response,
        products=tuple(products),
        intercept=expansion.intercept,
        offsets=tuple(special["offset"]),
        strata=tuple(special["strata"]),
        absorbed=tuple(absorbed),
        expressions=expressions,
        removed=tuple(name for name in met if name not in names),
        has_dot=expansion.uses_dot and dot is None,
        bars=tuple(bars),
    )


def _sides(text: str) -> tuple[Node | None, Node, Node | None]:
    """The response, the terms, and what follows a bar."""
    left: Node | None
    match parse_expression(text):
        case Chain((left, right), ("~",)):
            pass
        case Unary("~", right):
            left = None
        case _:
            raise FormulaError(f"{shorten(text)!r} is not a formula with one ~, like 'y ~ x + z'.")
    match right:
        case Chain((terms, bar), ("|",)):
            _refuse_intercept_at_bar(terms, bar)
            return left, terms, bar
        case Chain(_, ("|", *_)):
            raise FormulaError("A formula has at most one |, before the absorbed factors.")
    return left, right, None


def _added(node: Node) -> list[Node]:
    """The operands of a sum that have a plus."""
    if not (isinstance(node, Chain) and node.operators[0] in "+-"):
        return [node]
    signed = zip(("+", *node.operators), node.operands, strict=True)
    return [operand for sign, operand in signed if sign == "+"]


def _refuse_intercept_at_bar(terms: Node, bar: Node) -> None:
    groups = shorten(deparse(bar))
    if Number(1) in _added(bar):
        raise FormulaError(f"| {groups} has a 1, which is no factor. Leave it out. {BAR_MEANING}")
    if Number(1) in _added(terms)[1:]:
        raise FormulaError(
            f"+ 1 | {groups} looks like a random effect without its parentheses, (1 | {groups}). "
            f"To give each group a fixed effect, leave out the + 1. {BAR_MEANING}"
        )


def _refuse_absorbed_terms(products: list[Product], absorbed: Mapping[str, Node]) -> None:
    """A term that is also absorbed has no slope, so it is meant only as part of `x * g`."""
    if not absorbed:
        return
    others = [p.variables for p in products if not absorbed.keys() >= {*p.variables}]
    for first, *rest in (product.variables for product in products):
        if first in absorbed and not rest and not any(first in other for other in others):
            raise FormulaError(
                f"{first} is on both sides of |. Keep it before the bar for its coefficients, or "
                f"after it to absorb it. {BAR_MEANING}"
            )


def _special_call(nodes: Mapping[str, Node], specific: bool) -> Call | None:
    """The offset() or strata() call that a term consists of, if any."""
    for label, node in nodes.items():
        if isinstance(node, Call) and node.name in ("offset", "strata"):
            if len(nodes) > 1 or specific:
                raise FormulaError(f"{label} cannot be in an interaction or cs(). Add it with +.")
            several = node.name == "offset" and node.operands[1:]
            if not node.operands or any(node.keywords) or several:
                raise FormulaError(f"{label} should name a variable, as in {node.name}(x).")
            return node
    return None


def _absorbed(bar: Node | None) -> dict[str, Node]:
    """The factors after the bar. `a:b`, or fixest's `a^b`, has a level for each combination."""
    if bar is None:
        return {}
    expansion = Expansion(_carets_as_colons(bar), None)
    if expansion.uses_dot:
        raise FormulaError(f"Name the factors after |, in place of the dot. {BAR_MEANING}")
    absorbed: dict[str, Node] = {}
    for product in expansion.products:
        nodes = tuple(expansion.variables[label] for label in product.variables)
        crossed = Call("interaction", nodes, (None,) * len(nodes))
        absorbed[":".join(product.variables)] = crossed if nodes[1:] else nodes[0]
    return absorbed


def _carets_as_colons(node: Node) -> Node:
    match node:
        case Chain((left, Name() | Chain() | Call() as right), ("^",)):
            return Chain((left, _carets_as_colons(right)), (":",))
        case Chain(operands, operators):
            return Chain(tuple(map(_carets_as_colons, operands)), operators)
        case Unary(operator, operand):
            return Unary(operator, _carets_as_colons(operand))
    return node


def _substitute(node: Node, dot: Node, bracket: bool = False) -> Node:
    match node:
        case Name("."):
            return Unary("(", dot) if bracket and isinstance(dot, Chain | Unary) else dot
        case Unary(operator, operand):
            return Unary(operator, _substitute(operand, dot, operator != "("))
        case Chain(operands, operators):
            return Chain(tuple(_substitute(part, dot, True) for part in operands), operators)
        case Call(function, operands, keywords):
            return Call(function, tuple(_substitute(part, dot) for part in operands), keywords)
    return node


def _simplified(expansion: Expansion) -> str:
    """The terms as a plain sum."""
    terms = []
    for product in sorted(expansion.products, key=lambda term: "offset(" in term.variables[0][:7]):
        # Bare, a comparison would swallow the terms beside it.
        label = ":".join(
            f"({label})" if isinstance(expansion.variables[label], Chain | Unary) else label
            for label in product.variables
        )
        terms.append(f"cs({label})" if product.specific else label)
    if not terms:
        return str(int(expansion.intercept))
    return " + ".join(terms) + ("" if expansion.intercept else " - 1")


def _write(left: Node | None, right: str, absorbed: list[str]) -> str:
    bar = f" | {' + '.join(absorbed)}" if absorbed else ""
    return f"~{right}{bar}" if left is None else f"{deparse(left)} ~ {right}{bar}"
