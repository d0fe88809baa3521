"""The cohort of tests/reference/cox.R, and R's answers for it."""

import json
from pathlib import Path

import pandas as pd

R = json.loads((Path(__file__).parent / "reference/cox.json").read_text())
COHORT = pd.DataFrame(R["data"])
NEW = COHORT.iloc[[0, 1, 4]]
TIMES = [3, 10, 20.5]
