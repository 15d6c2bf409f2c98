"""Giving a fleet a standby, and taking it away again: the work of `fedcoord standby`.

It changes only the store and the stream. A running coordinator notices within two seconds, and changes its role.
"""

import os
import time
from contextlib import closing, suppress
from pathlib import Path

from coordinator.service.broker.addresses import BrokerRecord
from coordinator.service.standby.log import ChangeLog, LeaseEnded
from coordinator.store import FleetStore, open_fleet
from coordinator.store.fleet import FLEET_FILE
from edge_sdk.io.store.database import in_use
from firmware_bridge.core.errors import Refusal

LEASE_S = 15.0
"""The default silence before a takeover. It outlasts an election among the nodes, which takes up to 9 s."""
_PATIENCE_S = 12.0


def add_standby(store: FleetStore, folder: Path, lease_s: float) -> None:
    """Write a standby's state folder, and start the change log if this is the fleet's first standby.

    Args:
        store: The fleet. Its coordinator may be running.
        folder: Where the standby's copy goes.
        lease_s: The silence after which a standby takes over. Later standbys keep the first one's.

    Raises:
        Refusal: The fleet is not on a NATS cluster of its own, the cluster does not answer, or the folder is taken.
    """
    if not BrokerRecord.load(store).on_nats:
        raise Refusal(
            "a standby needs a broker that outlives a machine and can keep the coordinator's changes, and this fleet "
            f"is not on one. `{store.command('broker-config')} --nats` writes a NATS cluster for three hosts"
        )
    if (folder / FLEET_FILE).exists():
        raise Refusal(f"{folder} holds a fleet already; name a new folder")
    if store.replication.state is None:
        log_id = os.urandom(8).hex()
        with _open_log(store, log_id) as log:
            try:
                log.create()
            except LeaseEnded as error:
                raise Refusal(f"{error}. Start all the nodes, and open that port to both coordinators") from None
        store.replication.enable(log_id, lease_s)
    store.db.backup(folder)
    with open_fleet(folder) as copy:
        copy.replication.mark_as_copy()


def remove_standbys(store: FleetStore) -> bool:
    """Make this folder the fleet's only one, and return whether the log could be removed from the cluster.

    Raises:
        Refusal: The fleet has no standby, or the log may hold changes that this folder lacks.
    """
    if (state := store.replication.state) is None or store.folder is None:
        raise Refusal("this fleet has no standby")
    active = state.writable and in_use(store.folder)
    removed = False
    with _open_log(store, state.log) as log, suppress(LeaseEnded):  # With the cluster lost, the operator must choose.
        if not _is_newest(log, state.position, active=active):
            raise Refusal("this folder may lack the newest changes; run this where `fedcoord serve` was last active")
        log.delete()
        removed = True
    store.replication.disable()
    return removed


def _is_newest(log: ChangeLog, position: int, *, active: bool) -> bool:
    """Whether the folder at `position` holds all that the log does, and no other coordinator has come after it.

    This asks for no running coordinator, since none can start on a log that is full or from another release.
    """
    span = log.span()
    if span.stop <= position:  # The log has lost what this folder knows.
        return True
    log.go_to(max(span.start, span.stop - 1 if active else position))
    writer = log.writer
    for entry in log.read_before(span.stop):
        if entry.ends_change and log.last > position and not active:  # A backup, though it may have the same path.
            return False
        writer = entry.writer
    return writer == log.writer


def _open_log(store: FleetStore, log_id: str) -> closing[ChangeLog]:
    deadline_s = time.monotonic() + _PATIENCE_S
    return closing(ChangeLog(store, log_id, lambda: time.monotonic() < deadline_s))
