"""Newey and West's sum of the products of scores at nearby times."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.families.slots import weighted
from glmkit.frames import Blocks
from glmkit.variances.scores import Scores


def serial_meat(scores: Scores, blocks: Blocks[Block], lags: int) -> Floats:
    whole: _Segment = blocks.reduce(partial(_series, scores, lags), partial(_joined, lags))
    return whole.meat


class _Segment(NamedTuple):
    """A run of rows: its Newey–West sum, and its first and last `lags` scores."""

    meat: Floats
    head: Floats
    tail: Floats


def _bartlett(rows: Floats, lags: int) -> Floats:
    """Σ (1 − |t − u| / (lags + 1)) s_t s_u′. Two rows share that part of their moving windows."""
    padded = np.zeros((rows.shape[1], len(rows) + 2 * lags))
    padded[:, lags:-lags] = rows.T
    windows = _moving_sums(padded, lags + 1)
    return windows @ windows.T / (lags + 1)


def _moving_sums(series: Floats, width: int) -> Floats:
    """By doubling the width. Unlike a running total, whole arrays can be added at once."""
    if width == 1:
        return series
    half = width // 2
    halves = _moving_sums(series, half)
    sums = halves[:, :-half] + halves[:, half:]
    return sums[:, :-1] + series[:, width - 1 :] if width % 2 else sums


def _series(scores: Scores, lags: int, block: Block) -> _Segment:
    def segment(chunk: Block) -> _Segment:
        rows = weighted(chunk.outcome.precision, scores.rows(chunk).T).T
        steady: Floats | float = 0.0
        if chunk.freq is not None:
            # Each repeat after the window is full of one row adds the same amount.
            repeats = np.minimum(chunk.freq, lags + 1)
            steady = (lags + 1) * (rows.T * (chunk.freq - repeats)) @ rows
            rows = rows.repeat(repeats.astype(np.intp), axis=0)
        return _Segment(_bartlett(rows, lags) + steady, rows[:lags].copy(), rows[-lags:].copy())

    repeats = 1 if block.freq is None else int(min(block.freq.max(initial=1), lags + 1))
    chunks = block._replace(origin=None).chunks(scores.size * repeats)
    return reduce(partial(_joined, lags), map(segment, chunks))


def _joined(lags: int, first: _Segment, second: _Segment) -> _Segment:
    seam = _bartlett(np.vstack([first.tail, second.head]), lags)
    across = seam - _bartlett(first.tail, lags) - _bartlett(second.head, lags)
    return _Segment(
        first.meat + second.meat + across,
        np.vstack([first.head, second.head])[:lags],
        np.vstack([first.tail, second.tail])[-lags:],
    )
