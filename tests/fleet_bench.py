"""Real commands as separate processes, and small fleets in memory."""

import itertools
import json
import subprocess
from contextlib import ExitStack, closing
from unittest import mock

import numpy as np
from click.testing import CliRunner

import coordinator.cli
import edge_sdk.cli
from benchmarks.faults import PROFILE, RULES
from benchmarks.processes import command, running, wait_for
from coordinator.research.simulation.embedded import EmbeddedFleet, Holder
from coordinator.research.simulation.links import MemoryLink
from coordinator.service.broker.addresses import invite
from coordinator.service.broker.embedded import free_port
from coordinator.service.live import note_live
from coordinator.service.overview import overview
from coordinator.store import FleetStore
from edge_sdk import join
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.fleet.membership import Limits
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.methods.base import Examples, Fleet, Group


def cli(program, *words, ok=True):
    """Run a command in this process. A refusal must be a message and nothing else."""
    main = {"fedcoord": coordinator.cli.main, "edge-sdk": edge_sdk.cli.main}[program]
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result.stdout if ok else result.stderr


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def plain_mosquitto(folder, extra=""):
    """Return the arguments of `mosquitto` for an open broker on loopback. `extra` changes its default limits."""
    port = free_port()
    (path := folder / "plain.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n{extra}\n")
    return path, port


class Deployment(ExitStack):
    """A coordinator and meters, each a process, with their logs in the folder."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.state = folder, folder / "fleet"
        self.store = self.enter_context(closing(FleetStore(self.state)))
        self.place = ("--listen", f"127.0.0.1:{free_port()}")

    def start(self, name, program, *words):
        log = self.enter_context((self.folder / f"{name}.log").open("ab"))
        return self.enter_context(running(program, *words, stdout=log, stderr=log))

    def log(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def serve(self, *settings, options=("--page", "off"), exact=True):
        """Sums are exact unless asked otherwise, so that a few meters learn something."""
        settings = (f"privacy.exact={str(exact).lower()}", *settings)
        before = self.log("fleet").count("admits a meter")
        sets = [word for setting in ("distill.every_s=inf", *settings) for word in ("--set", setting)]
        process = self.start("fleet", "fedcoord", "serve", "--state", self.state, *self.place, *sets, *options)
        wait_for(lambda: self.log("fleet").count("admits a meter") > before or process.poll() is not None)
        assert process.poll() is None, self.log("fleet")
        return process

    def join(self, name):
        join(self.folder / name, invite(self.store, name).text(), Limits(exact_sums=True), timeout_s=60)

    def run(self, name, source, *options):
        return self.start(
            name, "edge-sdk", "run", "--state", self.folder / name, "--source", source, "--page", "off", *options
        )

    def replay(self, name, source, *options):
        words = ("run", "--state", self.folder / name, "--source", source, "--page", "off", "--once", "--json")
        return lines(
            subprocess.run(command("edge-sdk", *words, *options), capture_output=True, text=True, check=True).stdout
        )


def blobs(meters, each=12, features=4, classes=3, seed=0):
    """Return well-separated examples for each meter."""
    rng, centres = np.random.default_rng(seed), np.eye(classes, features) * 0.7
    labels = [rng.integers(classes, size=each) for _ in range(meters)]
    return [
        Examples((centres[y] + rng.normal(0, 0.08, (each, features))).astype("f4"), y, np.arange(each) + 1000 * seed)
        for y in labels
    ]


def small_fleet(method, settings, examples, rules=RULES, link=None, classes=3, prior=None):
    shape = examples[0].x.shape[1:]
    group = Group(PROFILE, FeatureSpec("harmonics", "raw"), shape, lambda: examples[0].x, prior)
    fleet = Fleet(tuple("abcdefgh"[:classes]), {PROFILE.group: group}, public_size=len(examples[0]))
    return EmbeddedFleet.of(
        method, settings, fleet, [Holder(PROFILE.group, e) for e in examples], rules, link or MemoryLink()
    )


def run_for(fleet, seconds):
    link = fleet.simulated.link
    until_s = link.now + seconds
    while link.now < until_s:
        link.step(fleet.simulated)


def watched(simulated):
    """Return what `fedcoord status --json` would say of a fleet in memory."""
    note_live(simulated.store, simulated.node, Connection(BrokerAddress("127.0.0.1", 1)), simulated.link.now)
    with mock.patch("coordinator.service.overview.problem", return_value=""):
        return overview(simulated.store)


def give_more(fleet, seed):
    """Give each meter examples unlike those that it has, as of other units of its appliances."""
    for meter, new in zip(fleet.meters, blobs(len(fleet.meters), seed=seed), strict=True):
        old = meter.source.given
        new.x[:, -1] += 0.7
        meter.source.given = Examples(*(np.concatenate([getattr(old, n), getattr(new, n)]) for n in ("x", "y", "ids")))


def assert_no_home_is_isolated(views, meters):
    """A combination of sums within two homes would vanish with their columns, and so lower the rank."""
    parts = sorted(set().union(*views))
    matrix = np.array([[part in view for part in parts] for view in views], float)
    for pair in itertools.combinations(meters, 2):
        rest = matrix[:, [meter not in pair for meter, _ in parts]]
        assert np.linalg.matrix_rank(rest) == np.linalg.matrix_rank(matrix)


def shared_rows(store):
    """Return all that a standby must hold, read without the code that copies it."""
    with store.db.transaction():
        names = [name for (name,) in store.db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = {name: set(store.db.execute(f"SELECT * FROM {name}")) for name in names}
    rows["facts"] = {row for row in rows["facts"] if not row[0].startswith(("live", "page"))}
    rows["sqlite_sequence"] = {row for row in rows["sqlite_sequence"] if row[0] != "changes"}
    return {name: rows[name] for name in rows.keys() - {"changes", "replication"}}
