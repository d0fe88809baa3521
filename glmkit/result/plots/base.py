"""What the plots of every subject share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from glmkit.errors import LimitError
from glmkit.inference.effects.settings import MAX_GROUPS, Axis
from glmkit.model import Model

Terms = str | Iterable[str] | None
Settings = Mapping[str, Any] | None


@dataclass(frozen=True, repr=False)
class Subject:
    _model: Model
    _fit: Any

    def _of_event(self, quantity: str) -> str:
        event = self._model.stats.description.event
        return f"{quantity} of {event}" if event else quantity

    def _categories(self) -> Axis:
        family = self._model.family
        if len(family.classes) > MAX_GROUPS:
            raise LimitError(
                f"{family.response_name} has {len(family.classes):,} categories, and the plot has "
                f"room for {MAX_GROUPS}. Use plot.effect(type='mean'), or plot predict() yourself."
            )
        return Axis("outcome" if family.grouped else family.response_name, list(family.classes))
