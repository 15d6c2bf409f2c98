import signal
import socket
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.processes import mosquitto, wait_for
from edge_sdk.io.mqtt import BrokerAddress, Connection
from firmware_bridge.core.errors import SettingError
from tests.fleet_bench import plain_mosquitto


@pytest.mark.parametrize("between", [",", ", ", " ,\n", " "])
def test_a_list_of_nodes_shares_the_first_ones_credentials(between):
    address = BrokerAddress.parse(between.join(["mqtts://me:a,b@one", "MQTTS://[::1]:1", "mqtt://you:c@three,"]))
    assert address.urls == "mqtts://one:8883,mqtts://[::1]:1,mqtt://three:1883"
    nodes = replace(address, authority="pem").nodes
    assert [(n.username, n.password, n.authority) for n in nodes] == [("me", "a,b", "pem")] * 2 + [("you", "c", "pem")]


@pytest.mark.parametrize("text", ["mqtt://me:secret@one,two", "mqtt://one:1,two:2", "mqtt://one;mqtt://two", ",", ""])
def test_a_mistyped_list_is_refused_without_its_password(text):
    with pytest.raises(SettingError, match="a cluster is URL,URL") as refusal:
        BrokerAddress.parse(text)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("answer", [b"", b"\x20\x7f" + b"\xff" * 127], ids=["silence", "nonsense"])
@pytest.mark.slow
def test_a_connection_passes_over_a_bad_node_and_leaves_a_dead_one(tmp_path, answer):
    with ExitStack() as stack:
        bad, brokers = stack.enter_context(socket.create_server(("127.0.0.1", 0))), {}
        for name in "ab":
            (tmp_path / name).mkdir()
            configuration, port = plain_mosquitto(tmp_path / name)
            brokers[port] = stack.enter_context(mosquitto(configuration, port))
        address = BrokerAddress.parse(",".join(f"mqtt://127.0.0.1:{n}" for n in (bad.getsockname()[1], *brokers)))
        connection = stack.enter_context(Connection(address, ["echo"], keepalive_s=5, qos=0, spread_s=0.1))
        stack.enter_context(bad.accept()[0]).sendall(answer)
        wait_for(lambda: connection.connected)
        brokers.pop(connection.node.port).kill()
        wait_for(lambda: connection.connected and connection.node.port in brokers)
        connection.publish("echo", b"heard")
        assert wait_for(lambda: connection.receive(0.1)) == ("echo", b"heard")


def test_connections_that_are_lost_together_return_one_by_one_and_ever_more_slowly():
    waits = []

    class Noting(threading.Event):
        def wait(self, timeout):
            waits[-1].append(timeout)
            if len(waits[-1]) == 7:
                self.set()

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for _ in range(30):
            waits.append([])
            connection = Connection(BrokerAddress(*closed.getsockname()), spread_s=2)
            connection._stop = Noting()
            with connection:
                wait_for(connection._stop.is_set)
            assert "cannot reach" in connection.problem
    for tries, spread_s in zip(zip(*waits, strict=True), (2, 4, 8, 16, 30, 30, 30), strict=True):
        assert min(tries) < 0.6 * spread_s and 0.5 * spread_s < max(tries) <= spread_s


@pytest.mark.slow
def test_a_connection_that_has_ended_leaves_no_file_open(tmp_path):
    configuration, port = plain_mosquitto(tmp_path)
    with mosquitto(configuration, port):
        before = set(Path("/proc/self/fd").iterdir())
        with Connection(BrokerAddress("127.0.0.1", port), ["echo"], qos=0) as connection:
            connection.linger_s = 0.01
            wait_for(lambda: connection.connected)
            for number in range(500):
                connection.publish("echo", str(number))
            heard = [wait_for(lambda: connection.receive(1))[1] for _ in range(500)]
        assert heard == [b"%d" % number for number in range(500)] and not connection.unsent_bytes()
        assert set(Path("/proc/self/fd").iterdir()) <= before


@pytest.mark.slow
def test_a_message_that_a_dead_broker_never_acknowledged_is_sent_again(tmp_path):
    configuration, port = plain_mosquitto(tmp_path)
    with Connection(BrokerAddress("127.0.0.1", port), ["use"], spread_s=0.1) as connection:
        with mosquitto(configuration, port) as broker:
            wait_for(lambda: connection.connected)
            broker.send_signal(signal.SIGSTOP)
            connection.publish("use", b"ended")
            broker.kill()
            wait_for(lambda: not connection.connected)
        with mosquitto(configuration, port):
            wait_for(lambda: connection.connected)
            connection.publish("use", b"next")
            assert [wait_for(lambda: connection.receive(0.1))[1] for _ in range(2)] == [b"ended", b"next"]
