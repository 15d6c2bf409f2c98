"""The files that `fedcoord broker-config` writes, and the invites that name its brokers."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.processes import mosquitto, wait_for
from coordinator.service.broker.addresses import BrokerRecord, invite, use_embedded, use_external
from coordinator.service.broker.embedded import free_port
from coordinator.store import FleetStore
from edge_sdk.fleet.broker import broker_of, connection_of
from edge_sdk.fleet.membership import Membership
from edge_sdk.protocol.invite import Invite
from tests.fleet_bench import cli

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as sudo does")
HOSTS = ("--host", "one.example", "--host", "Two.example,[2001:db8::3]")


def let_in(state):
    """Invite a meter, and return once the running broker has let it in."""
    with connection_of(Membership(Invite.parse(cli("fedcoord", "invite", "--state", state)), b"")) as connection:
        return wait_for(lambda: connection.connected, 30)


def configure(state, *options):
    port = free_port()
    cli("fedcoord", "broker-config", "--state", state, "--port", port, "--bind", "127.0.0.1", *options)
    return state / "mosquitto" / "mosquitto.conf", port


@as_root
def test_sudo_leaves_the_files_to_the_account_that_runs_mosquitto():
    account = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users.
        os.chown(state := Path(name), account.pw_uid, account.pw_gid)
        configuration, port = configure(state)
        with mosquitto(configuration, port) as broker:
            assert let_in(state)
            os.chown(configuration.with_name("passwords"), 0, 0)  # As release 0.1 left it.
            assert let_in(state)
            assert f"Uid:\t{account.pw_uid}\t" in Path(f"/proc/{broker.pid}/status").read_text()
        assert {file.stat().st_uid for file in configuration.parent.iterdir()} == {account.pw_uid}
        assert "User=nobody" in configuration.with_name("fedcoord-broker.service").read_text()


def test_the_file_works_under_a_conf_d_that_has_its_own_pid_file(tmp_path):
    configuration, port = configure(tmp_path / "a fleet")
    (included := tmp_path / "conf.d").mkdir()
    shutil.copy(configuration, included / "fleet.conf")
    (main := tmp_path / "main.conf").write_text(f"pid_file {tmp_path}/pid\npersistence true\ninclude_dir {included}\n")
    with mosquitto(main, port):
        assert let_in(tmp_path / "a fleet")


def test_no_invite_is_left_behind_when_the_passwords_cannot_be_written(tmp_path):
    shutil.rmtree(configure(tmp_path)[0].parent)
    assert "broker-config` again" in cli("fedcoord", "invite", "--state", tmp_path, ok=False)
    with closing(FleetStore(tmp_path)) as store:
        assert not store.roster.members()


def test_each_host_gets_a_node_and_the_invites_take_turns(tmp_path):
    cli("fedcoord", "broker-config", "--nats", "--state", tmp_path, *HOSTS)
    for number in (1, 2, 3):
        program = shutil.which("nats-server") or "/usr/sbin/nats-server"
        subprocess.run([program, "-t", "-c", tmp_path / f"nats/node{number}/nats.conf"], check=True)
    urls = {"mqtts://one.example:8883", "mqtts://two.example:8883", "mqtts://[2001:db8::3]:8883"}
    invites = [*map(Invite.parse, cli("fedcoord", "invite", "--state", tmp_path, "--count", 3).split())]
    assert {each.broker.split(",")[0] for each in invites} == urls
    assert all(set(each.broker.split(",")) == urls for each in invites)


def test_credentials_in_the_first_address_reach_every_node(tmp_path):
    words = ("invite", "--state", tmp_path, "--count", 2, "--broker", "mqtt://me:secret@one,mqtt://two")
    for text in cli("fedcoord", *words).split():
        nodes = broker_of(Membership(Invite.parse(text), b"")).nodes
        assert {(node.host, node.password) for node in nodes} == {("one", "secret"), ("two", "secret")}


def test_a_run_on_the_embedded_broker_does_not_make_the_fleet_forget_its_own(tmp_path):
    cli("fedcoord", "broker-config", "--nats", "--state", tmp_path, *HOSTS)
    with closing(FleetStore(tmp_path)) as store:
        before, way_in = BrokerRecord.load(store), use_external(store, "mqtts://localhost")
        use_embedded(store, None)
        assert len(invite(store).password) == 32
        assert use_external(store, "mqtts://localhost") == way_in and way_in.authority
        assert BrokerRecord.load(store).url == before.url


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--nats", "--host", "one,two"), "needs 3 nodes"),
        (("--nats", "--port", 65_530), "lower --port"),
        (("--host", "one:8883"), "no scheme and no port"),
        (("--nats", "--host", 'one"}'), "no scheme and no port"),
        (("--nats", "--bind", '"', "--host", "one"), "cannot name"),
        (("--user", "no such user"), "has no user"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(tmp_path, options, cause):
    assert cause in cli("fedcoord", "broker-config", "--state", tmp_path, *options, ok=False)
    assert not any(each.is_dir() for each in tmp_path.iterdir())
