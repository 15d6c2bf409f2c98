"""Live readings from devices that report watts over MQTT, and what is wrong when none come.

`Feeds` holds the connection to the household's broker, and gives each message to the devices' `Feed`s. Time without a
reading is a gap: nothing is booked for it, and it is never taken as zero.
"""

import difflib
import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from functools import lru_cache

from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.sensing.feeds.feed import SILENCE_S, Feed
from edge_sdk.sensing.feeds.spec import FeedSpec
from edge_sdk.sensing.waveform import Reading
from firmware_bridge.capture.faults import Finding

TOTAL = ""
"""The name under which the house's own device stands among its smart plugs."""

_TICK_S = 0.25
_HELD_S = 5.0
_BURST = 256
_KEEPALIVE_S = 10
"""A broker that hangs, rather than closing the connection, is noticed within twice this."""
_GRACE_S = 2.0
_MOST_TOPICS = 2000
_log = logging.getLogger(__name__)


class Feeds:
    """The latest watts of devices that report over MQTT. Use it as a context manager.

    Args:
        broker: The household's own.
        specs: Each device as `Feed` takes it, by its appliance's name or `TOTAL`.
        store: Where to keep what is wrong, for the status and for `doctor`.
    """

    def __init__(self, broker: BrokerAddress, specs: Mapping[str, str], store: MeterStore | None = None) -> None:
        self._feeds = {name: Feed(spec, plug=name != TOTAL) for name, spec in specs.items()}
        topics = dict.fromkeys(topic for feed in self._feeds.values() for topic in feed.topics)
        self.connection = Connection(broker, list(topics), keepalive_s=_KEEPALIVE_S)
        self._store, self._stack = store, ExitStack()
        self._search = _TopicSearch(broker)
        self._link, self._linked_s = 0, time.monotonic()
        self._reports = 0
        self._noted: list[Finding] = []
        self._noted_s = 0.0

    def __enter__(self) -> "Feeds":
        self._keep([])
        self._stack.callback(self._keep, [])
        self._stack.callback(self._search.close)
        self._stack.enter_context(self.connection)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def watts(self, wait_s: float) -> dict[str, float]:
        """Take in what has arrived, waiting up to `wait_s` for it, and return the watts that are known now."""
        messages = list(self.connection.drain(wait_s, _BURST))
        link = self.connection.connections if self.connection.connected else 0  # The present connection's number.
        if link != self._link:
            if self._link:  # What changed while the broker was away is lost, so nothing from before it holds.
                messages = []
                for feed in self._feeds.values():
                    feed.forget()
            self._link, self._linked_s = link, time.monotonic()
        for message in messages:
            for name, feed in self._feeds.items():
                if feed.read(*message) is not None and name == TOTAL:
                    self._reports += 1
        known = {name: watts for name, feed in self._feeds.items() if link and (watts := feed.watts()) is not None}
        if self._store is not None:
            self._note(TOTAL in known)
        return known

    def readings(self, stop: threading.Event) -> Iterator[Reading]:
        """Yield the total as each report comes. Silence leaves a gap.

        A report stands for one of the device's periods. Any further time is yielded only once the next report shows
        that the device was there, so nothing that was merely held is ever booked.
        """
        feed, seen, held_w = self._feeds[TOTAL], self._reports, None
        start_s = end_s = time.monotonic()
        while not stop.is_set():
            watts, now_s = self.watts(_TICK_S).get(TOTAL), time.monotonic()
            is_new = self._reports != seen
            if watts is None:
                end_s, held_w = now_s, None
                continue
            while held_w is not None and now_s - end_s > _HELD_S and feed.heard_s > end_s + _HELD_S:
                yield Reading(end_s - start_s, _HELD_S, held_w, 0.0, 0.0, 0.0)
                end_s += _HELD_S
            if now_s - end_s >= (_TICK_S if is_new else _HELD_S) and (is_new or now_s < feed.heard_s + feed.period_s):
                # A device that has fallen silent is a fault, which ends the present sooner than this.
                shown = {"age_s": max(now_s - feed.heard_s, 0.0), "good_for_s": SILENCE_S}
                yield Reading(end_s - start_s, now_s - end_s, watts, 0.0, 0.0, 0.0, None, None, **shown)
                end_s, seen, held_w = now_s, self._reports, watts

    def findings(self) -> list[Finding]:
        """Return what is wrong now. The house's own device is checked as `source`, and each plug as `plug`."""
        waited_s = time.monotonic() - self._linked_s
        if not self.connection.connected:
            self._search.close()
            problem = f"{self.connection.problem}; check that it is running, and the address and the password"
            return [Finding("fault", "source", problem)] if TOTAL in self._feeds else []
        unheard = [topic for feed in self._feeds.values() for topic in feed.unheard]
        self._search.look(wanted=bool(unheard) and _GRACE_S / 2 < waited_s < SILENCE_S)
        found = []
        for name, feed in self._feeds.items():
            check, prefix = ("source", "") if name == TOTAL else ("plug", f"the plug of {name}: ")
            if refused := [topic for topic in feed.unheard if topic in self.connection.refused]:
                cause = f"the broker refuses to let this user read {refused[0]}"
                found.append(Finding("fault", check, f"{prefix}{cause}; allow it in the broker's access rules"))
            elif problem := feed.problem():
                similar = "".join(f". The broker does carry {topic}" for topic in self._search.like(feed))
                is_early = waited_s < SILENCE_S and feed.is_about_to_report
                found.append(Finding("warning" if is_early else "fault", check, prefix + problem + similar))
            found += [Finding("warning", check, prefix + doubt) for doubt in feed.doubts()]
        return found

    def _note(self, has_total: bool) -> None:
        """Write only when the verdict changes, to spare the SD card."""
        now_s, had_total = time.monotonic(), not any(_stops_the_total(each) for each in self._noted)
        was_cut = self.connection.connections and not self._link
        is_starting = now_s - self._linked_s < _GRACE_S and not was_cut and not (has_total and self._noted)
        if is_starting or (now_s - self._noted_s < 1.0 and (has_total == had_total or TOTAL not in self._feeds)):
            return
        self._noted_s = now_s
        if (findings := self.findings()) != self._noted:
            for finding in findings if self.connection.connected else ():
                if finding not in self._noted:
                    _log.warning("%s", finding.message)
            self._keep(findings)

    def _keep(self, findings: list[Finding]) -> None:
        self._noted = findings
        if self._store is not None:
            db, plain = self._store.db, [asdict(finding) for finding in findings]
            with db.transaction():
                db.update("service", {"feeds": plain})
                if TOTAL in self._feeds:
                    db.set("capture", [each for each in plain if each["check"] == "source"])


def feed_hints(store: MeterStore) -> list[str]:
    """Return, as sentences, what the running meter doubts about its devices, but for a fault in its source."""
    findings = (Finding(**fields) for fields in store.db.get("service", {}).get("feeds", []))
    return [each.sentence for each in findings if not _stops_the_total(each)]


def examine_feed(broker: BrokerAddress, spec: str, seconds: float) -> list[Finding]:
    """Listen to a device for up to `seconds`, and return what it reads or why it does not."""
    with Feeds(broker, {TOTAL: spec}) as feeds:
        # It is heard out, since a phase may fall silent, and a counter shows itself only by rising.
        deadline_s, highest_w = time.monotonic() + seconds, -math.inf
        is_whole = len(FeedSpec.parse(spec).addresses) == 1
        while True:
            watts, findings = feeds.watts(_TICK_S).get(TOTAL), feeds.findings()
            has_fallen = watts is not None and watts < highest_w
            if watts is not None:
                highest_w = max(highest_w, watts)
                findings = [Finding("ok", "source", f"{spec} reads {watts:.0f} W"), *findings]
            if time.monotonic() > deadline_s or (has_fallen and is_whole):
                return findings


def _stops_the_total(finding: Finding) -> bool:
    return (finding.level, finding.check) == ("fault", "source")


@lru_cache(maxsize=32)
def _closest(topic: str, others: frozenset[str]) -> list[str]:
    return difflib.get_close_matches(topic, others, 1, 0.75)


class _TopicSearch:
    """While a topic stays silent, this listens to all of the broker for one that is spelt nearly the same."""

    def __init__(self, broker: BrokerAddress) -> None:
        self._broker, self._stack = broker, ExitStack()
        self._connection: Connection | None = None
        self._topics: set[str] = set()

    def look(self, *, wanted: bool) -> None:
        if not wanted:
            self.close()
            return
        self._connection = self._connection or self._stack.enter_context(Connection(self._broker, ["#"]))
        for topic, _ in self._connection.drain(0, _MOST_TOPICS):
            if len(self._topics) < _MOST_TOPICS and len(topic) <= 200 and topic.isprintable():
                self._topics.add(topic)

    def like(self, feed: Feed) -> list[str]:
        """Return the topic most like the first on which `feed` has heard nothing, if there is one."""
        others = frozenset(self._topics.difference(feed.topics))
        return [match for topic in feed.unheard[:1] for match in _closest(topic, others)]

    def close(self) -> None:
        self._stack.close()
        self._connection = None
