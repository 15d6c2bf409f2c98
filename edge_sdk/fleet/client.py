"""Drives a meter's state machine (`node`) over MQTT, in a thread of its own.

This is the only part of a meter's fleet code with a clock, a thread or a socket. A second thread sends heartbeats while
the first is busy training. After any fault the node is made again from the store, as it would be after a crash.
"""

import logging
import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

from edge_sdk.core.profile import Profile
from edge_sdk.fleet.broker import connection_of
from edge_sdk.fleet.examples import ExampleSource, StoredExamples
from edge_sdk.fleet.library import SLOTS
from edge_sdk.fleet.membership import Membership
from edge_sdk.fleet.node import SETTLE_S, MeterNode
from edge_sdk.io.mqtt import SPREAD_S, Connection
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol.frames import topic
from firmware_bridge.core.errors import Refusal

_TICK_S, _PULSE_S = 0.25, 1.0
_BURST = 64  # Frames that are taken in between two ticks.
_AFTER_FAULT_S = 5.0
_NICENESS = 10
_ANSWER_S, _FETCH_S = 10.0, 120.0  # How long `catch_up` waits. With a model to go on with, it waits less for an answer.
# A large fleet returns slowly to a broker: first the meters in a round, within the time that it gives slow meters,
# and then the rest, before they would show as offline.
_IN_ROUND_SPREAD_S, _AT_REST_SPREAD_S = 10.0, 40.0
_log = logging.getLogger(__name__)


def take_in(node: MeterNode, connection: Connection, connections: int, patience_s: float) -> int:
    """Hand a meter what its connection has received, waiting up to `patience_s` seconds for the first frame.

    Returns:
        How often the connection has been made, to be passed as `connections` the next time.
    """
    for _, frame in connection.drain(patience_s, _BURST):
        node.receive(frame, time.monotonic())
    if (made := connection.connections) != connections:
        node.connected()
    node.link = connection.link
    slow_s = _IN_ROUND_SPREAD_S if node.in_round(time.monotonic()) else _AT_REST_SPREAD_S
    connection.spread_s = slow_s if node.in_large_fleet else SPREAD_S
    return made


class FleetClient:
    """While its `with` block lasts, the meter in `folder` trains in rounds and receives models.

    Args:
        folder: The state folder of a meter that has joined a fleet.
        profile: What the meter computes, which decides its group.
        examples: What it trains on. By default, the labelled examples in its store.
        settle_s: New examples are offered to the fleet once none has come for this many seconds.

    Raises:
        Refusal: The meter is in no fleet.
    """

    def __init__(
        self,
        folder: str | Path,
        profile: Profile,
        examples: ExampleSource | None = None,
        settle_s: float = SETTLE_S,
    ) -> None:
        self._store = MeterStore(folder)
        membership = Membership.load(self._store)
        if membership is None or not membership.enrolled:
            self._store.close()
            raise Refusal(f"the meter in {folder} is in no fleet; run `edge-sdk join INVITE` first")
        source = examples or StoredExamples(self._store)
        self._start_node = partial(MeterNode, self._store, membership, profile, source, settle_s)
        self.node = self._start_node()
        fleet, meter = membership.invite.fleet, membership.invite.meter
        self._topic = topic(fleet, "up", meter)
        self._connection = connection_of(membership)
        self._connections = 0
        self._noted: object = None
        self._had_model = any(map(self._store.installed, SLOTS))
        self._settled = False  # As of the last whole step. Within one, the node can look settled between two chunks.
        self._stop, self._publishing = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, name="fleet", daemon=True)
        self._pulse = threading.Thread(target=self._keep_audible, name="fleet-pulse", daemon=True)

    def __enter__(self) -> "FleetClient":
        self._note_status()
        self._thread.start()
        self._pulse.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(_AFTER_FAULT_S)  # Training is not waited for: every write is a transaction.

    def catch_up(self, stop: threading.Event) -> None:
        """Wait until the fleet's newest models are installed, unless the fleet is silent or too slow.

        Args:
            stop: Ends the wait once it is set.
        """
        start_s = time.monotonic()
        while not (self._settled or stop.wait(0.05)):
            answered = self.node.answered
            patience_s = _FETCH_S if answered else _ANSWER_S / (5 if self._had_model else 1)
            if time.monotonic() - start_s > patience_s:
                reason = "they are still arriving" if answered else "the coordinator has not answered"
                _log.warning("going on without the fleet's newest models: %s after %.0f s", reason, patience_s)
                return

    def _run(self) -> None:
        with self._connection:
            if sys.platform == "linux":  # There a priority belongs to one thread, so capture keeps its own.
                os.nice(_NICENESS)
            faulted = False
            while not self._stop.is_set():
                try:
                    if faulted:
                        self.node, faulted = self._start_node(), False
                    self._step()
                except Exception as error:  # A full disk, say. Start again from the store, as after a crash.
                    _log.error("the fleet client restarts: %s", error, exc_info=not isinstance(error, Refusal))
                    faulted = True
                    self._stop.wait(_AFTER_FAULT_S)
        self._store.close()

    def _keep_audible(self) -> None:
        """Training can hold the other thread for minutes, and a silent meter is dropped from its round."""
        while not self._stop.wait(_PULSE_S):
            self._publish(self.node.pulse(time.monotonic()))

    def _publish(self, frames: list[bytes]) -> None:
        with self._publishing:
            for frame in frames:
                self._connection.publish(self._topic, frame)

    def _step(self) -> None:
        self._connections = take_in(self.node, self._connection, self._connections, _TICK_S)
        self._publish(self.node.tick(time.monotonic()))
        self._settled = self.node.settled
        self._note_status()

    def _note_status(self) -> None:
        """Write down what `status` reads, if it has changed."""
        node, header = self.node, self.node.group_status.header
        silent = "the coordinator does not answer: it is stopped, or it has revoked this meter"
        waiting_for = node.stood_down or self._connection.problem or (node.waiting_for if node.answered else silent)
        vocabulary = header.vocabulary if header else self._store.db.get("fleet_link", {}).get("vocabulary", ())
        connected = self._connection.connected and node.answered
        link = {"connected": connected, "waiting_for": waiting_for, "vocabulary": vocabulary}
        if link != self._noted:
            self._store.db.set("fleet_link", link)
            self._noted = link
