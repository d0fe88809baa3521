"""The rows of a guide's tables, and the data that they are run on."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

DOCS = Path(__file__).parent.parent / "docs"
REFERENCE = Path(__file__).parent / "reference"
FORMULA = "y ~ a + b + x + g"
#: The column that serves as y in each setting.
RESPONSES = {
    **dict.fromkeys(["linear", "gamma", "weibull", "weighted_weibull"], "amount"),
    **dict.fromkeys(["poisson", "quasipoisson", "negative_binomial"], "count"),
    "logistic": "event",
    "ordinal": "grade",
    "labels": "label",
}


def data(setting):
    frame = pd.read_csv(REFERENCE / "guides.csv")
    return frame.assign(y=frame[RESPONSES[setting]], **{"plot area": frame.a})


def rows(page):
    """The cells of each row of the page's tables, without the headers."""
    lines = [*(DOCS / page).read_text("utf-8").splitlines(), ""]
    return [
        [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line, following in pairwise(lines)
        if line.startswith("| ") and not following.startswith("|---")
    ]


def spans(cell):
    return [code.strip() for _, code in re.findall(r"(`+)(.+?)\1", cell)]


def by_start(table, cell):
    """The table's entry under the longest key with which the cell starts, if any."""
    keys = [key for key in table if cell.replace("`", "").startswith(key)]
    return table[max(keys, key=len)] if keys else None


def filled(code, cell):
    """The code, with $1 replaced by the cell's first code span, and so on."""
    return re.sub(r"\$(\d)", lambda number: spans(cell)[int(number[1]) - 1], code)


def thinned(result):
    """At most 16 evenly spaced numbers of a result or a list of them, read by column."""
    parts = result if isinstance(result, list | tuple) else [result]
    values = np.concatenate([np.asarray(part, float).ravel("F") for part in parts])
    return values[:: -(-len(values) // 16)]
