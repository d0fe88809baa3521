"""What a mixed model keeps between its passes over one set of rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.components import Components
from glmkit.design.groups import in_shards, totals_by_group
from glmkit.design.likelihood import Block, Likelihood
from glmkit.frames import Blocks, LocalBlocks
from glmkit.objectives.mixed.groupings import Groupings, compacted
from glmkit.objectives.mixed.rows import Rows


class Workspace:
    """All that it keeps only saves time, so a copy starts afresh."""

    def __init__(
        self, blocks: Blocks[Block], components: Components, likelihood: Likelihood
    ) -> None:
        self.blocks, self._components, self.likelihood = blocks, components, likelihood
        #: The last parameters, their modes, and the modes' derivatives if those are known.
        self.last: tuple[Floats, Floats] | None = None
        self.sensitivity: Floats | None = None
        self.kept: dict[str, Any] = {}
        #: Advanced at each pass, to show progress.
        self.passes: Iterator[int] = count()

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, (self.blocks, self._components, self.likelihood)

    @property
    def shards(self) -> Blocks[Workspace]:
        """One for each run of whole groups. Rows in memory are all one."""
        if self.blocks.in_memory:
            return LocalBlocks([self])
        if "shards" not in self.kept:
            (sizes,) = totals_by_group(self.blocks, [lambda _: None])
            own = partial(Workspace, components=self._components, likelihood=self.likelihood)
            self.kept["shards"] = in_shards(self.blocks, sizes, own)
        shards: Blocks[Workspace] = self.kept["shards"]
        return shards

    @cached_property
    def listed(self) -> list[Block]:
        return self.blocks.collect(lambda block: block)

    @cached_property
    def groupings(self) -> Groupings:
        """With the rows in their own order."""
        each = zip(*(block.groups for block in self.listed), strict=True)
        found = [compacted(np.concatenate([group.codes for group in groups])) for groups in each]
        widths = [len(grouping.effects) for grouping in self._components.groupings]
        return Groupings([codes for _, codes in found], [len(keys) for keys, _ in found], widths)

    @cached_property
    def rows(self) -> Rows:
        return Rows(self.likelihood, self.listed, self.groupings)
