"""Adds to files/ each kind of model that writes a field which no file there has, with its answers.

Run it from tests/, as `python -m saving.make_files`. A released file is never written again.
The pickle was written with the oldest pandas allowed, which cannot read those of a later one.
"""

import json
import pickle
from pathlib import Path

from kinds import DATA, KINDS, NEW, fitted

import glmkit as gk

FILES = Path(__file__).parent / "files"


def answers(m):
    found = [*m.coef, *m.se, *m.ancillary.estimate, *m.predict(NEW, "link").to_numpy().ravel()]
    try:
        return [*found, *m.predict(NEW, "link", "confidence").std_error]
    except gk.GlmkitError:
        return found


def fields_in(value, owner=""):
    """The classes that a document names, with their fields, and the keys of its statistics."""
    if isinstance(value, list):
        return set().union(*map(fields_in, value))
    if not isinstance(value, dict):
        return set()
    owner = value.get("$", owner if owner == "statistics" else None)
    found = {(owner, key) for key in value if owner}
    return found.union(*(fields_in(own, key) for key, own in value.items()))


if __name__ == "__main__":
    learnt = "event ~ ns(x, 2) + poly(amount, 2) + cut(count, 2) + factor(id %% 2) * g"
    vanishing = "I(count * (half == repeats %% 2)) ~ x | half + I(repeats %% 2)"
    fits = {name: fitted(name) for name in reversed(KINDS)}
    fits |= {
        "learnt": gk.fit(learnt, DATA, "binomial"),
        "vanishing": gk.fit(vanishing, DATA, "poisson", subset="half >= repeats %% 2"),
        "crossed labels": gk.fit("count ~ ifelse(TRUE, x, 0) + interaction(g, half)", DATA),
        "cluster labels": fitted("poisson").robust("HC1", DATA.id),
        "log theta": gk.fit("count ~ x", DATA, gk.negative_binomial(theta="~ x")),
    }
    record, covered = FILES / "answers.json", set()
    known = json.loads(record.read_text()) if record.exists() else {}
    for name in known:
        covered |= fields_in(json.loads((FILES / name).read_text()))
    for name, m in fits.items():
        path = m.save(FILES / f"{len(known):02}_{name.replace(' ', '_')}.json")
        if (own := fields_in(json.loads(path.read_text()))) <= covered:
            path.unlink()
        else:
            known[path.name], covered = list(map(str, answers(gk.load(path)))), covered | own
    record.write_text(json.dumps(known) + "\n")
    if not (path := FILES / "format_1.pickle").exists():
        numbers = DATA[["count", "x", "id"]].reset_index(drop=True)
        path.write_bytes(pickle.dumps(gk.fit("count ~ x", numbers, "poisson").robust("HC0", "id")))
