"""Adds to files/ a saved model of each kind that it lacks, with what that model answered.

Run it from tests/, as `python -m saving.make_files`. A released file is never written again.
"""

import json
import pickle
from pathlib import Path

from kinds import DATA, NEW, fitted

import glmkit as gk

FILES = Path(__file__).parent / "files"
KEPT = ["weibull", "robust", "separated", "aliased", "scale", "two absorbed", "strata", "gee"]
KEPT += ["smooth"]


def answers(m):
    link = m.predict(NEW, "link", "confidence")
    return [*m.coef, *m.se, *link.estimate, *link.std_error]


if __name__ == "__main__":
    learnt = "event ~ ns(x, 2) + poly(amount, 2) + cut(count, 2) + factor(id %% 2) * g"
    fits = {name: fitted(name) for name in KEPT} | {"learnt": gk.fit(learnt, DATA, "binomial")}
    record = FILES / "answers.json"
    known = json.loads(record.read_text()) if record.exists() else {}
    for name, m in fits.items():
        if not (path := FILES / f"{name.replace(' ', '_')}.json").exists():
            known[m.save(path).name] = list(map(str, answers(m)))
    record.write_text(json.dumps(known) + "\n")
    if not (path := FILES / "format_1.pickle").exists():
        numbers = DATA[["count", "x", "id"]].reset_index(drop=True)
        path.write_bytes(pickle.dumps(gk.fit("count ~ x", numbers, "poisson").robust("HC0", "id")))
