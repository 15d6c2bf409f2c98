"""The one price of commit 367b140 becomes the first tariff, and the zone of its last replay the house's."""

import sqlite3
from contextlib import closing
from pathlib import Path

import msgpack

from edge_sdk import MeterStore
from edge_sdk.io.store.zone import kept_zone
from edge_sdk.ledger.tariffs import Tariff, Tariffs
from tests.formats.bench import unpack


def test_the_price_and_the_zone_are_kept(tmp_path):
    folder = unpack(Path(__file__).parent / "2" / "fleet.tar.xz", tmp_path) / "home0"
    facts = {
        "price": {"per_kwh": 0.3, "export_per_kwh": 0.05, "currency": "€"},
        "service": {"calendar": {"dates": "", "timezone": "Europe/Berlin"}},
    }
    with closing(sqlite3.connect(folder / "meter.db")) as db, db:
        db.executemany(
            "REPLACE INTO facts VALUES (?, ?)", [(name, msgpack.packb(each)) for name, each in facts.items()]
        )
    with closing(MeterStore(folder)) as store:
        tariffs = Tariffs(store.db)
        assert (tariffs.all(), tariffs.currency) == ([Tariff(0.3, export_per_kwh=0.05)], "€")
        assert kept_zone(store.db) == "Europe/Berlin"
