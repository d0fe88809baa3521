"""A progress bar for long work, shown only to someone who is watching."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

Item = TypeVar("Item")

DELAY_SECONDS = 2.0


def is_watched() -> bool:
    """Whether this is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def progress(items: Iterable[Item], description: str) -> Iterator[Item]:
    """Yield the items. After two seconds, show a bar if this is a terminal or a notebook."""
    watched, total = is_watched(), len(items) if isinstance(items, Sized) else None
    deadline, remaining = time.monotonic() + DELAY_SECONDS, iter(items)
    for done, item in enumerate(remaining, 1):
        yield item
        if watched and time.monotonic() > deadline and done != total:
            from tqdm import tqdm

            yield from tqdm(remaining, description, total=total, initial=done, leave=False)
