"""The shipped data sets, and the download of one that is not shipped."""

import dataclasses
import gc
import hashlib
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pandas as pd
import pytest

from glmkit import datasets
from glmkit.errors import GlmkitError

DATA = Path(__file__).parents[1] / "data"
ROWS = {
    "airquality": 153,
    "alligators": 8,
    "birthwt": 189,
    "endometrial": 79,
    "epil": 236,
    "esoph": 88,
    "housing": 72,
    "infert": 248,
    "insurance": 64,
    "menarche": 25,
    "oats": 72,
    "mgus2": 1384,
    "ohio": 2148,
    "pneumo": 8,
    "quine": 146,
    "seatbelts": 192,
    "sleepstudy": 180,
    "trees": 31,
    "veteran": 137,
    "warpbreaks": 54,
    "wine": 72,
}
MADE_UP = b"impair  ses  life\n  4  0  7\n  1  1  2\n"


def test_every_file_is_listed_and_credited():
    assert {path.stem for path in DATA.glob("*.csv")} == set(ROWS)
    assert set(datasets.available().index) == {*ROWS, "mental"}
    credits = (DATA / "README.md").read_text("utf-8")
    assert all(f"`{name}`" in credits for name in datasets.available().index)


@pytest.mark.parametrize("name", ROWS)
def test_a_set_loads_whole_with_all_text_as_categories(name):
    frame = datasets.load(name)
    assert len(frame) == ROWS[name]
    assert frame.isna().equals(pd.read_csv(DATA / f"{name}.csv").isna())
    assert frame.select_dtypes(exclude=["number", "category"]).columns.empty
    for _, column in frame.select_dtypes("category").items():
        assert column.value_counts().min() > 0


def test_categories_keep_their_order():
    wine, housing = datasets.load("wine"), datasets.load("housing")
    assert wine.rating.cat.ordered and housing.Sat.cat.ordered
    assert wine.rating.value_counts(sort=False).tolist() == [5, 22, 26, 12, 7]
    assert housing.groupby("Sat", observed=True).Freq.sum().tolist() == [567, 446, 668]
    race = datasets.load("birthwt").race.value_counts(sort=False)
    assert list(race.items()) == [("white", 96), ("black", 26), ("other", 67)]


def test_the_seat_belt_law_starts_in_february_1983():
    first = datasets.load("seatbelts").query("law == 1").iloc[0]
    assert (first.year, first.month) == (1983, 2)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(GlmkitError, match="Did you mean 'birthwt'"):
        datasets.load("birthwgt")


def test_the_mental_impairment_data():
    if not Path(os.environ.get("GLMKIT_DATA", DATA), "Mental.dat").exists():
        pytest.skip("GLMKIT_DATA does not name a folder that holds Mental.dat")
    assert datasets.load("mental").impair.value_counts(sort=False).tolist() == [12, 12, 7, 9]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file that a loopback server offers as "mental", which is cached in tmp_path/cache."""
    (tmp_path / "Mental.dat").write_bytes(MADE_UP)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        entry = dataclasses.replace(
            datasets._DATASETS["mental"],
            url=f"http://127.0.0.1:{server.server_port}/Mental.dat",
            sha256=hashlib.sha256(MADE_UP).hexdigest(),
        )
        monkeypatch.setitem(datasets._DATASETS, "mental", entry)
        monkeypatch.setenv("GLMKIT_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "Mental.dat"
        server.shutdown()


def test_a_download_is_cached(served):
    first = datasets.load("mental")
    assert first.life.tolist() == [7, 2] and first.impair.cat.ordered
    served.unlink()
    assert datasets.load("mental").equals(first)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"other")])
def test_a_failed_download_says_where_to_get_and_put_the_file(served, spoil):
    spoil(served)
    with pytest.raises(GlmkitError) as caught:
        datasets.load("mental")
    cached = served.parent / "cache" / "Mental.dat"
    for part in [datasets._DATASETS["mental"].url, str(cached), "GLMKIT_DATA"]:
        assert part in str(caught.value)
    assert not cached.exists()
    # pooch leaves a failed response open, and its warning must not fall on a later test.
    del caught
    gc.collect()
