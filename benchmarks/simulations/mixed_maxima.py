"""glmkit's maximum against lme4's, glmmTMB's and clmm's, on random mixed models.

Each pair of fits uses the same approximation. It needs Rscript with those packages.

    python benchmarks/simulations/mixed_maxima.py [problems] [folder]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import glmkit as gk

FAMILIES = ["gaussian", "binomial", "poisson", "negative_binomial", "gamma", "cumulative"]
TERMS = ["(1 | a)", "(x | a)", "(1 | a) + (0 + x | a)", "(1 | a / b)", "(1 | a) + (1 | c)"]
#: The peers stop searching, and stop finding the modes, at about this error in the log-likelihood.
TOLERANCE = 1e-4


def data(family: str, rng: np.random.Generator) -> pd.DataFrame:
    """Few and unequal groups, with variances that are often zero or nearly so."""
    groups = int(rng.choice([5, 10, 30]))
    a = np.arange(groups).repeat(rng.integers(3, rng.choice([8, 25]), groups))
    rows = len(a)
    b, c, x = rng.integers(3, size=rows), rng.integers(7, size=rows), rng.normal(size=rows)

    def effects(codes: np.ndarray) -> np.ndarray:
        return rng.choice([0, 0.2, 0.6, 1.2]) * rng.normal(size=codes.max() + 1)[codes]

    eta = 0.3 + 0.5 * x + effects(a) + effects(a) * x / 2 + effects(3 * a + b) / 2 + effects(c)
    responses = {
        "gaussian": lambda: eta + rng.normal(size=rows),
        "binomial": lambda: 1 * (eta + rng.logistic(size=rows) > 0),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, rows)),
        "gamma": lambda: rng.gamma(3, np.exp(eta) / 3),
        "cumulative": lambda: np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1.5]),
    }
    labels = {
        name: [f"{name}{k}" for k in codes] for name, codes in zip("abc", (a, b, c), strict=True)
    }
    return pd.DataFrame({"y": responses[family](), "x": x + rng.choice([0, 3]), **labels})


def problem(number: int, folder: Path) -> dict[str, object]:
    rng, family = np.random.default_rng(number), FAMILIES[number % len(FAMILIES)]
    # clmm takes one term for each grouping.
    terms = rng.choice([t for t in TERMS if family != "cumulative" or "0 +" not in t])
    scalar = terms == TERMS[0] and family in ("binomial", "cumulative")
    points = int(rng.choice([1, 3, 9])) if scalar else 1
    method = str(rng.choice(["reml", "ml"])) if family == "gaussian" else "ml"
    formula, frame = f"y ~ x + {terms}", data(family, rng)
    frame.to_csv(folder / f"{number}.csv", index=False)
    asked = {"number": number, "family": family, "formula": formula, "method": method}
    try:
        chosen = gk.gamma("log") if family == "gamma" else family
        m = gk.fit(formula, frame, chosen, method=method, quadrature=points)
    except gk.GlmkitError as error:
        return {**asked, "points": points, "status": type(error).__name__, "glmkit": np.nan}
    return {**asked, "points": points, "status": m.status, "glmkit": m.loglik}


def main(count: int, folder: Path) -> None:
    table = folder / "problems.csv"
    pd.DataFrame([problem(number, folder) for number in range(count)]).to_csv(table, index=False)
    subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
    found = pd.read_csv(table).eval("gain = glmkit - peer")
    counts = {
        "problems": 1,
        "on boundary": found.status == "boundary",
        "higher": found.gain > TOLERANCE,
        "lower": found.gain < -TOLERANCE,
        "glmkit failed": found.glmkit.isna(),
        "peer failed": found.peer.isna(),
    }
    print(found[["family"]].assign(**counts).groupby("family").sum().to_string())
    print(found[counts["lower"] | counts["glmkit failed"]].to_string())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 360, Path([*sys.argv[2:], scratch][0]))
