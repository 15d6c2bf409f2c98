"""How quickly a store of five years answers. One real month is metered, and its pages are repeated."""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from benchmarks.data import real
from edge_sdk import Meter, MeterStore
from edge_sdk.app.household import open_household
from edge_sdk.app.page import serve_page
from edge_sdk.io.store.zone import keep_zone
from edge_sdk.ledger.tariffs import Rate, Tariff, Tariffs
from firmware_bridge import open_dataset
from firmware_bridge.core.recorded import PowerSet

_DAYS, _MONTHS = 30, 61
_PAGES_A_DAY = {"minutes": 48, "watts": 6, "separated kWh": 2}


def run() -> dict[str, Any]:
    """Return the seconds that `energy --by month` takes, and that all the requests of a page that opens take."""
    with tempfile.TemporaryDirectory() as name:
        last_s = _fill(folder := Path(name))
        began_s = time.perf_counter()
        command = [sys.executable, "-m", "edge_sdk", "energy", "--by", "month", "--state", name]
        months = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        energy_s = time.perf_counter() - began_s
        day, month = f"from={last_s - 86_400}&to={last_s}", f"from={last_s - _DAYS * 86_400}&to={last_s}"
        with open_household(folder) as household, serve_page(household, "127.0.0.1:0") as url:
            began_s = time.perf_counter()
            for path in ("", "api/status", f"api/chart?{day}", f"api/energy?{month}", "api/uses?count=8"):
                urlopen(url + path).read()
            page_s = time.perf_counter() - began_s
        megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    return {"months": len(months), "energy_s": energy_s, "page_s": page_s, "mb": megabytes}


def _fill(folder: Path) -> float:
    dataset = open_dataset(real("power/ukdale-5.csv.gz"))
    assert isinstance(dataset, PowerSet)
    whole = dataset.series[0]
    start_s, watts = whole.start_s // 86_400 * 86_400, whole.aggregate_w[: _DAYS * 1440]
    with closing(MeterStore(folder)) as store:
        keep_zone(store.db, "Europe/London")
        Tariffs(store.db).put(Tariff(0.3, rates=(Rate("23:00-07:00", 0.1),), standing_per_day=0.5))
        for _ in Meter(store).replay_series(replace(whole, start_s=start_s, aggregate_w=watts, appliances_w={})):
            pass
        for family, count in _PAGES_A_DAY.items():
            sql = "INSERT INTO pages SELECT family, page - ?, key, data FROM pages WHERE family = ? AND page >= ?"
            first = int(start_s // 86_400) * count
            store.db.execute_many(sql, [(_DAYS * count * month, family, first) for month in range(1, _MONTHS)])
    return start_s + _DAYS * 86_400
