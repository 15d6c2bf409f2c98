"""How a `meter.db` of an earlier format becomes one of the next.

The names of old tables and facts stand here as those releases wrote them. Format 2 kept energy by the hour, and its
table `claims` held energy that rules had moved from one name to another.
"""

from collections import defaultdict

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.names import name_id
from edge_sdk.io.store import fleet_facts
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.series import (
    BLOCK,
    BY_RELEASE,
    BY_RUNS,
    QUARTER_S,
    energy_pages,
    minute_pages,
    submeter_pages,
)
from edge_sdk.io.store.tables import SCHEMA
from firmware_bridge.core.names import name_key

_ONLY_IN_2 = """
CREATE TABLE IF NOT EXISTS hours (id INTEGER PRIMARY KEY, at_s, key, kwh);
CREATE TABLE IF NOT EXISTS run_hours (run, at_s, kwh);
CREATE TABLE IF NOT EXISTS claims (hour_s, appliance, giver, source, wanted, granted);
CREATE TABLE IF NOT EXISTS power_pages (period_s, page, key, watts)
"""

# Format 1 kept no energy for a run, so its runs can be named and taught from, but a label moves none of its hours.
_FROM_1 = """
INSERT INTO steps
    SELECT id, coalesce((SELECT min(id) FROM events AS rises WHERE rises.ended_by = events.id), id) FROM events;
INSERT INTO runs (id, end_at_s, start_s, stop_s, guess, guessed_by)
    SELECT id, ended_s, at_s, ended_s, CASE WHEN guessed THEN appliance ELSE '' END,
        CASE WHEN guessed THEN named_by ELSE '' END
    FROM (SELECT *, named_by IN ('model', 'student', 'state') AS guessed,
            coalesce((SELECT at_s FROM events AS falls WHERE falls.id = events.ended_by), at_s) AS ended_s
        FROM events WHERE id IN (SELECT run FROM steps));
INSERT INTO labels (id, appliance, given_by) SELECT id, appliance, named_by FROM events WHERE example IS NOT NULL;
INSERT INTO labelled SELECT id, id FROM labels;
INSERT INTO hours (at_s, key, kwh)
    SELECT at_s, CASE key WHEN '_exported' THEN '_generated' ELSE '_imported' END, sum(kwh) FROM hours GROUP BY 1, 2;
INSERT INTO counters
    SELECT '_' || flow, flow, sum(kwh)
    FROM (SELECT CASE key WHEN '_exported' THEN 'generated' ELSE 'imported' END AS flow, kwh FROM counters)
    GROUP BY flow
"""
_PAGE_SLOTS = 1024


def from_format_1(db: Database) -> None:
    """Give events their runs and labels, and start the published counters where the lifetime ones stand."""
    db.create(SCHEMA + ";" + _ONLY_IN_2)
    _book_waiting_readings(db)
    for statement in _FROM_1.split(";"):
        db.execute(statement)
    for first_s, last_s in db.execute("SELECT min(at_s), max(at_s) FROM hours GROUP BY NULL"):
        db.set("metered", [[first_s // 900 * 900, db.get("power/written_s", last_s)]])
    for fact in ("power/booked_s", "power/written_s", "power/notice"):
        db.set(fact, None)
    counters = db.execute("SELECT key, kwh FROM counters")
    rows = [(key if key.startswith("_") else name_id(key), kwh) for key, kwh in counters]
    db.execute_many("INSERT INTO published VALUES (?, ?, 0)", rows)


def _book_waiting_readings(db: Database) -> None:
    """A watts meter of format 1 booked each reading half an hour late. The last ones go to the remainder."""
    period_s, booked_s = db.get("power/period_s"), db.get("power/booked_s")
    if booked_s is None:
        return
    pages = db.execute("SELECT page, watts FROM power_pages WHERE period_s = ? AND key = '' ORDER BY page", period_s)
    for page, packed in pages:
        watts, at_s = np.frombuffer(packed, "<f4"), (page * _PAGE_SLOTS + np.arange(_PAGE_SLOTS)) * period_s
        for slot in np.flatnonzero((at_s >= booked_s) & (np.abs(watts) > 0)):
            name, kwh = "remainder" if watts[slot] > 0 else "exported", abs(float(watts[slot])) * period_s / 3.6e6
            db.execute("INSERT INTO hours VALUES (NULL, ?, ?, ?)", float(at_s[slot]), f"_{name}", kwh)
            sql = "INSERT INTO counters VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET kwh = kwh + ?3"
            db.execute(sql, f"_{name}", name, kwh)


def from_format_2(db: Database) -> None:
    """Keep energy by quarter hours, and the log of power as the separator's minutes. Every hour keeps its kWh."""
    db.create(SCHEMA)
    if not db.one("SELECT 1 FROM pragma_table_info('labels') WHERE name = 'corrects'"):
        db.execute("ALTER TABLE labels ADD COLUMN tapped INTEGER")
        db.execute("ALTER TABLE labels ADD COLUMN corrects TEXT NOT NULL DEFAULT ''")
    fleet_facts.from_format_2(db)
    _energy_by_quarters(db)
    _log_as_minutes(db)
    for table in ("hours", "run_hours", "claims", "power_pages"):
        db.execute(f"DROP TABLE {table}")
    for fact in ("always_on", "pulses", "power/period_s", "power/revision", "power/fitted"):
        db.set(fact, None)
    if price := db.get("price"):  # It held for all days, as a tariff with no date does.
        db.set("currency", price.pop("currency") or None)
        db.set("tariffs", [price])
        db.set("price", None)
    db.set("timezone", db.get("service", {}).get("calendar", {}).get("timezone") or None)


def _energy_by_quarters(db: Database) -> None:
    """An hour's energy goes into the quarter of the moment that stood for it. What was claimed is now simply booked."""
    rows, oldest_s = db.execute("SELECT at_s, key, kwh FROM hours"), db.one("SELECT min(at_s) FROM hours")
    for hour_s, appliance, giver, kwh in db.execute("SELECT hour_s, appliance, giver, granted FROM claims"):
        for name, signed in ((appliance, kwh), (giver, -kwh)) if kwh else ():
            key = name_key(name) or "_remainder"
            sql = "INSERT INTO counters VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET kwh = kwh + ?3"
            db.execute(sql, key, name, signed)
            if oldest_s is not None and hour_s + 3600 > oldest_s:
                rows.append((hour_s, key, signed))
    days: defaultdict[int, defaultdict[str, Array]] = defaultdict(lambda: defaultdict(lambda: np.zeros(96)))
    for at_s, key, kwh in rows:
        day, quarter = divmod(int(at_s // QUARTER_S), 96)
        days[day][key][quarter] += kwh
    for day, series in days.items():
        energy_pages(db, separated=False).write(96 * day, series)
    db.execute(
        f"INSERT INTO run_energy SELECT run, CAST(at_s / {QUARTER_S} AS INTEGER), sum(kwh) FROM run_hours GROUP BY 1, 2"
    )


def _log_as_minutes(db: Database) -> None:
    """The log held each slot's mean alone. Its slots were minutes, unless a fleet's model had another period."""
    prints = db.execute("SELECT at_s, fingerprint FROM events")
    waveforms_s = [at_s for at_s, packed in prints if not np.isnan(np.frombuffer(packed, "<f4")).any()]
    first_s, last_s = min(waveforms_s, default=np.inf) - 86_400, max(waveforms_s, default=-np.inf) + 86_400
    minutes, submeters = minute_pages(db), submeter_pages(db)
    spelt = {name_key(name): name for (name,) in db.execute("SELECT appliance FROM labels")}
    for period_s, page in db.execute("SELECT DISTINCT period_s, page FROM power_pages ORDER BY 1 DESC, 2"):
        sql = "SELECT key, watts FROM power_pages WHERE period_s = ? AND page = ?"
        for key, packed in db.execute(f"{sql} ORDER BY key", period_s, page):
            numbers, watts = _by_minute(np.frombuffer(packed, "<f4"), page * _PAGE_SLOTS * period_s, period_s)
            if not len(numbers):
                continue
            start, stop = int(numbers[0]), int(numbers[-1]) + 1
            if key not in ("", "/generation"):
                kept = submeters.read(start, stop).get(name := spelt.get(key, key), submeters.blank(stop - start))
                kept[numbers - start] = watts
                submeters.write(start, {name: kept})
                continue
            kept = minutes.read(start, stop).get("", minutes.blank(stop - start))
            rows = kept[numbers - start]
            if key:
                rows["generation_w"] = watts
            else:
                rows["imported_w"], rows["exported_w"] = watts.clip(0), (-watts).clip(0)
                rows["seconds"] = rows["until_s"] = rows["period_s"] = 60
                rows["booked_by"] = np.where((first_s < 60 * numbers) & (60 * numbers < last_s), BY_RUNS, BY_RELEASE)
            used_w = rows["imported_w"] - rows["exported_w"] + np.nan_to_num(rows["generation_w"])
            step_w = np.diff(used_w, prepend=used_w[0])
            rows["summary"] = np.c_[used_w, used_w, used_w, step_w.clip(0), (-step_w).clip(0)]
            kept[numbers - start] = rows
            minutes.write(start, {"": kept})
            for block in np.unique(numbers[rows["booked_by"] == BY_RELEASE] // BLOCK).tolist():
                db.execute("INSERT OR IGNORE INTO blocks (block, changed) VALUES (?, 0)", block)
                db.set("release_kept", True)


def _by_minute(watts: Array, start_s: float, period_s: float) -> tuple[Array, Array]:
    """Return the minutes in which a page has readings, and its mean in each."""
    pieces = int(-(-period_s // 60))
    watts = np.repeat(watts, pieces)
    known = np.flatnonzero(~np.isnan(watts))
    numbers, rows = np.unique((start_s + (known + 0.5) * period_s / pieces) // 60, return_inverse=True)
    return numbers.astype(int), np.bincount(rows, watts[known]) / np.bincount(rows)
