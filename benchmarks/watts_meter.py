"""What a meter of watts costs: to replay a week, to take a label, and to run live. `redd-1` at 3 s, on Linux."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.houses import house, stretches, taught_meter
from benchmarks.processes import mosquitto, process_status, running, wait_for
from coordinator.service.broker.embedded import free_port
from edge_sdk import Meter, MeterStore, Reading
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.nilm.records.clock import MeterClock
from firmware_bridge.core.recorded import PowerSeries

_DAY_S = 86_400
_LIVE_S, _PROCESS_S = 6 * 3600, 90


def run() -> dict[str, Any]:
    """The ratio is 1% of a core, over what a live meter takes. Times are CPU seconds."""
    week = house("homes-fast/redd-1", 7 * _DAY_S)
    began_s = time.process_time()
    list(Meter(MeterStore()).replay_series(replace(week, appliances_w={})))
    found = {"week_s": time.process_time() - began_s}

    month, meter = house("power/refit-2", 31 * _DAY_S), Meter(MeterStore())
    list(meter.replay_series(replace(month, appliances_w={})))
    label, began_s = stretches(month)[0], time.process_time()
    Meter(meter.store).labels.interval(label.from_s, label.to_s, label.appliance)
    found["label_s"] = time.process_time() - began_s

    with tempfile.TemporaryDirectory() as folder:
        with closing(MeterStore(Path(folder))) as store:
            taught_meter(week, stretches(week), store)
            found["metering_share"] = _metering_share(store, week)
        found |= _process(Path(folder), week)
    return {"ratio": 0.01 / max(found["metering_share"], found["process_share"]), **found}


def _metering_share(store: MeterStore, week: PowerSeries) -> float:
    """Play the fourth day's evening as live readings, on a clock that follows them."""
    first = int((3 * _DAY_S + 15 * 3600) / week.period_s)
    now_s = week.start_s + first * week.period_s

    def readings() -> Iterator[Reading]:
        nonlocal now_s
        for number, watts in enumerate(week.aggregate_w[first:][: int(_LIVE_S / week.period_s)].tolist()):
            now_s += week.period_s
            if not np.isnan(watts):
                yield Reading(number * week.period_s, week.period_s, watts, 0, 0, 0)

    began_s, ahead_s = time.process_time(), 20 * 365 * _DAY_S  # A clock that reads 2011 would be taken for wrong.
    list(Meter(store, MeterClock(lambda: now_s + ahead_s, lambda: now_s)).watch_watts(readings()))
    return (time.process_time() - began_s) / _LIVE_S


def _process(folder: Path, week: PowerSeries) -> dict[str, float]:
    """Run `edge-sdk run` with its page and Home Assistant, on a reading a second and a kettle's step every 30."""
    (configuration := folder / "mosquitto.conf").write_text(
        f"listener {(port := free_port())} 127.0.0.1\nallow_anonymous true\n"
    )
    words = ("--source", "mqtt:watts", "--home-broker", f"mqtt://127.0.0.1:{port}", "--page", "127.0.0.1:0")
    with (
        mosquitto(configuration, port),
        Connection(BrokerAddress("127.0.0.1", port), []) as device,
        running("edge-sdk", "run", "--state", folder, *words) as meter,
    ):
        wait_for(lambda: device.connected)
        cpu_s = []
        for second in range(_PROCESS_S):
            device.publish("watts", str(week.aggregate_w[second] + 2000 * (second % 60 >= 30)))
            fields = Path(f"/proc/{meter.pid}/stat").read_text().rpartition(")")[2].split()
            cpu_s.append((int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"))
            time.sleep(1)
        share = (cpu_s[-1] - cpu_s[-61]) / 60
        return {"process_share": share, "peak_mb": process_status(meter.pid, "VmHWM") / 1024}
