"""The manual names only what exists, and the source points only to pages that exist. MkDocs checks the links."""

import re
from functools import cache

import pytest

from tests.docs.reader import ROOT
from tests.fleet_bench import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FOLDERS = ("firmware_bridge", "edge_sdk", "coordinator", "benchmarks", "deploy", "examples", "scripts", "tests")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def help_of(*command):
    return cli(*command, "--help")


@each_page
def test_its_commands_and_flags_exist(page):
    for program, name, rest in re.findall(
        r"(?m)(?:`|^ *|bin/|\()(fedcoord|edge-sdk) ([a-z][a-z-]+)([^`\n#|)]*)", page.read_text()
    ):
        shown = help_of(program, name)
        if "\nCommands:" in shown and rest.strip():
            shown = help_of(program, name, rest.split()[0])
        flags = re.findall(r"--[a-z-]+", rest.partition("$(")[0])
        assert not [flag for flag in flags if not re.search(rf"{flag}(?![a-z-])", shown)], (program, name)


@each_page
def test_its_paths_and_benchmarks_exist(page):
    text = page.read_text()
    paths = re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w/.@-]*\w", text)
    for names in re.findall(r"python -m benchmarks((?: [a-z_]+)*)", text):
        paths += [f"benchmarks/{name}.py" for name in names.split()]
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_the_source_points_to_pages_that_exist():
    files = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*") if file.is_file()]
    for file in files:
        if file.suffix not in (".pyc", ".xz"):
            for page in re.findall(rb"docs/[a-z-]+\.md", file.read_bytes()):
                assert (ROOT / page.decode()).exists(), file
