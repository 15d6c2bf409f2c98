"""Live sources as a meter uses them: calibrated from its store, and watched for faults.

`firmware_bridge.capture` knows nothing of a meter's store. Here calibrations are kept in it, and so are the findings,
which the page and `edge-sdk status` read from other processes.
"""

import logging
from collections.abc import Iterator
from dataclasses import asdict

from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.meter import MeterStore
from firmware_bridge.capture.calibration import Calibration
from firmware_bridge.capture.checkup import Checkup
from firmware_bridge.capture.direction import DirectionCheck
from firmware_bridge.capture.faults import Finding
from firmware_bridge.capture.layout import Clamp, Layout
from firmware_bridge.capture.live import LiveSource
from firmware_bridge.capture.spec import Spec
from firmware_bridge.core.errors import SourceError
from firmware_bridge.core.samples import Block

_FIRST_CHECK_S = 2.0
_CHECK_EVERY_S = 10.0
_SNAPSHOT_EVERY_S = 2.0
_DOUBT_S = 600.0  # Time for a cloud or a switching to show whether negative power is export.
log = logging.getLogger(__name__)


def keep_calibration(store: MeterStore, spec: Spec, calibration: Calibration, clamp: Clamp) -> None:
    """Make `calibration` the one for a clamp of this device."""
    fields = {name: value for name, value in asdict(calibration).items() if name != "other_clamps"}
    store.db.update("calibrations", {spec.wiring_of(clamp): fields})


def uncalibrated(store: MeterStore, spec: Spec) -> list[Clamp]:
    """Return the clamps that have no measured calibration."""
    kept = store.db.get("calibrations", {})
    return [clamp for clamp in dict.fromkeys(spec.layout.clamps) if spec.wiring_of(clamp) not in kept]


def calibration_of(store: MeterStore, spec: Spec) -> Calibration:
    """Return for each clamp its measured calibration, or failing that the scales stated in `spec`.

    Raises:
        SourceError: if a clamp has neither.
    """
    kept, stated, clamps = store.db.get("calibrations", {}), spec.calibration, spec.layout.clamps
    if (missing := uncalibrated(store, spec)) and not stated:
        what = f"{spec}: {missing[0]}" if len(clamps) > 1 else spec.wiring_of(missing[0])
        others = f" (only {' and '.join(kept)})" if kept and len(clamps) == 1 else ""
        only = f" and --clamp {missing[0].current}" if len(missing) < len(set(clamps)) else ""
        raise SourceError(
            f"{what} is not calibrated{others}; run `edge-sdk calibrate` with the same --source{only}, "
            "or add ,volts_full_scale=V,amps_full_scale=A to it"
        )
    each = list((stated or Calibration()).each(len(clamps)))
    for at, key in enumerate(map(spec.wiring_of, clamps)):
        if key in kept:
            if stated:
                log.info("%s has a measured calibration, so its stated scales are not used", key)
            each[at] = from_mapping(Calibration, kept[key])
    return Calibration.of(each)


def source_findings(store: MeterStore) -> list[Finding]:
    """Return what the running meter last found wrong with its source."""
    return [from_mapping(Finding, finding) for finding in store.db.get("capture", [])]


def source_faults(store: MeterStore) -> list[str]:
    """Return, as sentences, the faults that keep the running meter from measuring."""
    return [finding.sentence for finding in source_findings(store) if finding.level == "fault"]


class Checks:
    """The checks of `edge-sdk doctor`, on a stream that is being metered.

    A device has one reader, so while the meter runs only the meter can examine the waveform. A new fault is logged,
    and the findings are kept in the store for other processes.
    """

    def __init__(
        self, store: MeterStore, sample_rate: float, layout: Layout | None = None, *, measured: bool = False
    ) -> None:
        self._store, self._sample_rate, self._layout = store, sample_rate, layout
        self._directions = DirectionCheck(measured=measured, patient=True)
        self._checkup, self._heard_s = Checkup(sample_rate, 0.0, layout, self._directions), 0.0
        self._findings: list[Finding] = []
        self._noted: list[tuple[str, str]] = []

    def feed(self, block: Block, trouble: str = "") -> None:
        """Examine the next block. `trouble` is why the device is away, if it is."""
        checkup, due_s = self._checkup, _CHECK_EVERY_S if self._heard_s else _FIRST_CHECK_S
        checkup.feed(block)
        if (checkup.length_s >= due_s and checkup.snapshots) or checkup.length_s >= _CHECK_EVERY_S:
            self._judge()
        self._note([Finding("fault", "device", f"the source is away: {trouble}")] if trouble else self._findings)

    def close(self) -> None:
        """Judge a stream that was too short for its first check, and take the findings out of the store."""
        if not self._heard_s and self._checkup.snapshots:
            self._judge()
        self._note([])

    def _judge(self) -> None:
        self._heard_s += self._checkup.length_s
        self._directions.patient = self._heard_s < _DOUBT_S
        before, self._findings = {finding.check for finding in self._findings}, self._checkup.findings()
        for finding in self._findings:
            if finding.level == "fault" and finding.check not in before:
                log.warning("%s: %s", finding.check, finding.message)
        self._checkup = Checkup(self._sample_rate, _SNAPSHOT_EVERY_S, self._layout, self._directions)

    def _note(self, findings: list[Finding]) -> None:
        """Write only when the verdict changes, to spare the SD card."""
        if not (findings or self._noted):
            return
        if (verdict := sorted((str(finding.level), finding.check) for finding in findings)) != self._noted:
            self._store.db.set("capture", [asdict(finding) for finding in findings])
            self._noted = verdict


class CheckedSource(LiveSource):
    """A device in volts and amps, whose blocks pass through `Checks`. Use it in a `with` block."""

    def __init__(self, store: MeterStore, spec: Spec) -> None:
        self._store = store
        store.db.set("capture", None)
        super().__init__(spec, calibration_of(store, spec))

    def blocks(self) -> Iterator[Block]:
        measured = not uncalibrated(self._store, self.spec)
        checks = Checks(self._store, self.sample_rate, self.spec.layout, measured=measured)
        for block in super().blocks():
            checks.feed(block, self.trouble)
            yield block

    def __exit__(self, *_: object) -> None:
        self.close()
        self._store.db.set("capture", None)
