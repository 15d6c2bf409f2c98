from dataclasses import replace

import pytest

from benchmarks.processes import free_ports, nats_node
from edge_sdk.fleet.broker import broker_of
from edge_sdk.fleet.membership import Membership
from edge_sdk.io.mqtt import Connection
from tests.fleet_bench import Deployment, cli


@pytest.fixture
def site(tmp_path):
    with Deployment(tmp_path) as deployment:
        yield deployment


class Cluster:
    def __init__(self, site):
        self.site, self.port = site, free_ports(9)
        said = cli("fedcoord", "broker-config", "--nats", *self.state, "--port", self.port, "--bind", "127.0.0.1")
        self.urls = said.partition("--broker ")[2].split()[0]
        self.nodes = [self.start(number) for number in range(3)]

    @property
    def state(self):
        return "--state", self.site.state

    def start(self, number):
        configuration = self.site.state / "nats" / f"node{number + 1}" / "nats.conf"
        return self.site.enter_context(nats_node(configuration, self.port + 3 * number))

    def kill(self, number):
        self.nodes[number].kill()
        self.nodes[number].wait()

    def connect(self, invite, number, subscriptions=(), **changes):
        """Log in with an invite's credentials, to one node alone."""
        address = replace(broker_of(Membership(invite, b"")), port=self.port + 3 * number, others=(), **changes)
        return self.site.enter_context(Connection(address, subscriptions, qos=0, spread_s=0.2))


@pytest.fixture
def cluster(site):
    return Cluster(site)
