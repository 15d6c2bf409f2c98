"""An overview as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from coordinator.store.rounds import RUNNING


def metrics(overview: Mapping[str, Any]) -> bytes:
    """Return what `/metrics` serves, in version 0.0.4 of the text format."""
    return generate_latest(_Snapshot(overview))


@dataclass(frozen=True)
class _Snapshot:
    overview: Mapping[str, Any]

    def collect(self) -> Iterator[Metric]:
        found, meters = self.overview, self.overview["meters"]
        used = [model for model in found["models"] if model["state"] == "in use"]
        versions = {model["track"]: model["version"] for model in used}
        scores = {model["track"]: model["score"] for model in used if model["score"] is not None}
        yield GaugeMetricFamily("fedcoord_up", "Whether the coordinator has its broker.", not found["problem"])
        yield GaugeMetricFamily("fedcoord_standby", "Whether it could take over.", found["role"] == "standby")
        yield GaugeMetricFamily("fedcoord_meters_online", "Meters heard lately.", sum(m["online"] for m in meters))
        yield _family("meter_states", "Meters by state.", "state", found["meter_counts"])
        yield GaugeMetricFamily("fedcoord_meters_ready", "Meters offering examples.", sum(m["ready"] for m in meters))
        yield GaugeMetricFamily("fedcoord_groups_stuck", "Groups that cannot learn.", len(found["stuck"]))
        yield GaugeMetricFamily(
            "fedcoord_faults", "Methods stopped by a fault of the coordinator's.", len(found["faults"])
        )
        yield GaugeMetricFamily(
            "fedcoord_rounds_held_up", "Rounds that wait for offline meters.", len(found["held_up"])
        )
        yield GaugeMetricFamily(
            "fedcoord_models_held_back", "Methods whose newest model is not in use.", len(found["held_back"])
        )
        refusing = sum(bool(meter["online"] and meter["refused"]) for meter in meters)
        yield GaugeMetricFamily("fedcoord_meters_refusing", "Online meters that refuse a version in use.", refusing)
        yield _family("privacy_budget_left", "Share of a year's default budget.", "home", found["budget_left"])
        gains = {track: each["score"] - each["shipped"] for track, each in found["gains"].items()}
        yield _family("model_gain", "Validation accuracy above the shipped model's.", "track", gains)
        running = sum(entry["outcome"] == RUNNING for entry in found["rounds"])
        yield GaugeMetricFamily("fedcoord_rounds_running", "Rounds under way.", running)
        yield _family("rounds_total", "Rounds by outcome, since the fleet began.", "outcome", found["round_counts"])
        yield _family("model_version", "The version in use.", "track", versions)
        holders = {model["track"]: model["meters"] for model in used}
        yield _family("model_meters", "Online meters that have the version in use.", "track", holders)
        yield _family("model_score", "Validation accuracy of the version in use.", "track", scores)
        in_homes = {model["track"]: model["home_score"] for model in used if model["homes"]}
        yield _family("model_home_score", "The meters' own score of the version in use.", "track", in_homes)
        traffic = {way: found[f"bytes_{way}"] for way in ("up", "down")}
        yield _family(
            "bytes_total", "Bytes from meters (up) and to them (down), since the start.", "direction", traffic
        )
        yield _family("refused_total", "Messages refused since the start.", "kind", found["refused"])
        yield GaugeMetricFamily("fedcoord_start_time_seconds", "The coordinator's start.", found["since_s"] or 0)


def _family(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"fedcoord_{name}", meaning, labels=[label])
    for word, value in values.items():
        family.add_metric([word], value)
    return family
