"""`edge-sdk doctor`: checks of a meter from the clamp to the fleet, each with what to do about it.

The checks of a waveform are `firmware_bridge.capture.checkup`'s. This module chooses what can be examined without
disturbing anything: a device that the running meter holds is judged by what that meter has saved.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from edge_sdk.app.household import LIBRARY, Household
from edge_sdk.app.service import TRIAL
from edge_sdk.app.status import status
from edge_sdk.core.settings import from_mapping
from edge_sdk.fleet.status import fleet_status
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.io.store.database import in_use
from edge_sdk.io.store.meter import METER_FILE, MeterStore
from edge_sdk.sensing.feeds.feed import Feed
from edge_sdk.sensing.feeds.spec import is_feed
from edge_sdk.sensing.files import open_replay
from edge_sdk.sensing.live_watts import examine_feed
from edge_sdk.sensing.sources import calibration_of, source_faults, source_findings, uncalibrated
from firmware_bridge.capture.calibration import Calibration
from firmware_bridge.capture.checkup import Checkup
from firmware_bridge.capture.direction import DirectionCheck
from firmware_bridge.capture.faults import Finding
from firmware_bridge.capture.live import LiveSource, first_seconds
from firmware_bridge.capture.spec import Spec, is_live
from firmware_bridge.core.errors import Refusal, SourceError
from firmware_bridge.core.recorded import Dataset, PowerSet, RecordingSet
from firmware_bridge.core.samples import Source
from firmware_bridge.datasets import Calendar, Selection
from firmware_bridge.datasets.waveforms.wired import WiredRecording

_BROKER_PATIENCE_S = 10.0
_RECORDING_S = 60.0


@dataclass(frozen=True)
class Doctor:
    """What `edge-sdk doctor` was asked to examine. The fields are its options, which `cli.doctor` explains."""

    state: Path
    source: str | None = None
    broker: BrokerAddress | None = None
    seconds: float = 10.0
    calendar: Calendar = Calendar()
    selection: Selection = Selection()

    def examine(self) -> Iterator[Finding]:
        """Yield each finding as it is made. Nothing is changed, and a running meter is not disturbed."""
        used, running = (self.state / METER_FILE).exists(), in_use(self.state)
        with MeterStore(self.state if used else None) as store:
            store.db.check()
            if used:
                yield Finding("ok", "state", f"{self.state} is sound")
            else:
                message = f"no meter has run in {self.state}; if one has elsewhere, give --state"
                yield Finding("warning", "state", message)
            try:
                yield from self._source(store, running=running)
            except Refusal as refusal:
                yield Finding("fault", "source", str(refusal))
            if self.broker is not None:
                yield _reach(self.broker, "broker")
            yield from _fleet(store, running=running)
            yield from _recognition(store, running=running)

    def _source(self, store: MeterStore, *, running: bool) -> Iterator[Finding]:
        service = store.db.get("service", {})
        own = service.get("source", "")
        source = self.source or own
        if not source:
            yield Finding("warning", "source", "no source was examined; give --source")
        elif running and self._is_the_meters(source, own):
            yield from source_findings(store) or [_metered(store, own)]
        elif source == LIBRARY:
            yield Finding("warning", "source", f"{LIBRARY} last fed the meter; start it, and run this again")
        elif source == TRIAL:
            yield Finding("ok", "source", f"{source} is simulated, so it has no clamp or device to examine")
        elif is_feed(source) and self.broker is not None:
            yield from examine_feed(self.broker, source, self.seconds)
        elif is_feed(source):
            Feed(source)  # Refuses a name that is not understood.
            message = f"{source} was not examined; give --home-broker, the broker that it reports to"
            yield Finding("warning", "source", message)
        elif not is_live(source):
            kept = {} if self.source else service  # Unless told otherwise, read the meter's file as the meter did.
            calendar, selection = self.calendar, self.selection
            if calendar == Calendar():
                calendar = from_mapping(Calendar, kept.get("calendar", {}))
            if selection == Selection():
                selection = from_mapping(Selection, kept.get("selection", {}))
            yield from _recorded(open_replay(store, source, calendar, selection))
        elif not self.source and Spec.parse(source).target == "-":
            yield Finding("warning", "source", "the meter last read a pipe; pipe it in here, with the same --source")
        else:
            yield from _live(store, Spec.parse(source), self.seconds)

    def _is_the_meters(self, source: str, own: str) -> bool:
        """Whether only the running meter, whose source is `own`, can say how a source is doing."""
        if is_feed(source):
            return source == own and self.broker is None
        if is_live(source) and is_live(own):
            return str(Spec.parse(own)) == str(Spec.parse(source))
        return source == LIBRARY


def _metered(store: MeterStore, source: str) -> Finding:
    latest = Household(store).latest
    if not latest.fresh(time.time()):
        return Finding("warning", "source", f"the running meter has saved no recent reading of {source}")
    if not latest.voltage_v:
        return Finding("ok", "source", f"{latest.power_w:.0f} W, as the running meter reads it")
    readings = f"{latest.voltage_v:.1f} V at {latest.mains_hz:.2f} Hz, {latest.power_w:.0f} W"
    return Finding("ok", "waveform", f"{readings}, as the running meter reads it")


def _live(store: MeterStore, spec: Spec, seconds: float) -> Iterator[Finding]:
    try:
        calibration = calibration_of(store, spec)
    except SourceError as error:
        calibration = None
        yield Finding("fault", "calibration", str(error))
    with LiveSource(spec, calibration or Calibration()) as source:
        checkup = Checkup(source.sample_rate, 0.0, spec.layout, DirectionCheck(measured=not uncalibrated(store, spec)))
        findings = _listen(checkup, source, seconds, calibrated=calibration is not None)
        if source.trouble:
            yield Finding("fault", "device", f"{spec} went away: {source.trouble}")
    yield from findings


def _recorded(dataset: Dataset) -> Iterator[Finding]:
    """Say each thing once, of the first recording that shows it."""
    if isinstance(dataset, PowerSet):
        yield from (Finding("warning" if at else "ok", "source", note) for at, note in enumerate(dataset.notes))
        return
    if not isinstance(dataset, RecordingSet):
        yield Finding("ok", "source", f"{dataset.name} opens, and holds no running waveform to examine")
        return
    alike: dict[tuple[str, str], list[Finding]] = {}
    for recording in dataset.recordings:
        layout = recording.layout if isinstance(recording, WiredRecording) else None
        for finding in _listen(Checkup(recording.sample_rate, layout=layout), recording, _RECORDING_S, calibrated=True):
            named = replace(finding, message=f"{recording.file}: {finding.message}")
            alike.setdefault((finding.level, finding.check), []).append(named)
    for first, *others in alike.values():
        yield replace(first, message=f"{first.message} (and {len(others)} more)") if others else first


def _listen(checkup: Checkup, source: Source, seconds: float, *, calibrated: bool) -> list[Finding]:
    for block in first_seconds(source, seconds):
        checkup.feed(block)
    findings = checkup.findings(calibrated=calibrated)
    if any(finding.level == "fault" for finding in findings):
        return findings
    return [Finding("ok", "waveform", checkup.summary(calibrated=calibrated)), *findings]


def _reach(address: BrokerAddress, check: str) -> Finding:
    connection = Connection(address)
    silence, deadline_s = connection.problem, time.monotonic() + _BROKER_PATIENCE_S
    with connection:
        while connection.problem == silence and time.monotonic() < deadline_s:
            connection.receive(0.05)
        if connection.connections:
            return Finding("ok", check, f"{address.url} lets this meter in")
        remedy = "check that it is running, and the address, the password and any firewall"
        return Finding("fault", check, f"{connection.problem}; {remedy}")


def _fleet(store: MeterStore, *, running: bool) -> Iterator[Finding]:
    fleet = fleet_status(store)
    if fleet.broker is None:
        yield Finding("ok", "fleet", fleet.waiting_for)
        return
    yield (reached := _reach(fleet.broker, "fleet's broker"))
    if running and reached.level == "ok":
        if fleet.connected:
            yield Finding("ok", "fleet", "; ".join(filter(None, ["the coordinator answers", fleet.waiting_for])))
        else:
            yield Finding("fault", "fleet", fleet.waiting_for or "the coordinator has not answered yet")


def _recognition(store: MeterStore, *, running: bool) -> Iterator[Finding]:
    found, said = status(Household(store), running=running), source_faults(store)
    for hint in found["hints"]:
        if hint not in said:
            yield Finding("warning", "recognition", hint)
    if not found["hints"] and not said:
        yield Finding("ok", "recognition", f"it can name {', '.join(found['appliances']) or 'appliances'}")
