"""`fedcoord standby` and `revoke` when the cluster's second port does not lead to a node."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from click.testing import CliRunner

from benchmarks.processes import free_ports
from coordinator.cli import main
from coordinator.service.broker.cluster import write_cluster
from coordinator.service.broker.control import tell_cluster
from coordinator.service.overview import problem
from coordinator.service.standby import setup
from coordinator.store import FleetStore
from edge_sdk.io.store.database import sole_use
from tests.fleet_bench import cli


def fleet_with_no_nodes(folder, port):
    store = FleetStore(folder)
    write_cluster(store, folder / "nats", ["127.0.0.1"], port, "127.0.0.1")
    return closing(store)


def test_a_standby_that_could_not_be_set_up_leaves_the_fleet_healthy(tmp_path, monkeypatch):
    monkeypatch.setattr(setup, "_PATIENCE_S", 0)
    with sole_use(tmp_path), fleet_with_no_nodes(tmp_path, free_ports(9)) as store:
        store.db.set("live", {"at_s": time.time(), "problem": ""})
        assert "open that port" in cli("fedcoord", "standby", tmp_path / "spare", "--state", tmp_path, ok=False)
        assert problem(store) == ""


def test_a_revocation_that_the_log_lacks_is_not_reported_as_done(tmp_path):
    with fleet_with_no_nodes(tmp_path, free_ports(9)) as store:
        store.roster.invite("stolen", 60)
        store.replication.enable("log", 15)
        store.replication.mark_logged(store.replication.read(whole=True), 1)
    result = CliRunner().invoke(main, ["revoke", "stolen", "--state", str(tmp_path)])
    assert "has not reached the standby" in result.stderr and not result.stdout


def test_no_token_goes_to_a_server_that_offers_no_tls(tmp_path):
    port = free_ports(9)

    def greet(server):
        with server, server.accept()[0] as client:
            client.sendall(b'INFO {"auth_required": true, "nonce": "n"}\r\n')
            return client.recv(4096)

    with fleet_with_no_nodes(tmp_path, port) as store, ThreadPoolExecutor() as pool:
        heard = pool.submit(greet, socket.create_server(("127.0.0.1", port + 1)))
        assert not tell_cluster(store) and heard.result() == b""
