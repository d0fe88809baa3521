"""What a summary shows of random effects."""

from __future__ import annotations

import math
from collections.abc import Iterator

from glmkit.model import Estimates
from glmkit.report import numbers
from glmkit.report.table import Block, Lines, Table


def random_blocks(model: Estimates) -> Iterator[Block]:
    """The variance components, laid out as lme4 does, and then the groups."""
    if not (components := model.encoder.random):
        return
    values = {name: value for name, (value, _) in model.ancillary.items()}
    labels, deviations, correlations = [], [], []
    for grouping in components.groupings:
        for k, effect in enumerate(grouping.effects):
            labels.append(["" if k else grouping.name, effect])
            deviations.append(values[f"sd({effect}|{grouping.name})"])
            names = (f"cor({other},{effect}|{grouping.name})" for other in grouping.effects[:k])
            found = [values[name] for name in names if name in values]
            correlations.append(" ".join("NA" if math.isnan(r) else f"{r:5.2f}" for r in found))
    if "sigma" in values and model.family.least_squares:
        labels.append(["Residual", ""])
        deviations.append(values["sigma"])
        correlations.append("")
    header = ["Groups", "Name", "Variance", "Std. Dev.", *["Corr"] * any(correlations)]
    columns = numbers.column([sd**2 for sd in deviations], 4), numbers.column(deviations, 4)
    cells = zip(labels, *columns, correlations, strict=True)
    rows = [[*label, *rest][: len(header)] for label, *rest in cells]
    yield Table(header, rows, title="Random effects:", left=(0, 1))
    counts = (f"{each.name}, {numbers.count(each.levels)}" for each in components.groupings)
    lines = [f"Number of groups: {'; '.join(counts)}"]
    shares = {name: icc for name, icc in model.stats.extras["icc"].items() if not math.isnan(icc)}
    if shares:
        scale = "" if model.family.least_squares else ", on the latent scale"
        listed = "; ".join(f"{name}, {share:.3f}" for name, share in shares.items())
        lines.append(f"Share of the variance (ICC){scale}: {listed}")
    yield Lines(lines)
