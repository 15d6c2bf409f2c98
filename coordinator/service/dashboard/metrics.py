"""An overview as Prometheus metrics. `deploy/fedcoord-alerts.yml` has alert rules on them.

Nothing is counted here. Each scrape reads `coordinator.service.overview`, so the metrics agree with the page.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from coordinator.store.rounds import RUNNING


def metrics(overview: Mapping[str, Any]) -> bytes:
    """Return what `/metrics` serves, in version 0.0.4 of the text format."""
    return generate_latest(_MetricsCollector(overview))


@dataclass(frozen=True)
class _MetricsCollector:
    overview: Mapping[str, Any]

    def collect(self) -> Iterator[Metric]:
        for name, meaning, value in _plain(self.overview):
            yield GaugeMetricFamily(f"fedcoord_{name}", meaning, value)
        for name, meaning, label, values in _labelled(self.overview):
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"fedcoord_{name}", meaning, labels=[label])
            for word, value in values.items():
                family.add_metric([word], value)
            yield family


def _plain(fleet: Mapping[str, Any]) -> list[tuple[str, str, float]]:
    """Return the name, meaning and value of each metric that has no label."""
    online = [meter for meter in fleet["meters"] if meter["online"]]
    return [
        ("up", "Whether the coordinator has its broker.", not fleet["problem"]),
        ("standby", "Whether it is a standby that could take over.", fleet["role"] == "standby"),
        ("start_time_seconds", "The coordinator's start.", fleet["since_s"] or 0),
        ("meters_online", "Meters heard lately.", len(online)),
        ("meters_ready", "Meters offering examples.", sum(meter["ready"] for meter in online)),
        ("meters_refusing", "Online meters that refuse a version in use.", sum(bool(m["refused"]) for m in online)),
        ("groups_stuck", "Groups that cannot learn.", len(fleet["stuck"])),
        ("faults", "Methods stopped by a fault of the coordinator's.", len(fleet["faults"])),
        ("rounds_running", "Rounds under way.", sum(entry["outcome"] == RUNNING for entry in fleet["rounds"])),
        ("rounds_held_up", "Rounds that wait for offline meters.", len(fleet["held_up"])),
        ("models_held_back", "Methods whose newest model is not in use.", len(fleet["held_back"])),
    ]


def _labelled(fleet: Mapping[str, Any]) -> list[tuple[str, str, str, Mapping[str, float]]]:
    """Return the name, meaning and label of each other metric, and its value for each word of the label."""
    in_use = [model for model in fleet["models"] if model["state"] == "in use"]
    gains = {track: each["score"] - each["shipped"] for track, each in fleet["gains"].items()}
    traffic = {"up": fleet["bytes_up"], "down": fleet["bytes_down"]}

    def by_track(key: str) -> dict[str, float]:
        return {model["track"]: model[key] for model in in_use if model[key] is not None}

    return [
        ("meter_states", "Meters by state.", "state", fleet["meter_counts"]),
        ("privacy_budget_left", "Share of a year's default budget.", "home", fleet["budget_left"]),
        ("rounds_total", "Rounds by outcome, since the fleet began.", "outcome", fleet["round_counts"]),
        ("model_version", "The version in use.", "track", by_track("version")),
        ("model_meters", "Online meters that have the version in use.", "track", by_track("meters")),
        ("model_score", "Validation accuracy of the version in use.", "track", by_track("score")),
        ("model_home_score", "The meters' own score of the version in use.", "track", by_track("home_score")),
        ("model_gain", "Validation accuracy above the shipped model's.", "track", gains),
        ("bytes_total", "Bytes from meters (up) and to them (down), since the start.", "direction", traffic),
        ("refused_total", "Messages refused since the start.", "kind", fleet["refused"]),
    ]
