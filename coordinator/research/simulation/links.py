"""The two ways in which a simulated fleet's frames travel."""

import time
from contextlib import ExitStack

from coordinator.research.simulation.fleet import SimulatedFleet
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.protocol.frames import topic
from firmware_bridge.core.errors import Refusal

_HOP_S = 0.004  # A frame's time in flight, in memory.
_IDLE_S = 0.25  # Between the ticks of a meter that receives nothing.
_CONNECT_S = 15.0
_BURST = 256  # The most frames that one end takes in before the other has its turn.


class MemoryLink:
    """A perfect link on a clock of its own, which leaps whenever nothing is in flight."""

    def __init__(self) -> None:
        self.now = 0.0
        self._down: list[tuple[bytes, bytes]] = []

    def step(self, fleet: SimulatedFleet) -> None:
        """Carry each frame one way and its answer back."""
        down, self._down = self._down, []
        self.now += 2 * _HOP_S if down else _IDLE_S
        for meter, frame in down:
            fleet.meters[meter].node.receive(frame, self.now)
        addressed = dict.fromkeys(meter for meter, _ in down)
        for meter in addressed or fleet.meters:
            for frame in fleet.meters[meter].node.tick(self.now):
                fleet.node.receive(frame, self.now)
        self._down = fleet.node.tick(self.now)


class BrokerLink:
    """Every frame crosses a broker. The meters share one connection, and the coordinator has another."""

    def __init__(self, address: BrokerAddress, fleet_id: bytes) -> None:
        self._fleet_id = fleet_id
        self._coordinator = Connection(address, [topic(fleet_id, "up", None)])
        self._meters = Connection(address, [topic(fleet_id, "down", None)])
        self._connections = (0, 0)
        self._ticked_s = 0.0
        self._stack = ExitStack()

    def __enter__(self) -> "BrokerLink":
        deadline_s = time.monotonic() + _CONNECT_S
        with ExitStack() as stack:
            for connection in map(stack.enter_context, (self._coordinator, self._meters)):
                while not connection.connected:
                    if connection.receive(0.1) is None and time.monotonic() > deadline_s:
                        raise Refusal(f"{connection.problem}; start it, or leave out --broker")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def now(self) -> float:
        """Real time."""
        return time.monotonic()

    def step(self, fleet: SimulatedFleet) -> None:
        """Take in what each end has received, and publish its answers."""
        woken = {}
        if (connections := (self._coordinator.connections, self._meters.connections)) != self._connections:
            self._connections = connections
            for meter in fleet.meters.values():
                meter.node.connected()
        for name, frame in self._meters.drain(0.002, _BURST):
            if addressed := next((m for m in fleet.meters.values() if name.endswith(m.id.hex())), None):
                addressed.node.receive(frame, self.now)
                woken[addressed.id] = addressed
        if self.now - self._ticked_s > _IDLE_S:
            woken, self._ticked_s = fleet.meters, self.now
        for meter in woken.values():
            for frame in meter.node.tick(self.now):
                self._meters.publish(topic(self._fleet_id, "up", meter.id), frame)
        for _, frame in self._coordinator.drain(0.002, _BURST):
            fleet.node.receive(frame, self.now)
        for meter_id, frame in fleet.node.tick(self.now):
            self._coordinator.publish(topic(self._fleet_id, "down", meter_id), frame)
