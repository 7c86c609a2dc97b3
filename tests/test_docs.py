"""Consistency of the manual with the code."""

import re
import runpy
import tomllib
from pathlib import Path

import pytest

from earthshine import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), (file, anchor)


def test_manual_indexes_every_page_and_documents_every_command():
    readme, *manual_pages = (page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    documented_commands = set(re.findall(r"earthshine (\w+)", "".join(manual_pages)))
    assert {
        command.callback.__name__ for command in cli.app.registered_commands
    } <= documented_commands


def test_recipe_reference_matches_generated_page():
    page = runpy.run_path(str(ROOT / "docs/recipe_reference.py"))["page"]()
    assert (ROOT / "docs/recipe_reference.md").read_text() == page, "run `make docs`"


def test_architecture_page_matches_import_linter_layers():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    table = (ROOT / "docs/architecture.md").read_text().split("\n\n| Package")[1].split("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.splitlines()[2:]]
    assert sum(rows, []) == [name for layer in layers[:0:-1] for name in layer.split(" | ")]
