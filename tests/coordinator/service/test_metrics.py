from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from coordinator.service.dashboard.metrics import metrics
from coordinator.service.overview import overview
from coordinator.store import open_fleet
from tests.formats.bench import unpack


def test_the_metrics_keep_the_releases_names_types_and_labels(tmp_path):
    with open_fleet(unpack(Path(__file__).parents[2] / "formats/1/site.tar.xz", tmp_path) / "fleet") as store:
        found = overview(store) | {"refused": {'a "quoted"\nkind': 2}}
    families = text_string_to_metric_families(metrics(found).decode())
    samples = {(f.type, each.name, *each.labels.items()): each.value for f in families for each in f.samples}
    assert samples.items() >= {
        (("gauge", "fedcoord_up"), 0),
        (("gauge", "fedcoord_meters_online"), 0),
        (("gauge", "fedcoord_meter_states", ("state", "offline")), 5),
        (("gauge", "fedcoord_model_version", ("track", "ridge")), 17),
        (("gauge", "fedcoord_model_score", ("track", "ridge")), 1),
        (("counter", "fedcoord_rounds_total", ("outcome", "complete")), 19),
        (("counter", "fedcoord_bytes_total", ("direction", "up")), found["bytes_up"]),
        (("counter", "fedcoord_refused_total", ("kind", 'a "quoted"\nkind')), 2),
    }
