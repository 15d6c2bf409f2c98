"""The house's one time zone. Every time that is read, typed or shown without a zone is in it, and so is every day."""

import time
from datetime import datetime, tzinfo

from edge_sdk.io.store.database import Database
from firmware_bridge.core.zones import machine_zone, zone_of

_FACT = "timezone"


def kept_zone(db: Database) -> str:
    """Return the name of the zone in the store, or nothing if the house still goes by the machine's."""
    return str(db.get(_FACT, ""))


def house_zone(db: Database) -> tzinfo:
    """Return the house's zone."""
    return zone_of(kept_zone(db))


def zone_name(db: Database) -> str:
    """Return the house's zone as a browser knows it: by its name or, on a machine whose zone has none, its offset."""
    return kept_zone(db) or machine_zone() or time.strftime("%z")


def clock_text(at_s: float, zone: tzinfo, layout: str = "%Y-%m-%d %X") -> str:
    """Return a Unix time as the house's clock shows it."""
    return datetime.fromtimestamp(at_s, zone).strftime(layout)


def keep_zone(db: Database, name: str = "") -> None:
    """Put the house in a zone. With no name it stays where it is, and a new house takes the machine's zone.

    Raises:
        SettingError: There is no such zone.
    """
    zone_of(name)
    if (name := name or kept_zone(db) or machine_zone()) != kept_zone(db):
        db.set(_FACT, name)
