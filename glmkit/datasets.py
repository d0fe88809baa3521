"""Classic data sets, with their categories in the right order. data/README.md credits each."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from glmkit.errors import DataError, require_choice

__all__ = ["available", "load"]

_PACKAGE = Path(__file__).parent
# A wheel holds the files inside the package, and a checkout holds them beside it.
_FOLDER = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"


@dataclass(frozen=True)
class _Dataset:
    description: str
    formula: str
    family: str
    categories: Mapping[str, pd.CategoricalDtype] = field(default_factory=dict)
    # A set that is not glmkit's to ship is a space-separated file at its author's address.
    url: str | None = None
    sha256: str | None = None


def _nominal(*levels: str | int) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(list(levels))


def _ordered(*levels: str | int) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(list(levels), ordered=True)


_DATASETS = {
    "airquality": _Dataset(
        "Daily ozone and weather in New York, with missing values",
        "Ozone ~ Solar.R + Wind + Temp",
        "gamma",
    ),
    "alligators": _Dataset(
        "Counts of alligators by main food, lake and size",
        "cbind(Fish, Invertebrate, Reptile, Bird, Other) ~ size + lake",
        "multinomial",
        {
            "lake": _nominal("Hancock", "Oklawaha", "Trafford", "George"),
            "size": _nominal("<=2.3", ">2.3"),
        },
    ),
    "birthwt": _Dataset(
        "Risk factors for low birth weight",
        "low ~ age + lwt + race + smoke",
        "binomial",
        {"race": _nominal("white", "black", "other")},
    ),
    "endometrial": _Dataset(
        "Histology grade of endometrial cancer, separated by NV", "HG ~ NV + PI + EH", "binomial"
    ),
    "epil": _Dataset(
        "Seizure counts over four periods; correlated within subject",
        "y ~ lbase + trt + lage + V4",
        "poisson",
        {"trt": _nominal("placebo", "progabide")},
    ),
    "esoph": _Dataset(
        "Oesophageal cancer cases and controls by age, alcohol and tobacco",
        "cbind(ncases, ncontrols) ~ agegp + alcgp + tobgp",
        "binomial",
        {
            "agegp": _ordered("25-34", "35-44", "45-54", "55-64", "65-74", "75+"),
            "alcgp": _ordered("0-39g/day", "40-79", "80-119", "120+"),
            "tobgp": _ordered("0-9g/day", "10-19", "20-29", "30+"),
        },
    ),
    "housing": _Dataset(
        "Satisfaction with housing in Copenhagen; fit with freq='Freq'",
        "Sat ~ Infl + Type + Cont",
        "cumulative",
        {
            "Sat": _ordered("Low", "Medium", "High"),
            "Infl": _nominal("Low", "Medium", "High"),
            "Type": _nominal("Tower", "Apartment", "Atrium", "Terrace"),
            "Cont": _nominal("Low", "High"),
        },
    ),
    "infert": _Dataset(
        "Matched case-control study of infertility after abortion",
        "case ~ spontaneous + induced + strata(stratum)",
        "binomial",
        {"education": _nominal("0-5yrs", "6-11yrs", "12+ yrs")},
    ),
    "insurance": _Dataset(
        "Car insurance claims and numbers of policy holders",
        "Claims ~ District + Group + Age + offset(log(Holders))",
        "poisson",
        {
            "District": _nominal(1, 2, 3, 4),
            "Group": _ordered("<1l", "1-1.5l", "1.5-2l", ">2l"),
            "Age": _ordered("<25", "25-29", "30-35", ">35"),
        },
    ),
    "menarche": _Dataset(
        "Girls in Warsaw who had reached menarche, by age",
        "cbind(Menarche, Total - Menarche) ~ Age",
        "binomial",
    ),
    "mental": _Dataset(
        "Mental impairment, life events and social status; downloaded on first use",
        "impair ~ life + ses",
        "cumulative",
        {"impair": _ordered(1, 2, 3, 4)},
        url="https://raw.githubusercontent.com/alanagresti/categorical-data/"
        "e942a436fe3bbacecb7c6817651418a600c2ba5e/Mental.dat",
        sha256="a27271f0865d258f3cdca8f96b8706c7871948420b76cad5e13e90109e9e7773",
    ),
    "oats": _Dataset(
        "Split-plot trial of oats: varieties (V) on the plots of blocks (B), nitrogen (N) within",
        "Y ~ N * V + (1 | B / V)",
        "gaussian",
        {
            "B": _nominal("I", "II", "III", "IV", "V", "VI"),
            "V": _nominal("Golden.rain", "Marvellous", "Victory"),
            "N": _nominal("0.0cwt", "0.2cwt", "0.4cwt", "0.6cwt"),
        },
    ),
    "mgus2": _Dataset(
        "Months to malignancy and to death in patients with monoclonal gammopathy",
        "Surv(futime, death) ~ age + sex + hgb",
        "cox",
        {"sex": _nominal("F", "M")},
    ),
    "ohio": _Dataset(
        "Children's wheeze at four ages; correlated within id", "resp ~ age + smoke", "binomial"
    ),
    "pneumo": _Dataset(
        "Counts of coal miners by severity of pneumoconiosis",
        "cbind(normal, mild, severe) ~ log(exposure.time)",
        "cumulative",
    ),
    "quine": _Dataset(
        "Days absent from school in New South Wales",
        "Days ~ Eth + Sex + Age + Lrn",
        "negative_binomial",
        {
            "Eth": _nominal("A", "N"),
            "Sex": _nominal("F", "M"),
            "Age": _nominal("F0", "F1", "F2", "F3"),
            "Lrn": _nominal("AL", "SL"),
        },
    ),
    "seatbelts": _Dataset(
        "Monthly road casualties in Great Britain, 1969 to 1984",
        "DriversKilled ~ law + PetrolPrice + factor(month)",
        "poisson",
    ),
    "sleepstudy": _Dataset(
        "Reaction times of 18 subjects over days of short sleep",
        "Reaction ~ Days + (Days | Subject)",
        "gaussian",
    ),
    "trees": _Dataset(
        "Diameter, height and volume of black cherry trees",
        "log(Volume) ~ log(Girth) + log(Height)",
        "gaussian",
    ),
    "veteran": _Dataset(
        "Survival in a trial of two treatments for lung cancer",
        "Surv(time, status) ~ karno + celltype",
        "weibull",
        {"celltype": _nominal("squamous", "smallcell", "adeno", "large")},
    ),
    "warpbreaks": _Dataset(
        "Breaks in yarn during weaving",
        "breaks ~ wool * tension",
        "quasipoisson",
        {"wool": _nominal("A", "B"), "tension": _nominal("L", "M", "H")},
    ),
    "wine": _Dataset(
        "Bitterness of wine, rated by nine judges",
        "rating ~ temp + contact",
        "cumulative",
        {
            "rating": _ordered(1, 2, 3, 4, 5),
            "temp": _nominal("cold", "warm"),
            "contact": _nominal("no", "yes"),
            "bottle": _nominal(*range(1, 9)),
            "judge": _nominal(*range(1, 10)),
        },
    ),
}


def available() -> pd.DataFrame:
    """The data sets by name, each with a description and a model that suits it. R: `data()`.

    >>> available().loc["wine", "formula"]
    'rating ~ temp + contact'
    """
    return pd.DataFrame(
        [(entry.description, entry.formula, entry.family) for entry in _DATASETS.values()],
        index=pd.Index(list(_DATASETS), name="name"),
        columns=["description", "formula", "family"],
    )


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a data set, with R's factors as Categoricals. R: `data(name)`.

    "mental" is downloaded from its author once, into the folder that the environment variable
    GLMKIT_DATA names, or else the user's cache. All the others come with glmkit.

    >>> load("housing")["Sat"].cat.categories.tolist()
    ['Low', 'Medium', 'High']
    """
    require_choice("data set", name, _DATASETS)
    entry = _DATASETS[name]
    if entry.url is None:
        frame = pd.read_csv(_FOLDER / f"{name}.csv")
    else:
        frame = pd.read_csv(_fetch(name, entry.url, entry.sha256), sep=r"\s+")
    return frame.astype(entry.categories)


def _fetch(name: str, url: str, sha256: str | None) -> Path:
    with warnings.catch_warnings():
        # Its progress bar, which goes unused, complains in a notebook that lacks widgets.
        warnings.filterwarnings("ignore", "IProgress not found")
        import pooch

    filename = url.rpartition("/")[2]
    cache = pooch.create(
        pooch.os_cache("glmkit"),
        base_url="",
        env="GLMKIT_DATA",
        registry={filename: sha256},
        urls={filename: url},
    )
    try:
        return Path(cache.fetch(filename))
    except (OSError, ValueError) as error:
        raise DataError(
            f"The data set {name!r} does not come with glmkit, and its download failed. "
            f"Get {url} and save it as {cache.abspath / filename}, or set the environment "
            f"variable GLMKIT_DATA to a folder that holds it. The cause: {error}"
        ) from error
