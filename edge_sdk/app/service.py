"""A meter left running: its source, its page, its home broker and its fleet, started and stopped together.

What only some meters need is imported where it is used, since every module costs each meter memory.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from edge_sdk.app.meter import Meter
from edge_sdk.app.page import serve_page
from edge_sdk.app.playback import Playback, trial_home
from edge_sdk.core.profile import Profile
from edge_sdk.fleet.client import FleetClient
from edge_sdk.fleet.status import fleet_status
from edge_sdk.io.mqtt import BrokerAddress
from edge_sdk.io.store.database import sole_use
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.zone import keep_zone, kept_zone
from edge_sdk.methods.classifier import Classifier
from edge_sdk.sensing.feeds.spec import is_feed
from edge_sdk.sensing.live_watts import TOTAL, Feeds
from edge_sdk.sensing.sources import CheckedSource
from firmware_bridge.capture.spec import Spec, is_live
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.recorded import PowerSet
from firmware_bridge.datasets import Calendar, Selection

log = logging.getLogger(__name__)

TRIAL = "simulated:home"
"""The source that is a simulated home in real time."""


@dataclass(frozen=True)
class MeterService:
    """What `edge-sdk run` was asked to do. The fields are its options, which `cli.run` explains."""

    state: Path
    source: str
    profile: Profile = Profile()  # noqa: RUF009
    model: Path | None = None
    house: str = ""
    no_labels: bool = False
    speed: float = 0.0
    once: bool = False
    page: str | None = None
    home_broker: str | None = None
    plug: tuple[tuple[str, str], ...] = ()
    """Each is an appliance, and its smart plug as `KIND:TOPIC`."""
    calendar: Calendar = Calendar()
    selection: Selection = Selection()

    def run(self, report: Callable[[Mapping[str, Any]], None], stop: threading.Event) -> None:
        """Meter the source and report each event, until it ends or `stop` is set."""
        if self.plug and self.home_broker is None:
            raise SettingError("--plug needs --home-broker, the broker that the plug reports to")
        if is_feed(self.source) and self.home_broker is None:
            raise SettingError(f"{self.source} needs --home-broker, the broker that the device reports to")
        with sole_use(self.state), MeterStore(self.state) as store, ExitStack() as stack:
            store.db.check()
            store.db.repack()
            calendar, dataset = replace(self.calendar, timezone=self.calendar.timezone or kept_zone(store.db)), None
            if not (is_live(self.source) or is_feed(self.source) or self.source == TRIAL):
                from edge_sdk.sensing.files import open_replay

                dataset = open_replay(store, self.source, calendar, self.selection)
            files_zone = dataset.series[0].timezone if isinstance(dataset, PowerSet) else ""
            keep_zone(store.db, calendar.timezone or files_zone)
            watts_only = is_feed(self.source) or isinstance(dataset, PowerSet)
            playback = dataset and Playback(dataset, self.house, self.speed, labels=not self.no_labels)
            # For `status` and `doctor`, which run in other processes.
            reading = {"calendar": asdict(calendar), "selection": asdict(self.selection)}
            store.db.set("service", {"source": self.source, "power_only": watts_only} | reading)

            meter = Meter(store, model=self._model(watts_only=watts_only))
            if self.home_broker is not None:
                from edge_sdk.app.home_broker import home_link

                stack.enter_context(home_link(meter, BrokerAddress.parse(self.home_broker), self.plug))
            if self.page != "off":
                stack.enter_context(serve_page(meter, self.page))
            stack.enter_context(meter.estimates.in_background())
            if joined := fleet_status(store).joined:
                client = stack.enter_context(self._fleet_client(meter, watts_only=watts_only))
                if playback:  # A replay is over in moments, so it waits for the fleet's model.
                    client.catch_up(stop)

            zone = meter.zone
            for line in playback.play(meter, stop) if playback else self._watch(meter, stack, stop):
                at = {"at": datetime.fromtimestamp(line["at_s"], zone).isoformat()} if "at_s" in line else {}
                report(line | at)
            if playback and joined and not self.once and not stop.is_set():
                store.db.update("service", {"idle": True})
                log.info("the replay has ended; staying up for the fleet's rounds until Ctrl-C")
                stop.wait()
            elif playback and self.page != "off":
                log.info("the replay has ended, and its page with it; `edge-sdk page` shows what was metered")

    def _model(self, *, watts_only: bool) -> Classifier | None:
        if self.model is None:
            return None
        model = Classifier.load(self.model)
        if model.header.features.signature == "power":
            takers = "`edge-sdk states --model` or `fedcoord serve --model`"
            raise SettingError(f"{self.model} reads whole series of watts; give it to {takers}")
        if watts_only:
            raise SettingError(f"{self.model} reads waveforms, and {self.source} has watts alone; leave --model out")
        model.try_out()
        return model

    def _watch(self, meter: Meter, stack: ExitStack, stop: threading.Event) -> Iterator[dict[str, Any]]:
        specs = dict(self.plug) | ({TOTAL: self.source} if is_feed(self.source) else {})
        if specs and self.home_broker:
            feeds = stack.enter_context(Feeds(BrokerAddress.parse(self.home_broker), specs, meter.store))
            meter.submeters = lambda: feeds.watts(0)
        if is_feed(self.source):
            switchings = meter.watch_watts(feeds.readings(stop))
        elif self.source == TRIAL:
            switchings = meter.watch(trial_home(meter, self.speed, stop, labels=not self.no_labels), stop)
        else:
            switchings = meter.watch(stack.enter_context(CheckedSource(meter.store, Spec.parse(self.source))), stop)
        return (switching.plain() for switching in switchings)

    def _fleet_client(self, meter: Meter, *, watts_only: bool) -> FleetClient:
        if not watts_only and self.profile.signature != "power":
            return FleetClient(self.state, self.profile)
        from edge_sdk.app.logged_examples import LoggedExamples
        from edge_sdk.methods.fedtp.settings import FROZEN

        return FleetClient(self.state, Profile("power", self.profile.encoder or FROZEN), LoggedExamples(meter))
