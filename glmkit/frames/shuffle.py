"""Send pieces of every partition to their targets, in far fewer tasks than one for each pair."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from itertools import pairwise

from dask.delayed import Delayed, delayed

from glmkit.frames.fingerprints import added
from glmkit.frames.partitions import Part

#: The most ways in which one round splits a part. Each further round moves the pieces again.
_WAYS = 16


def exchanged(parts: list[Delayed], targets: range) -> list[Delayed]:
    """A part for each target, from parts of (target, piece) pairs. Pieces keep their order."""
    if len(targets) == 1:
        return [delayed(_together)(*parts)]
    rounds = math.ceil(math.log(len(targets), _WAYS))
    ways = math.ceil(len(targets) ** (1 / rounds))
    step, found = math.ceil(len(targets) / ways), []
    for first in range(0, len(targets), step):
        own = targets[first : first + step]
        chosen = [delayed(_for_targets)(part, own.start, own.stop) for part in parts]
        if len(own) > 1:
            starts = range(0, len(chosen), ways)
            chosen = [delayed(_together)(*chosen[at : at + ways]) for at in starts]
        found += exchanged(chosen, own)
    return found


def neighbours_together(parts: list[Delayed], targets: range) -> list[Delayed]:
    """A part for each target, from a run of the parts."""
    ends = [len(parts) * k // len(targets) for k in range(len(targets) + 1)]
    return [delayed(_together)(*parts[start:stop]) for start, stop in pairwise(ends)]


def _for_targets(part: Part, start: int, stop: int) -> Part:
    # The fingerprint goes to the first target, so the parts' still add up to that of the frame.
    items = [pair for pair in part.items if start <= pair[0] < stop]
    return Part(items, part.error, {} if start else part.rows)


def _together(*parts: Part) -> Part:
    whole = Part.of(lambda: [pair for part in parts for pair in part.get()])
    return replace(whole, rows=functools.reduce(added, (part.rows for part in parts)))
