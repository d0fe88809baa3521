"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import glmkit as gk
from glmkit.result.plots import Plots

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *MANUAL]
OTHER_PAGES = [ROOT / "CHANGELOG.md", *sorted(ROOT.glob("[a-z]*/README.md"))]
#: A Python block, and the text block of its output if one follows directly.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.M | re.S)
FENCED = re.compile(r"^```.*?^```$", re.M | re.S)


def read(page):
    return page.read_text("utf-8")


def label(page):
    return page.relative_to(ROOT).as_posix()


def lines(text):
    return [line.rstrip() for line in text.strip().splitlines()]


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", read(page)))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", read(page)), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(read(p))], ids=label)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace = read(page), {"__name__": "__main__"}
    try:
        for example in EXAMPLE.finditer(text):
            code, shown = example.groups()
            # The padding makes a traceback give the page's own line numbers.
            padding = "\n" * text.count("\n", 0, example.start(1))
            exec(compile(padding + code, page, "exec"), namespace)
            printed = capsys.readouterr().out
            if shown is not None:
                assert lines(printed) == lines(shown)
    finally:
        plt.close("all")


def test_the_readme_shows_the_output_of_its_first_example():
    assert EXAMPLE.search(read(README))[2]


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=label)
def test_relative_links_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {label(page) for page in MANUAL} <= set(links(README))


MEMBERS = {name: getattr(gk, name) for name in gk.__all__} | public(gk.Fit)
MEMBERS |= {f"plot.{name}": member for name, member in public(Plots).items()}
MEMBERS |= {f"datasets.{name}": getattr(gk.datasets, name) for name in gk.datasets.__all__}


@pytest.mark.parametrize("name", MEMBERS)
def test_the_api_page_gives_every_name_with_its_arguments(name):
    member, page = MEMBERS[name], read(ROOT / "docs" / "api.md")
    if not inspect.isfunction(member):
        assert re.search(rf"`(gk\.)?{name}[`.]", page)
        return
    signature = inspect.signature(member)
    parameters = signature.parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    written = str(inspect.Signature(bare)).replace("'", '"')
    assert f"{name}{written}`" in page


def test_the_api_page_lists_every_data_set():
    page = read(ROOT / "docs" / "api.md")
    assert [name for name in gk.datasets.available().index if f"`{name}`" not in page] == []
