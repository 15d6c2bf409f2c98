"""Joins the coordinator's state machine, which does no I/O, to its connection with the broker.

`process` repeats the step. Every frame for a meter leaves through it, which is what lets a standby's log come first.
"""

import time
from collections.abc import Callable

from coordinator.config.settings import FleetSettings
from coordinator.rounds.node import CoordinatorNode
from coordinator.service.standby.duplicates import DuplicateCheck
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from edge_sdk.core.names import spellings
from edge_sdk.io.mqtt import Connection
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import COORDINATORS, topic

_TICK_S = 0.1
_BURST = 512
# A large fleet's frames are left to gather for a moment, since waking for each one costs more than handling it.
_LINGER_S_A_METER, _LONGEST_LINGER_S = 1e-5, 0.1
_UNSENT_BYTES = 1 << 20
_LONGEST_STEP_S = 2.0


class NodeDriver:
    """Feeds a `CoordinatorNode` with frames and the time, and publishes its answers.

    Its clock, `now`, stands still while the broker is away or the coordinator is busy, so that neither costs a meter
    its place in a round.

    Args:
        store: The fleet.
        settings: Its methods and rules.
        catalogue: Its public and validation sets, if they have been read already.
        before_sending: Called in each step before any frame leaves. With a standby it logs the store's changes.
    """

    def __init__(
        self,
        store: FleetStore,
        settings: FleetSettings,
        catalogue: Catalogue | None = None,
        before_sending: Callable[[], None] = lambda: None,
    ) -> None:
        self._store, self._settings, self._before_sending = store, settings, before_sending
        self._catalogue = catalogue or Catalogue(store, settings)
        reference = self._catalogue.reference  # A set that cannot be read is refused now, not when a meter arrives.
        types = spellings(each.appliance for each in reference.validation if not reference.simulated)
        store.db.set("validation_types", sorted(types.values()))
        self.now = 0.0
        self._stepped_s = time.monotonic()
        self._connections = 0
        self._duplicates = DuplicateCheck(store)
        self._coordinators_topic = topic(store.fleet, "down", COORDINATORS)
        self._start()

    def step(self, connection: Connection) -> None:
        """Take in what has arrived, and publish the answers. After `faulted` is set, it starts again from the store."""
        if self.faulted:
            self._start()
        connection.linger_s = min(_LINGER_S_A_METER * len(self.node.sessions.peers), _LONGEST_LINGER_S)
        self._take_in(connection)
        before_s, self._stepped_s = self._stepped_s, time.monotonic()
        if connection.connected:
            self.now += min(self._stepped_s - before_s, _LONGEST_STEP_S)
        if self._connections != connection.connections:
            self._connections = connection.connections
            self.node.connected()
            self._duplicates.connected()
        frames = self.node.tick(self.now)
        if connection.connected:
            self._before_sending()
            for frame in self._duplicates.tick(self.now):
                connection.publish(self._coordinators_topic, frame)
            for meter, frame in frames:
                connection.publish(topic(self._store.fleet, "down", meter), frame)

    def _take_in(self, connection: Connection) -> None:
        """A request for a chunk is small and its answer is not, so requests wait while answers are unsent."""
        traffic = self.node.sessions.traffic
        most_sent = traffic[1] + _UNSENT_BYTES - connection.unsent_bytes()
        if traffic[1] >= most_sent:
            time.sleep(_TICK_S / 50)
            return
        for name, frame in connection.drain(_TICK_S, _BURST):
            if name != self._coordinators_topic:
                self.node.receive(frame, self.now)
            else:
                try:
                    self._duplicates.receive(frame)
                except Rejected as error:
                    self.node.rejections.note(error)
            if traffic[1] >= most_sent:
                return

    def _start(self) -> None:
        self.node = CoordinatorNode(self._store, self._settings, self._catalogue, self.now)
        self.faulted = False
        self._connections = 0
