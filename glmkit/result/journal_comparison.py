"""The regression tables of several fits, merged into one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from glmkit.inference.effects.variables import in_terms
from glmkit.report.journal import Layout, Row
from glmkit.result.journal import Options, layout


def merged(fits: Mapping[str, Any], terms: Sequence[str] | None, options: Options) -> Layout | None:
    """A row is blank where a fit lacks it. None if no fit has a variable to show."""
    layouts = {label: _own(fit, terms, options) for label, fit in fits.items()}
    shown = [each for each in layouts.values() if each]
    if not shown:
        return None
    by_variable: dict[str, dict[tuple[str, ...], dict[int, Row]]] = {}
    notes: dict[str, list[str]] = {}
    for k, (label, own) in enumerate(layouts.items()):
        for path, row in _paths(own.rows if own else []):
            by_variable.setdefault(row.variable, {}).setdefault(path, {})[k] = row
        for note in own.notes if own else []:
            notes.setdefault(note, []).append(str(label))
    return replace(
        shown[0],
        rows=[_joined(own, len(fits)) for paths in by_variable.values() for own in paths.values()],
        fits=[str(label) for label in fits],
        measures=[own.measures[0] if own else "" for own in layouts.values()],
        notes=[
            note if len(labels) == len(shown) else f"{', '.join(labels)}: {note}"
            for note, labels in notes.items()
        ],
    )


def _own(fit: Any, terms: Sequence[str] | None, options: Options) -> Layout | None:
    spec, coefficients = fit._estimates.spec, fit._estimates.coefficients
    names = present = in_terms(spec)
    if terms is not None:
        owners = [k for name in terms for k in coefficients.term[coefficients.matching(name)]]
        names = [name for k in owners for name in present if name in spec.terms[k].data_columns]
    # A setting may be for a variable that only another fit has.
    values, at = (
        {k: v for k, v in given.items() if k in present} if isinstance(given, Mapping) else given
        for given in (options.values, options.at)
    )
    return layout(fit, names, None, replace(options, values=values, at=at)) if names else None


def _paths(rows: Sequence[Row]) -> Iterator[tuple[tuple[str, ...], Row]]:
    """Each row, with the labels of the headings above it and its own."""
    path: tuple[str, ...] = ()
    for row in rows:
        path = (*path[: row.depth], row.label)
        yield path, row


def _joined(rows: Mapping[int, Row], count: int) -> Row:
    """Counts are shown where the fits agree on them."""
    first, *rest = rows.values()
    agreed = {
        name: own if all(getattr(row, name) == own for row in rest) else math.nan
        for name, own in [("n", first.n), ("events", first.events)]
    }
    entries = [rows[k].entries[0] if k in rows else None for k in range(count)]
    return first._replace(entries=entries, n=agreed["n"], events=agreed["events"])
