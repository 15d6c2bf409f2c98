"""`fedcoord serve`: a coordinator left running, with its broker, its page and its distillation.

`Service` opens what lasts as long as the process, and a `_Term` what only the active coordinator may have. In a fleet
without a standby there is one term. Its loop repeats `driver`'s step, and goes on from the store after any fault.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from coordinator.config.settings import FleetSettings
from coordinator.rounds.aggregator import Aggregator
from coordinator.rounds.operations import serve_file
from coordinator.service.broker.addresses import BrokerRecord, coordinator_connection, use_embedded, use_external
from coordinator.service.broker.control import repeating_revocations
from coordinator.service.broker.embedded import EmbeddedBroker
from coordinator.service.dashboard import serve_dashboard
from coordinator.service.driver import NodeDriver
from coordinator.service.live import note_live
from coordinator.service.standby.duplicates import DuplicateCoordinator
from coordinator.service.standby.log import ChangeLog, LeaseEnded
from coordinator.service.standby.roles import Follower, Leader
from coordinator.store import FleetStore
from coordinator.store.replication import LOG_PROBLEM
from coordinator.training.catalogue import Catalogue
from coordinator.training.distill.schedule import DistillSchedule
from coordinator.training.files import settings_for
from edge_sdk.core.extras import naming_extras
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.io.store.database import sole_use
from edge_sdk.io.web.addresses import is_loopback
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import Refusal, SettingError

Watch = Callable[[NodeDriver, Connection], None]

_CHORES_EVERY_S = 2.0
_AFTER_FAULT_S = 5.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    """What `fedcoord serve` was asked to do."""

    folder: str | Path
    """The state folder, which is made if need be."""
    settings: FleetSettings
    """The fleet's methods, vocabulary and rules."""
    broker: str | None = None
    """The URL of a running broker, or a cluster's URLs parted by commas. Without it the embedded one starts or, in a
    fleet that has a standby, the fleet's cluster is used."""
    listen: str | None = None
    """The embedded broker's `HOST:PORT`."""
    page: str | None = None
    """`HOST:PORT`, `off`, or None for loopback."""
    model: str | Path | None = None
    """A model's file, to publish before any round."""

    def run(self, stop: threading.Event, watch: Watch = lambda *_: None) -> None:
        """Coordinate until `stop` is set. In a fleet that has a standby, wait while another coordinator is active.

        Args:
            stop: Set it from another thread, or from a signal handler.
            watch: Called in this thread between steps, several times a second.

        Raises:
            Refusal: The folder is in use or damaged, an address is taken, a data set cannot be read, or another
                coordinator serves the fleet from a copy of the folder.
        """
        if self.broker and self.listen:
            raise SettingError("--listen places the embedded broker, so it cannot go with --broker")
        folder = Path(self.folder).expanduser()
        saved = None if self.model is None else ModelFile.read(self.model)
        settings = settings_for(saved.model.header, self.settings) if saved else self.settings
        with ExitStack() as stack:
            stack.enter_context(sole_use(folder))
            store = stack.enter_context(closing(FleetStore(folder)))
            store.replication.stand_back()  # A coordinator that was killed has left the folder marked as active.
            store.db.check()
            for method in settings.tables:
                for warning in Aggregator(method, settings.configured(method)).warnings():
                    _log.warning("%s", warning)
            catalogue = Catalogue(store, settings)
            _ = catalogue.reference  # A standby that lacks a data set must say so now, not when it is needed.
            if self.page != "off":
                stack.enter_context(serve_dashboard(folder, self.page))
            service = self
            if store.replication.state and not (self.broker or self.listen):
                service = replace(self, broker=BrokerRecord.load(store).written)
            while not stop.is_set():
                try:
                    _Term(service, store, settings, stop).serve(catalogue, saved, watch)
                except LeaseEnded as reason:
                    _log.warning("%s", reason)


class _Term:
    """One spell as the active coordinator. It ends when another takes over, or a standby is added or removed."""

    def __init__(self, service: Service, store: FleetStore, settings: FleetSettings, stop: threading.Event) -> None:
        self._service, self._store, self._settings, self._stop = service, store, settings, stop
        self._replication = store.replication.state
        self._stack = ExitStack()

    def serve(self, catalogue: Catalogue, saved: ModelFile | None, watch: Watch) -> None:
        store, settings = self._store, self._settings
        with self._stack as stack:
            before_sending = self._take_lease()
            address, embedded = self._open_broker()
            if saved:
                with naming_extras():
                    serve_file(store, settings, catalogue, saved)
            driver = NodeDriver(store, settings, catalogue, before_sending)
            distilling = stack.enter_context(closing(DistillSchedule(store, settings.distill)))
            connection = stack.enter_context(coordinator_connection(store, address))
            _log.info("serving %s through %s; `%s` admits a meter", store.folder, address.urls, store.command("invite"))
            chores_s = 0.0
            while not self._stop.is_set():
                watch(driver, connection)
                try:
                    with naming_extras():
                        driver.step(connection)
                    if time.monotonic() >= chores_s:
                        chores_s = time.monotonic() + _CHORES_EVERY_S
                        if not self._lasts():
                            return
                        node = driver.node
                        note_live(store, node, connection, driver.now)
                        distilling.consider(any(each.busy for each in node.schedulers.values()), node.to_distil)
                        if embedded:
                            embedded.keep_up()
                except (DuplicateCoordinator, LeaseEnded):
                    raise
                except Exception as error:  # A full disk, say. Go on from the store, as after a crash.
                    if not self._lasts():
                        return
                    _log.error("the coordinator restarts: %s", error, exc_info=not isinstance(error, Refusal))
                    driver.faulted = True
                    self._stop.wait(_AFTER_FAULT_S)

    def _lasts(self) -> bool:
        """Whether it has neither been stopped, nor has `fedcoord standby` started or ended a change log."""
        before, now = self._replication, self._store.replication.state
        return not self._stop.is_set() and (before and before.log) == (now and now.log)

    def _take_lease(self) -> Callable[[], None]:
        """Wait until this coordinator is the active one, and return what it must call before it sends any frame."""
        store, service = self._store, self._service
        store.replication.stand_back()
        if self._replication is None:
            return lambda: None
        broker = BrokerRecord.load(store)
        if not (service.broker and broker.is_own(BrokerAddress.parse(service.broker))):
            raise SettingError(
                f"this fleet has a standby, so it is served through its cluster: pass --broker {broker.written}, "
                f"or first run `{store.command('standby')} --off`"
            )
        report = partial(store.replication.report, LOG_PROBLEM)
        log = self._stack.enter_context(closing(ChangeLog(store, self._replication.log, self._lasts, report)))
        Follower(store, log, self._settings).wait_for_lease()
        return self._stack.enter_context(Leader(store, log)).flush

    def _open_broker(self) -> tuple[BrokerAddress, EmbeddedBroker | None]:
        """Return the coordinator's way in to the broker, and the embedded broker if that is the one."""
        store, written = self._store, BrokerRecord.load(self._store).written
        if self._service.broker:
            address = use_external(store, self._service.broker)
            if BrokerRecord.load(store).on_nats:
                self._stack.enter_context(repeating_revocations(Path(self._service.folder).expanduser()))
            return address, None
        if written:
            _log.warning("using the embedded broker; for the one that broker-config wrote, pass --broker %s", written)
        host, address = use_embedded(store, self._service.listen)
        key = b"" if is_loopback(host) else store.roster.broker_key
        return address, self._stack.enter_context(EmbeddedBroker(host, address.port, key))
