import ast
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

from tests.fleet_bench import cli

ROOT = Path(__file__).parents[1]
PACKAGES = ("firmware_bridge", "edge_sdk", "coordinator")
HEAVY = ("torch", "torchvision", "pyts", "scipy", "pandas")


def without(libraries, program, *words, **options):
    """Run a command as if these libraries were not installed."""
    script = f"""
import importlib.machinery, sys
find = importlib.machinery.PathFinder.find_spec
importlib.machinery.PathFinder.find_spec = lambda name, *rest: None if name in {libraries} else find(name, *rest)
from {program}.cli import main
main()
"""
    return subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True, text=True, **options)


@pytest.mark.parametrize("package", ["firmware_bridge", "edge_sdk"])
def test_the_meters_code_parses_as_python_3_10(package):
    for file in (ROOT / package).rglob("*.py"):
        ast.parse(file.read_text(), file, feature_version=(3, 10))


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_has_at_most_four_loose_modules(package):
    assert len(list((ROOT / package).glob("*.py"))) <= 4


def test_a_meter_needs_nothing_heavy(tmp_path):
    assert not [each for each in requires("edge-sdk") if each.startswith(HEAVY) and "extra" not in each]
    absent = (*HEAVY, "matplotlib", "amqtt")
    assert without(absent, "edge_sdk", "--help").returncode == 0
    run = without(absent, "edge_sdk", "run", "--source", "simulated:1", "--state", tmp_path, "--page", "127.0.0.1:0")
    assert run.returncode == 0 and "Vacuum (example)" in run.stdout


@pytest.mark.parametrize(("words", "extra"), [(["demo"], "coordinator"), (["distill"], "torch")])
def test_a_command_names_the_extra_that_it_lacks(words, extra):
    run = without((*HEAVY, "amqtt", "matplotlib", "cryptography"), "coordinator", *words)
    assert run.returncode == 1 and f'pip install ".[{extra}]"' in run.stderr and "Traceback" not in run.stderr


def test_the_demo_runs_from_a_wheel_outside_the_checkout_and_without_torch(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "tests"))
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, source], check=True
    )
    shutil.rmtree(source)
    for package in PACKAGES:
        ours = {f.relative_to(ROOT) for f in (ROOT / package).rglob("*.*") if f.suffix != ".pyc"}
        assert all((target / file).exists() for file in ours)
    run = without(
        ("torch", "pyts"),
        "coordinator",
        "demo",
        "--json",
        "out.json",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(target)},
    )
    assert run.returncode == 0, run.stderr
    together, alone = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (together["method"], alone["method"]) == ("heads", "local")
    assert together["accuracy"] > alone["accuracy"] + 0.1
    steps = ("Capture", "Image", "Head", "Soft labels", "Secret shares", "Distillation", "The model on every meter")
    assert re.findall(r"^\d\. ([\w ]+)", run.stdout, re.MULTILINE) == list(steps)
    assert "simulated" in run.stdout and (tmp_path / "fedcoord-demo.png").stat().st_size > 20_000


def test_the_docs_name_only_real_commands_flags_and_pages():
    helps = {}
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        text = page.read_text()
        for program, name, rest in re.findall(r"(?m)(?:`|^|bin/)(fedcoord|edge-sdk) ([a-z][a-z-]+)([^`\n#]*)", text):
            shown = helps.get((program, name)) or helps.setdefault((program, name), cli(program, name, "--help"))
            if "\nCommands:" in shown and rest.strip():
                shown = cli(program, name, rest.split()[0], "--help")
            assert all(flag in shown for flag in re.findall(r"--[a-z-]+", rest.partition("|")[0])), (
                page.name,
                name,
                rest,
            )
        for link in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / link).exists(), (page.name, link)
