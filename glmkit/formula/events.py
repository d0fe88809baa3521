"""Labels that say for themselves which outcome is the event."""

from __future__ import annotations

import re
from collections.abc import Sequence

from glmkit.errors import DataError
from glmkit.frames.text import examples, spelt_numbers

_NEGATIONS = frozenset({"no", "not", "non", "never"})
#: 1 for a word that names the event, and 0 for one that names its absence.
_ANSWERS = {
    **dict.fromkeys(["yes", "y", "true", "case", "cases", "positive", "pos", "present"], 1),
    **dict.fromkeys(["n", "false", "control", "controls", "negative", "neg", "absent"], 0),
}
#: These settle only a status. A binomial model may as well be one of surviving.
_STATUSES = {
    **dict.fromkeys(["event", "dead", "died", "death", "deceased", "failed", "failure"], 1),
    **dict.fromkeys(["censored", "censor", "alive", "living", "survived"], 0),
}


def named_events(labels: Sequence[str], *, status: bool = False) -> list[bool] | None:
    """Whether each of one or two labels is the event, or None if they do not say.

    >>> named_events(["case", "control"]), named_events(["1. Ill", "2. Not ill"])
    ([True, False], [True, False])
    """
    if len(labels) not in (1, 2):
        return None
    if (numbers := spelt_numbers(labels)) is not None:
        coded = {*numbers} <= {0, 1} or {*numbers} == {1, 2}
        return [bool(number == max(1, *numbers)) for number in numbers] if coded else None
    # Stata's numlabel, and many codebooks, put the code before the words.
    words = [re.findall(r"[^\W_]+", re.sub(r"^\W*\d+", "", label.casefold())) for label in labels]
    answers = [_answer(label, _ANSWERS | _STATUSES if status else _ANSWERS) for label in words]
    if len(labels) == 2:
        for this, other in (0, 1), (1, 0):
            denial = answers[other] == 0 and words[other][1:] == words[this]
            if answers[this] is None and (denial or (status and words[other] == ["censored"])):
                answers[this] = 1
    if None in answers or len({*answers}) < len(answers):
        return None
    return [answer == 1 for answer in answers]


def _answer(words: list[str], known: dict[str, int]) -> int | None:
    if words[:1] == ["yes"]:
        return 1
    if words and words[0] in _NEGATIONS:
        # "Not censored" is the event.
        return int(known.get(" ".join(words[1:])) == 0)
    return known.get(" ".join(words))


def status_events(name: str, labels: Sequence[str]) -> list[str]:
    """Which labels of a survival status stand for the event."""
    events = named_events(labels, status=True)
    if events is None:
        example = labels[-1] if labels else "dead"
        raise DataError(
            f"The status {name} has the labels {examples(labels)}, which do not say what the event "
            f'is. Make it a condition, such as {name} == "{example}", with the event\'s label.'
        )
    return [label for label, is_event in zip(labels, events, strict=True) if is_event]
