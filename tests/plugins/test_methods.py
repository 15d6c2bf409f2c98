import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from coordinator import FleetSettings, Plan, Runner, run_experiment
from coordinator.research.experiment.plugin_code import PinnedMethod
from edge_sdk import Method, Refusal, register
from edge_sdk.app.plugins import KINDS, survey, warn_of_ignored
from edge_sdk.core.model import ModelHeader
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.methods import configured, method_of
from tests.fleet_bench import blobs, cli, give_more, run_for, small_fleet, watched
from tests.plugins.bench import ROOT, install


@dataclass(frozen=True)
class Counter(Method):
    """Each meter sends how many rounds it has trained in."""

    rounds: int = 3
    fault: str = ""

    def start(self, shape, classes, rng):
        return {"seen": np.zeros(classes), "_updates": np.zeros(())}

    def sends(self, model):
        return {"count": ()}

    def train(self, model, x, y, memory, rng):
        assert "_updates" not in model
        x[:], model["seen"][:] = 0, -1  # Its own copies.
        memory["count"] = memory.get("count", 0) + 1
        return {"count": {"": memory["count"], "shape": [1, 2], "nan": np.nan}.get(self.fault, 0)}

    def update(self, model, mean):
        if self.fault == "update":
            raise KeyError("momentum")
        return {"seen": model["seen"] + mean["count"], "_updates": model["_updates"] + 1}

    def predict(self, model, x, memory):
        return np.tile(model["seen"], (len(x), 1))


@pytest.fixture
def table(tmp_path):
    rows = (f"h{n % 6},{'abc'[n % 7 % 3]},{100 * (n % 7 % 3) + 37 * n % 90},{n % 11}" for n in range(120))
    (path := tmp_path / "table.csv").write_text("\n".join(["house,appliance,size,other", *rows]))
    return path


@pytest.mark.slow
def test_the_example_is_short_and_learns_in_worker_processes(table):
    example = ROOT / "examples" / "own_method.py"
    printed = subprocess.run([sys.executable, example, table], capture_output=True, text=True, check=True).stdout
    rows = {words[0]: words for line in printed.splitlines() if "±" in line and (words := line.split())}
    assert float(rows["scaffold"][1]) > 0.6 and float(rows["fedavg"][1]) > 0.6
    assert float(rows["scaffold"][-2]) > 0 and len(example.read_text().splitlines()) < 100  # Megabytes were sent.


def test_the_secure_sum_gives_a_plugin_the_mean_of_what_meters_send(packages):
    homes = blobs(4)
    fleet = small_fleet("nearest", {}, homes)
    assert len(list(fleet.rounds())) == 1
    learner, x, y = fleet.learner("harmonics:raw"), *(np.concatenate([getattr(h, n) for h in homes]) for n in "xy")
    centres = learner.arrays["model/sums"] / learner.arrays["model/shares"][:, None]
    assert centres == pytest.approx(np.array([x[y == each].mean(axis=0) for each in range(3)]), abs=1e-3)
    assert (learner.predict(x, {}).argmax(axis=1) == y).all()


def test_state_lasts_on_both_ends_and_the_model_grows_with_the_vocabulary(restart):
    register("method", "counter", Counter)
    fleet = small_fleet("counter", {}, homes := blobs(3))
    for _ in fleet.rounds():
        for part in (fleet.simulated, *fleet.meters):
            part.restart()
    model = fleet.simulated.node.schedulers["counter"].model
    assert model.state["harmonics:raw/model/_updates"] == 3 and homes[0].x.any()
    assert fleet.learner("harmonics:raw").arrays["model/seen"] == pytest.approx([1 + 2 + 3] * 3, abs=1e-2)
    fleet.simulated.store.add_names(["d"])
    give_more(fleet, 1)
    run_for(fleet, 10)
    list(fleet.rounds())
    assert model.working_model("harmonics:raw").arrays["model/seen"] == pytest.approx([12, 12, 12, 6], abs=1e-2)


def test_a_personal_method_is_scored_with_each_meters_memory(restart, table):
    class Recall(Counter):
        personal = True

        def train(self, model, x, y, memory, rng):
            memory |= {"x": x, "y": y}
            return {"count": 0}

        def predict(self, model, x, memory):
            nearest = ((x[:, None] - memory["x"]) ** 2).sum(axis=2).argmin(axis=1) if memory else []
            return np.eye(3)[memory["y"][nearest].astype(int)] if memory else np.zeros((len(x), 3))

    register("method", "recall", Recall)
    found = next(run_experiment(table, [Plan(method=("recall",), settings={"recall": {"rounds": 1}})]))
    assert found.plan.score == "personal" and found.results[0].scores["accuracy"].mean > 0.6


def test_epsilon_adds_noise_to_a_plugins_sum(restart):
    register("method", "counter", Counter)
    fleet = small_fleet("counter", {"epsilon": 0.01, "rounds": 1}, blobs(3))
    assert list(fleet.rounds()) and abs(fleet.learner("harmonics:raw").arrays["model/seen"][0] - 1) > 1e-3


@pytest.mark.parametrize("row", ["counter", "central"])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("shape", r"train must give arrays of the shapes \{'count': \(\)\}, not \{'count': \(2,\)\}"),
        ("nan", "values of count that are not finite"),
        ("update", r"KeyError: 'momentum' \(test_methods.py, line \d+\)"),
    ],
)
def test_a_fault_in_a_method_ends_an_experiment_with_one_message(restart, table, caplog, row, fault, said):
    register("method", "counter", Counter)
    plan = Plan(method=(row, "counter")[: 1 + (row != "counter")], settings={"counter": {"fault": fault}})
    with pytest.raises(Refusal, match=f"the method counter does not work: .*{said}"):
        next(run_experiment(table, [plan]))
    assert not caplog.records


def test_a_fault_in_update_is_the_coordinators_own_and_ends_the_job(restart):
    register("method", "counter", Counter)
    fleet = small_fleet("counter", {"fault": "update"}, blobs(8)).simulated
    with pytest.raises(Refusal, match=r"on the coordinator.*the method counter does not work: KeyError: 'momentum'"):
        list(fleet.rounds(60))
    until_s = fleet.link.now + 30
    while fleet.link.now < until_s:
        fleet.link.step(fleet)
    found = watched(fleet)
    assert found["round_counts"]["failed"] == 1 and "KeyError" in found["faults"]["counter"]
    assert not any(meter["suspect"] for meter in found["meters"])


def test_a_method_that_checks_its_own_settings_keeps_the_inherited_checks(restart):
    @dataclass(frozen=True)
    class Checked(Counter):
        layer: tuple[str, int] = ("relu", 8)

        def __post_init__(self):
            assert self.layer[1] > 0

    register("method", "checked", Checked)
    assert configured("checked", {"layer": ["tanh", 4]}).layer == ("tanh", 4)
    with pytest.raises(Refusal, match="item 2: expected a whole number"):
        configured("checked", {"layer": ["tanh", "wide"]})
    with pytest.raises(Refusal, match="surviving_share must be from"):
        configured("checked", {"surviving_share": 5})


def test_the_cache_notices_a_change_of_code_a_helper_or_the_version(packages, restart, table, tmp_path):
    def fresh_trials():
        restart()
        counts = []
        runner = Runner(cache=tmp_path, progress=lambda label, done, total: counts.append(total - done))
        plan = Plan(method=("nearest", "fedavg"), settings={"fedavg": {"rounds": 1}})
        next(run_experiment(table, [plan], runner=runner))
        return max(counts, default=0)

    (helper := packages / "my_helper.py").write_text("RATE = 1\n")
    (code := packages / "my_nilm.py").write_text("from my_helper import RATE\n" + code.read_text())
    assert [fresh_trials(), fresh_trials()] == [2, 0]
    metadata = packages / "my_nilm-1.0.dist-info" / "METADATA"
    for file, old, new in ((code, "** 2", "** 4"), (helper, "1", "2"), (metadata, "1.0", "1.1")):
        file.write_text(file.read_text().replace(old, new))
        assert fresh_trials() == 1
    (packages / "own_method.py").write_text("# Another file beside it.")
    assert fresh_trials() == 0


def test_a_worker_with_other_code_or_none_says_so(packages, restart):
    pin = PinnedMethod.of("nearest")
    restart()
    pin.restore()
    with (packages / "my_nilm.py").open("a") as code:
        code.write("# Changed.\n")
    for _ in ("changed", "gone"):
        restart()
        with pytest.raises(Refusal, match="a worker lacks the method nearest"):
            pin.restore()
        shutil.rmtree(packages / "my_nilm-1.0.dist-info", ignore_errors=True)


def test_a_plugins_settings_are_checked_like_any(packages):
    assert FleetSettings.of({"method": "scaffold", "scaffold": {"epochs": 5}}).tables == {"scaffold": {"epochs": 5}}
    for values, said in [
        ({"method": "scafold"}, "did you mean 'scaffold'"),
        ({"scafold": {"epochs": 5}}, "did you mean 'scaffold'"),
        ({"scaffold": {"epoch": 5}}, "did you mean 'epochs'"),
        ({"scaffold": {"epochs": "many"}}, "epochs: expected a whole number"),
        ({"scaffold": {"version": 2}}, "cannot be set"),
        ({"methods": {"power": "scaffold"}}, "does not suit the signature power"),
    ]:
        with pytest.raises(Refusal, match=said):
            FleetSettings.of(values)
    with pytest.raises(Refusal, match="did you mean 'scaffold'"):
        Plan(method=("scafold",))


def test_faulty_plugins_get_a_message_each_and_harm_no_other(packages, table, caplog):
    child = "from my_nilm import *\n{}class Plugin(NearestMean):\n    {}"
    modules = {
        "raises": ("x = 1\n1 / 0", "ZeroDivisionError: division by zero (raises.py, line 2)"),
        "exits": ("raise SystemExit(3)", "SystemExit"),
        "unmet": ("import no_such_library", "No module named 'no_such_library'"),
        "mistyped": ("class (:", "SyntaxError"),
        "absent": ("", "has no attribute 'Plugin'"),
        "function": ("def Plugin(): ...", "must be a subclass of edge_sdk.Method"),
        "partial": ("from edge_sdk import Method\nclass Plugin(Method): ...", "define predict and start and train"),
        "bare": (child.format("", "steps: int = 1"), "put @dataclass(frozen=True)"),
        "untyped": (child.format("", "rounds = 5"), "write rounds with its type"),
        "unset": (child.format("@dataclass(frozen=True, kw_only=True)\n", "steps: int"), "field `steps`"),
    }
    for name, (code, _) in modules.items():
        (packages / f"{name}.py").write_text(code)
    others = {"fedavg": "raises:Plugin", "Bad.Name": "raises:Plugin", "scaffold": "raises:Plugin"}
    install(packages, "faulty", methods={name: f"{name}:Plugin" for name in modules} | others)
    (install(packages, "damaged") / "entry_points.txt").write_text("[console_scripts]\nno equals sign\n")
    for name, (_, said) in modules.items():
        refusal = cli("fedcoord", "experiment", table, "--method", name, "--no-cache", ok=False)
        assert f"the method {name} does not work" in refusal and said in refusal and refusal.count("\n") == 1
    with pytest.raises(Refusal, match=r"scaffold is both .* of (faulty|my_nilm) 1.0 and .* uninstall one"):
        configured("scaffold", {})
    caplog.clear()
    words = ("--method", "fedavg,nearest", "--set", "fedavg.rounds=1", "--jobs", 1, "--no-cache")
    assert "method fedavg: rounds=1" in cli("fedcoord", "experiment", table, *words)
    assert sum("its own use for the name 'fedavg'" in record.message for record in caplog.records) == 1
    cli("edge-sdk", "plugins", ok=False)


@pytest.mark.parametrize("group", ["edge_sdk.method", "edge-sdk.methods", "EDGE_SDK.methods", "edge_sdk"])
def test_a_mistyped_group_is_named(packages, caplog, group):
    (install(packages, "mistyped") / "entry_points.txt").write_text(f"[{group}]\nmine = own_method:Scaffold\n")
    [stray] = [each for each in survey() if each["problem"]]
    assert (stray["kind"], stray["name"]) == (group, "mine") and "edge_sdk.methods" in stray["problem"]
    warn_of_ignored()
    assert "own_method:Scaffold of mistyped 1.0 is ignored" in caplog.text


def test_the_installed_plugins_are_listed(packages):
    found = json.loads(cli("edge-sdk", "plugins", "--json"))
    assert [each["name"] for each in found] == ["nearest", "scaffold", "votes", "spectrum", "outline", "npy"]
    assert "method scaffold (own_method:Scaffold of my_nilm 1.0): loads" in cli("edge-sdk", "plugins")


@pytest.mark.parametrize("name", ["my_nilm", "my_nilm:NearestMean", ".my_nilm", "../packages/my_nilm.py"])
def test_a_name_from_the_coordinator_is_never_taken_for_a_module(packages, name):
    def from_header(method):
        return method_of(ModelHeader(method, {}, (), FeatureSpec("harmonics", "raw")))

    for load in (from_header, *(kind.load for kind in KINDS.values())):
        with pytest.raises(Refusal, match="is not installed"):
            load(name)
    assert "my_nilm" not in sys.modules


@dataclass(frozen=True)
class Certain(Counter):
    """It is wholly sure of the first class that it knows, and keeps only its own arrays."""

    def predict(self, model, x, memory):
        return np.tile(-1e3 * np.arange(len(model["seen"])), (len(x), 1))

    def train(self, model, x, y, memory, rng):
        return {"count": 0}

    def prepare_state(self, state, fleet):
        return {name: array for name, array in super().prepare_state(state, fleet).items() if "census/" not in name}

    def answer_sums(self, learner, requests, local):
        if self.fault == "meter":
            local.public()
        return super().answer_sums(learner, requests, local)

    def apply_totals(self, state, totals, fleet):
        if self.fault == "coordinator":
            next(iter(fleet.groups.values())).public()
        return super().apply_totals(state, totals, fleet)


@pytest.mark.parametrize(("vocabulary", "second_opinion"), [(6, False), (7, True)])
def test_a_sure_model_names_events_but_defers_to_the_shipped_one_while_it_knows_few(
    restart, vocabulary, second_opinion
):
    register("method", "certain", Certain)
    fleet = small_fleet("certain", {}, blobs(4, each=30), classes=vocabulary)
    list(fleet.rounds())
    learner = fleet.learner(fleet.meters[0].profile.group)
    assert learner.arrays["known"].sum() == 3 and learner.header.second_opinion == second_opinion
    assert learner.naming_scores(blobs(1)[0].x, {})[:, 1].min() > 0.5


@pytest.mark.parametrize("half", ["meter", "coordinator"])
def test_a_method_that_reads_the_public_set_unasked_fails_in_a_trial_as_it_would_in_a_fleet(restart, half):
    register("method", "certain", Certain)
    with pytest.raises(Refusal, match="set its public_set"):
        list(small_fleet("certain", {"fault": half}, blobs(4)).rounds())


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_told_so_and_does_not_hang(tmp_path):
    (script := tmp_path / "study.py").write_text(
        "from coordinator import Plan, Runner, run_experiment\n"
        "list(run_experiment('simulated:4', [Plan(method=('ridge',), seeds=2)], runner=Runner(jobs=2, cache=None)))\n"
    )
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert run.returncode == 1 and "A script must start its experiment" in run.stderr
