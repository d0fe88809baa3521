"""Numbers as R prints them."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence

SIGNIFICANCE_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"

_STARS = [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")]
_SMALLEST_P = sys.float_info.epsilon


def stars(p_value: float) -> str:
    """The significance code of a p-value."""
    return next((code for limit, code in _STARS if p_value <= limit), "")


def column(values: Iterable[float], digits: int) -> list[str]:
    """One notation for all values, with `digits` significant digits in each. R: `format`.

    >>> column([1234.5678, -0.25, float("inf")], 4)
    ['1234.57', '-0.25', 'Inf']
    """
    values = list(values)
    finite = list(filter(math.isfinite, values))
    decimals = mantissa = 0
    for value in finite:
        figures, _, exponent = f"{abs(value):.{digits - 1}e}".partition("e")
        after_point = len(figures[2:].rstrip("0"))
        decimals, mantissa = max(decimals, after_point - int(exponent)), max(mantissa, after_point)

    def width(spec: str) -> int:
        return max([len(format(value, spec)) for value in finite], default=0)

    spec = min(f"z.{decimals}f", f"z.{mantissa}e", key=width)
    return [_write(value, spec) for value in values]


def number(value: float, digits: int) -> str:
    """One value to at most `digits` significant digits."""
    return column([value], digits)[0]


def count(value: float) -> str:
    """A number of rows or degrees of freedom, which weights can make fractional."""
    return _write(value, ".0f") if float(value).is_integer() else number(value, 7)


def estimate(value: float) -> str:
    """A value that is read alone, as in a paper: three significant digits or two decimals.

    >>> [estimate(value) for value in [12.2203, 0.0456, 0.0000123]]
    ['12.22', '0.0456', '1.23e-05']
    """
    return _write(value, ".2f" if 1 <= abs(value) < 1e6 else "z#.3g")


def interval(value: float, low: float, high: float) -> list[str]:
    """An estimate and its limits, with more decimals where a narrow interval needs them.

    >>> interval(1.00031, 1.00012, 1.0005)
    ['1.00031', '1.00012', '1.00050']
    """
    if decimals := _decimals_if_narrow(low, high):
        return [_write(part, f"z.{decimals}f") for part in (value, low, high)]
    return [estimate(part) for part in (value, low, high)]


def fixed(value: float, digits: int) -> str:
    """To `digits` decimals, or to two significant digits if that would show none or too many.

    >>> [fixed(value, 2) for value in [12.2203, 0.00042, 0.0, 3e9]]
    ['12.22', '0.00042', '0.00', '3.0e+09']
    """
    plain = not value or 0.5 * 10**-digits < abs(value) < 1e7
    return _write(value, f"z.{digits}f" if plain else "#.2g")


def with_limits(value: float, low: float, high: float, digits: int) -> str:
    """An estimate and its interval, with more decimals if `digits` would make the limits alike.

    >>> with_limits(1.5, 0.8123, 2.7, 2), with_limits(1.0003, 1.0001, 1.0005, 2)
    ('1.50 (0.81, 2.70)', '1.0003 (1.0001, 1.0005)')
    """
    while low < high and digits < 10 and fixed(low, digits) == fixed(high, digits):
        digits += 1
    limits = f" ({fixed(low, digits)}, {fixed(high, digits)})"
    return fixed(value, digits) + ("" if math.isnan(low) and math.isnan(high) else limits)


def journal_p(value: float) -> str:
    """A p-value as medical journals print it. None is rounded up to 0.05 or to 1.

    >>> [journal_p(p) for p in [0.0004, 0.0123, 0.0497, 0.347, 0.999]]
    ['<0.001', '0.012', '0.0497', '0.35', '>0.99']
    """
    if value < 0.001 or value > 0.99:
        return "<0.001" if value < 0.001 else ">0.99"
    if 0.0495 <= value < 0.05:
        return f"{min(value, 0.0499):.4f}"
    return _write(value, ".3f" if value < 0.0995 else ".2f")


def ratios(rows: Sequence[Sequence[float]]) -> list[list[str]]:
    """Ratios and their limits, all to one decimal place, except those too extreme for that.

    >>> ratios([[12.2203, 4.3, 34.7], [0.939, 2e-9, 4e8]])
    [['12.220', '4.300', '34.700'], ['0.939', '2.00e-09', '4.00e+08']]
    """

    def extreme(value: float) -> bool:
        return 0 < value < 1e-4 or value >= 1e6

    small = [value for row in rows for value in row if 0 < value < 1 and not extreme(value)]
    narrow = [_decimals_if_narrow(low, high) for _, low, high in rows]
    decimals = max([2 - math.floor(math.log10(min(small, default=1))), *narrow])
    return [[_write(v, ".2e" if extreme(v) else f".{decimals}f") for v in row] for row in rows]


def _decimals_if_narrow(low: float, high: float) -> int:
    """The decimals that tell the limits apart, or 0 if three significant digits do."""
    width = high - low
    narrow = 0 < width < 0.1 and max(abs(low), abs(high)) >= 0.1
    return min(10, 1 - math.floor(math.log10(width))) if narrow else 0


def coefficients(
    estimates: Iterable[float], errors: Iterable[float], digits: int = 4
) -> tuple[list[str], list[str]]:
    """Estimates and their standard errors to the same decimal place. R: `printCoefmat`."""
    values = [float(value) for value in [*estimates, *errors]]
    sizes = [abs(value) for value in values if math.isfinite(value) and value]
    decimals = max(1, digits - 1 - math.floor(math.log10(min(sizes, default=1))))
    cells = column([round(value, decimals) for value in values], digits)
    return cells[: len(cells) // 2], cells[len(cells) // 2 :]


def statistics(values: Iterable[float], digits: int = 4) -> list[str]:
    """Test statistics, in which digits far behind the point carry no news."""
    return column([round(float(value), digits - 1) for value in values], digits)


def measures(values: Iterable[float], digits: int = 5) -> list[str]:
    """A column of an analysis of deviance, with rounding noise shown as zero. R: `zapsmall`."""
    values = [float(value) for value in values]
    finite = [value for value in values if math.isfinite(value)]
    if all(value.is_integer() and abs(value) < 1e15 for value in finite):
        return [count(value) for value in values]
    decimals = max(2, digits - math.ceil(math.log10(max(map(abs, finite)))))
    return column([round(value, decimals) for value in values], digits)


def p_values(values: Iterable[float], digits: int = 3) -> list[str]:
    """P-values, with those below the machine's precision given as a bound. R: `format.pval`.

    >>> p_values([0.147, 1.24e-8, 0.0])
    ['0.147', '1.24e-08', '< 2e-16']
    """
    values = list(values)
    cells: dict[float, str] = {}
    for low, high in [(_SMALLEST_P, 1e-4), (1e-4, math.inf)]:
        group = [value for value in values if low <= value < high]
        cells.update(zip(group, column(group, digits), strict=True))

    # The bound is kept about as narrow as the other cells.
    width = max(map(len, cells.values()), default=0)
    digits = max(1, min(digits - 2, width - 7) if 0 < width < digits + 4 else digits - 2)
    bound = ("<" if digits == 1 and width <= 6 else "< ") + number(_SMALLEST_P, digits)
    return [bound if value < _SMALLEST_P else cells.get(value, "NA") for value in values]


def _write(value: float, spec: str) -> str:
    if math.isfinite(value):
        return format(value, spec)
    return "NA" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
