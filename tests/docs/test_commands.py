"""The commands of the README, the starting pages and the install page, typed into real shells as they stand there."""

import json
import re
import shutil
from urllib.request import urlopen

import pytest

from benchmarks.processes import free_ports, wait_for
from tests.docs.reader import PATIENCE_S, ROOT, blocks, clone

pytestmark = pytest.mark.slow


def test_the_readme(terminal, tmp_path):
    [commands] = blocks("README.md")
    demo, meter, tests = commands.splitlines()
    assert tests.startswith("scripts/test ")  # That is what runs this.
    shell = terminal(folder := clone(tmp_path / "clone"))

    printed = shell.run(demo.replace("scripts/demo", "scripts/demo --json demo.json"))
    steps = ["Capture", "Image", "Head", "Soft labels", "Secret shares", "Distillation", "The model on every meter"]
    assert re.findall(r"(?m)^\d\. ([\w ]+)", printed) == steps
    assert "simulated" in printed and (folder / "fedcoord-demo.png").stat().st_size > 20_000
    together, alone = json.loads((folder / "demo.json").read_text())["results"]
    assert (together["method"], alone["method"]) == ("heads", "local")
    assert together["accuracy"] > alone["accuracy"] + 0.1

    [address] = re.findall(r"http://127\.0\.0\.1:\d+", shell.start(meter, until="event 1"))
    with urlopen(address) as page:
        assert page.headers.get_content_type() == "text/html"


def test_the_householders_start(installed, tmp_path):
    install, meter, label, correct, own_file = blocks("docs/start-home.md")
    first, second = installed(install)

    assert "unknown 1" in first.start(meter, until="Fridge (example)")
    assert "Event 1 is Kettle" in second.run(label)
    assert "Water boiler" in second.run(correct)
    assert "Water boiler" not in second.run("edge-sdk label --state trial")
    assert "is simulated" in second.run("edge-sdk doctor --state trial")

    rows = ["time,watts"]
    for minute in range(24 * 60):
        baking = 18 * 60 + 40 <= minute < 19 * 60 + 40
        rows.append(f"2026-03-01 {minute // 60:02}:{minute % 60:02},{100 + minute % 3 + 2400 * baking}")
    (tmp_path / "readings.csv").write_text("\n".join(rows))
    second.run(own_file)
    heading, day = (line.split(",") for line in (tmp_path / "energy.csv").read_text().splitlines())
    assert float(day[heading.index("Oven (kWh)")]) == pytest.approx(2.4, rel=0.2)


def test_the_operators_start(installed):
    install, serve, join, watch, stop = blocks("docs/start-fleet.md")
    first, second = installed(install)

    first.start(serve, until="admits a meter")
    second.run(join)

    def state():
        return json.loads(second.run("sleep 5; fedcoord status --state fleet --json").removesuffix("<done>\n"))

    wait_for(lambda: sum(bool(meter["model"]) for meter in state()["meters"]) == 5, PATIENCE_S)
    assert state()["round_counts"] == {"complete": 8}
    printed = second.run(watch)
    assert "heads needs about 150" in printed and "in use" in printed and "house5" in printed
    second.run(f"{stop}\nwait")


def test_the_researchers_start(installed, tmp_path):
    install, experiment, examples = blocks("docs/start-research.md")
    shell, _ = installed(install)

    def rows(printed):
        return {line.strip("* ").split()[0] for line in printed.splitlines() if "±" in line}

    assert rows(shell.run(experiment)) >= {"ridge", "fedavg", "local"}
    assert "fedavg" in (tmp_path / "report.html").read_text()
    printed = shell.run(examples)
    assert "ridge: accuracy" in printed and rows(printed) >= {"scaffold", "fedavg"}


def test_the_programmers_start(installed, tmp_path):
    install, serve, run = blocks("docs/start-sdk.md")
    first, second = installed(install)
    (tmp_path / "my_meter.py").write_text("\n".join(blocks("docs/start-sdk.md", "python")))

    # The operator's test may be taking the default port at this moment.
    first.start(f"{serve.strip()} --listen 127.0.0.1:{free_ports(1)}", until="admits a meter")
    printed = second.run(run)
    assert "(3, 32, 32)" in printed and "'Laptop']" in printed
    assert re.search(r"\+\d+ W: Kettle", printed) and "mine" in printed
    assert "going on without" not in printed


@pytest.mark.parametrize("origin", ["git", "wheel"])
def test_the_meter_and_the_demo_run_outside_the_checkout(origin, terminal, tmp_path):
    from_git, from_wheel, *_on_a_board = blocks("docs/install.md")
    folder, shell = clone(tmp_path / "clone"), terminal()
    shell.run("python3 -m venv venv\n. venv/bin/activate\ncd clone")
    if origin == "git":
        shell.run("git init -q\ngit add .\ngit -c user.name=test -c user.email=test@localhost commit -qm test\ncd ..")
        shell.run(from_git.replace("URL", f"file://localhost{folder}"))  # Older pips want a host.
    else:
        shell.run(f"{from_wheel}\ncd ..")
    shutil.rmtree(folder)

    [site] = tmp_path.glob("venv/lib/python*/site-packages")
    for package in ("firmware_bridge", "edge_sdk", "coordinator"):
        ours = [file.relative_to(ROOT) for file in (ROOT / package).rglob("*.*") if file.suffix != ".pyc"]
        assert not [file for file in ours if not (site / file).exists()]
    assert "Vacuum (example)" in shell.run("edge-sdk run --source simulated:1 --page off")
    assert "The model on every meter" in shell.run("fedcoord demo simulated:5 --method ridge")
