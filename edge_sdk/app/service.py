"""A meter left running: its source, its page, its home broker and its fleet, started and stopped together.

What only some meters need is imported where it is used, since every module costs each meter memory.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from edge_sdk.app.meter import Meter
from edge_sdk.app.page import serve_page
from edge_sdk.app.playback import Playback, Replay, trial_home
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
from edge_sdk.sensing.sources import live_source
from firmware_bridge.capture.spec import is_live
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.recorded import Dataset, PowerSet
from firmware_bridge.datasets import Calendar, Selection

log = logging.getLogger(__name__)

TRIAL = "simulated:home"
"""The source that is a simulated home in real time."""

Report = Callable[[Mapping[str, Any]], None]


@dataclass(frozen=True)
class Outlets:
    """Where the household sees its meter."""

    page: str | None = None
    """`HOST:PORT`, `off`, or None for loopback."""
    broker: str | None = None
    """The URL of the household's own broker."""
    plugs: tuple[tuple[str, str], ...] = ()
    """Each an appliance, and its smart plug as `KIND:TOPIC`."""

    def __post_init__(self) -> None:
        if self.plugs and self.broker is None:
            raise SettingError("--plug needs --home-broker, the broker that the plug reports to")


@dataclass(frozen=True)
class MeterService:
    """What `edge-sdk run` was asked to do."""

    folder: Path
    source: str
    profile: Profile = Profile()  # noqa: RUF009
    replay: Replay = Replay()  # noqa: RUF009
    outlets: Outlets = Outlets()
    calendar: Calendar | None = None
    selection: Selection | None = None
    """How a file of readings is read."""
    model: Path | None = None
    """A model's file, which names events in place of the fleet's."""

    def run(self, report: Report, stop: threading.Event) -> None:
        """Meter the source and report each event, until it ends or `stop` is set."""
        if is_feed(self.source) and self.outlets.broker is None:
            raise SettingError(f"{self.source} needs --home-broker, the broker that the device reports to")
        live = is_live(self.source) or is_feed(self.source) or self.source == TRIAL
        with sole_use(self.folder), MeterStore(self.folder) as store, ExitStack() as stack:
            store.db.check()
            store.db.repack()
            asked = self.calendar or Calendar()
            calendar = replace(asked, timezone=asked.timezone or kept_zone(store.db))
            dataset = None if live else self._dataset(store, calendar)
            files_zone = dataset.series[0].timezone if isinstance(dataset, PowerSet) else ""
            keep_zone(store.db, calendar.timezone or files_zone)
            watts_only = is_feed(self.source) or isinstance(dataset, PowerSet)
            playback = dataset and Playback(dataset, self.replay)
            # For `status` and `doctor`, which run in other processes.
            reading = {"calendar": asdict(calendar), "selection": asdict(self.selection or Selection())}
            store.db.set("service", {"source": self.source, "power_only": watts_only} | reading)

            meter = Meter(store, model=self._model(watts_only=watts_only))
            self._open_outlets(meter, stack)
            stack.enter_context(meter.estimates.in_background())
            client = stack.enter_context(self._fleet(meter, watts_only or self.profile.signature == "power"))
            if playback and client:
                client.catch_up(stop)
            zone = meter.zone
            for line in playback.play(meter, stop) if playback else self._watch(meter, stack, stop):
                at = {"at": datetime.fromtimestamp(line["at_s"], zone).isoformat()} if "at_s" in line else {}
                report(line | at)
            if playback:
                self._linger(store, client is not None, stop)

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

    def _dataset(self, store: MeterStore, calendar: Calendar) -> Dataset:
        from edge_sdk.sensing.files import open_replay
        from firmware_bridge.datasets import open_dataset

        return open_replay(store, self.source, partial(open_dataset, calendar=calendar, selection=self.selection))

    def _watch(self, meter: Meter, stack: ExitStack, stop: threading.Event) -> Iterator[dict[str, Any]]:
        specs = dict(self.outlets.plugs) | ({TOTAL: self.source} if is_feed(self.source) else {})
        if specs and self.outlets.broker:
            feeds = stack.enter_context(Feeds(BrokerAddress.parse(self.outlets.broker), specs, meter.store))
            meter.submeters = lambda: feeds.watts(0)
        if is_feed(self.source):
            switchings = meter.watch_watts(feeds.readings(stop))
        elif self.source == TRIAL:
            switchings = meter.watch(trial_home(meter, self.replay.speed, stop, labels=self.replay.labels), stop)
        else:
            switchings = meter.watch(stack.enter_context(live_source(meter.store, self.source)), stop)
        return (switching.plain() for switching in switchings)

    def _linger(self, store: MeterStore, joined: bool, stop: threading.Event) -> None:
        if joined and not self.replay.once and not stop.is_set():
            store.db.set("service", store.db.get("service") | {"idle": True})
            log.info("the replay has ended; staying up for the fleet's rounds until Ctrl-C")
            stop.wait()
        elif self.outlets.page != "off":
            log.info("the replay has ended, and its page with it; `edge-sdk page` shows what was metered")

    def _open_outlets(self, meter: Meter, stack: ExitStack) -> None:
        if self.outlets.broker is not None:
            from edge_sdk.app.home_broker import home_link

            stack.enter_context(home_link(meter, BrokerAddress.parse(self.outlets.broker), self.outlets.plugs))
        if self.outlets.page != "off":
            stack.enter_context(serve_page(meter, self.outlets.page))

    @contextmanager
    def _fleet(self, meter: Meter, by_watts: bool) -> Iterator[FleetClient | None]:
        if not fleet_status(meter.store).joined:
            yield None
            return
        profile, examples = self.profile, None
        if by_watts:
            from edge_sdk.app.logged_examples import LoggedExamples
            from edge_sdk.methods.fedtp.settings import FROZEN

            profile, examples = Profile("power", profile.encoder or FROZEN), LoggedExamples(meter)
        with FleetClient(self.folder, profile, examples) as client:
            yield client
