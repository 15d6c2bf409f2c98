"""A coordinator left running: its broker, its state machine, its page and its distillation."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from coordinator.config.settings import FleetSettings
from coordinator.rounds.node import CoordinatorNode
from coordinator.rounds.operations import serve_file
from coordinator.rounds.twins import Twinned, Twins
from coordinator.service.broker.addresses import Brokerage, coordinator_connection, place_embedded, place_outside
from coordinator.service.broker.embedded import EmbeddedBroker
from coordinator.service.dashboard import serve_dashboard
from coordinator.service.live import note_live
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from coordinator.training.distill.schedule import DistillSchedule
from coordinator.training.files import settings_for
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.names import spellings
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.io.store.database import sole_use
from edge_sdk.io.web.addresses import is_loopback
from edge_sdk.methods.model_file import ModelFile
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import COORDINATORS, topic
from firmware_bridge.core.errors import Refusal, SettingError

_TICK_S = 0.1
_BURST = 512
# A large fleet's frames are left to gather for a moment, since waking for each one costs more than handling it.
_LINGER_S_A_METER, _LONGEST_LINGER_S = 1e-5, 0.1
_UNSENT_BYTES = 1 << 20
_LONGEST_STEP_S = 2.0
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
    """The URL of a running broker, or a cluster's URLs parted by commas. Without it the embedded one starts."""
    listen: str | None = None
    """The embedded broker's `HOST:PORT`."""
    page: str | None = None
    """`HOST:PORT`, `off`, or None for loopback."""
    model: str | Path | None = None
    """A model's file, to publish before any round."""

    def run(self, stop: threading.Event, watch: Callable[["Driver", Connection], None] = lambda *_: None) -> None:
        """Coordinate until `stop` is set.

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
            store.db.check()
            for method in settings.tables:
                for warning in settings.aggregator(method).warnings():
                    _log.warning("%s", warning)
            address, embedded = self._place_broker(store, stack)
            catalogue = Catalogue(store, settings)
            if saved:
                with naming_extras():
                    serve_file(store, settings, catalogue, saved)
            driver = Driver(store, settings, catalogue)
            if self.page != "off":
                stack.enter_context(serve_dashboard(folder, self.page))
            distilling = stack.enter_context(closing(DistillSchedule(store, settings.distill)))
            connection = stack.enter_context(coordinator_connection(store, address))
            _log.info("serving %s through %s; `%s` admits a meter", self.folder, address.urls, store.command("invite"))
            chores_s = 0.0
            while not stop.is_set():
                watch(driver, connection)
                try:
                    with naming_extras():
                        driver.step(connection)
                    if time.monotonic() >= chores_s:
                        chores_s = time.monotonic() + _CHORES_EVERY_S
                        note_live(store, driver.node, connection, driver.now)
                        distilling.consider(
                            any(each.busy for each in driver.node.schedules.values()), driver.node.to_distil
                        )
                        if embedded:
                            embedded.keep_up()
                except Twinned:
                    raise
                except Exception as error:  # A full disk, say. Go on from the store, as after a crash.
                    _log.error("the coordinator restarts: %s", error, exc_info=not isinstance(error, Refusal))
                    driver.faulted = True
                    stop.wait(_AFTER_FAULT_S)

    def _place_broker(self, store: FleetStore, stack: ExitStack) -> tuple[BrokerAddress, EmbeddedBroker | None]:
        """Return the coordinator's way in to the broker, and the embedded broker if that is the one."""
        if self.broker:
            address = place_outside(store, self.broker)
            if Brokerage.load(store).on_nats:
                from coordinator.service.broker.revocations import keeping_current

                stack.enter_context(keeping_current(Path(self.folder).expanduser()))
            return address, None
        if written := Brokerage.load(store).written:
            _log.warning("using the embedded broker; for the one that broker-config wrote, pass --broker %s", written)
        host, address = place_embedded(store, self.listen)
        key = b"" if is_loopback(host) else store.roster.broker_key
        return address, stack.enter_context(EmbeddedBroker(host, address.port, key))


class Driver:
    """Joins the state machine to a connection.

    Its clock stands still while the broker is away or the coordinator is busy, so that neither costs a meter
    its place in a round.
    """

    def __init__(self, store: FleetStore, settings: FleetSettings, catalogue: Catalogue | None = None) -> None:
        self._store, self._settings = store, settings
        self._catalogue = catalogue or Catalogue(store, settings)
        reference = self._catalogue.reference  # A set that cannot be read is refused now, not when a meter arrives.
        types = spellings(each.appliance for each in reference.validation if not reference.simulated)
        store.db.set("validation_types", sorted(types.values()))
        self.now, self._real_s, self._connections = 0.0, time.monotonic(), 0
        self._twins, self._twins_topic = Twins(store), topic(store.fleet, "down", COORDINATORS)
        self._start()

    def step(self, connection: Connection) -> None:
        """Take in what has arrived, and publish the answers."""
        if self.faulted:
            self._start()
        connection.linger_s = min(_LINGER_S_A_METER * len(self.node.hub.peers), _LONGEST_LINGER_S)
        self._take_in(connection)
        before_s, self._real_s = self._real_s, time.monotonic()
        self.now += min(self._real_s - before_s, _LONGEST_STEP_S) * connection.connected
        if self._connections != connection.connections:
            self._connections = connection.connections
            self.node.connected()
            self._twins.connected()
        for frame in self._twins.tick(self.now) if connection.connected else ():
            connection.publish(self._twins_topic, frame)
        for meter, frame in self.node.tick(self.now):
            connection.publish(topic(self._store.fleet, "down", meter), frame)

    def _take_in(self, connection: Connection) -> None:
        """A request for a chunk is small and its answer is not, so requests wait while answers are unsent."""
        traffic = self.node.hub.traffic
        most = traffic[1] + _UNSENT_BYTES - connection.unsent_bytes()
        if traffic[1] >= most:
            time.sleep(_TICK_S / 50)
            return
        for name, frame in connection.drain(_TICK_S, _BURST):
            if name != self._twins_topic:
                self.node.receive(frame, self.now)
            else:
                try:
                    self._twins.receive(frame)
                except Rejected as error:
                    self.node.rejections.note(error)
            if traffic[1] >= most:
                return

    def _start(self) -> None:
        self.node = CoordinatorNode(self._store, self._settings, self._catalogue, self.now)
        self.faulted, self._connections = False, 0
