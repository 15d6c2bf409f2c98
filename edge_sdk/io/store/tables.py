"""The household's tables in `meter.db`.

events, event_groups, event_waveforms   each step in power, its group of repeats, and what switched
runs, steps                             each run, and the run of each event
labels, labelled                        what has been said, and of which events
counters, run_energy, published         the ledger: kWh in all, by run, and as Home Assistant has them
pages                                   long series, laid out as `series` says
blocks                                  which half days the separator must read again
"""

SCHEMA = """
CREATE TABLE IF NOT EXISTS event_groups (id INTEGER PRIMARY KEY AUTOINCREMENT, fingerprint BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at_s REAL NOT NULL,
    delta_w REAL NOT NULL,
    appliance TEXT NOT NULL,
    named_by TEXT NOT NULL,
    event_group INTEGER NOT NULL,
    ended_by INTEGER,
    example INTEGER,
    fingerprint BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS events_by_group ON events (event_group);
CREATE INDEX IF NOT EXISTS events_by_end ON events (ended_by);
CREATE INDEX IF NOT EXISTS events_by_time ON events (at_s);
CREATE INDEX IF NOT EXISTS events_by_example ON events (example) WHERE example IS NOT NULL;
CREATE TABLE IF NOT EXISTS event_waveforms (
    event INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE, observation BLOB NOT NULL);

CREATE TABLE IF NOT EXISTS runs (
    id INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    end_at_s REAL NOT NULL,
    start_s REAL NOT NULL,
    stop_s REAL NOT NULL,
    is_on INTEGER NOT NULL DEFAULT 0,
    kwh REAL NOT NULL DEFAULT 0,
    follows INTEGER NOT NULL DEFAULT 0,
    guess TEXT NOT NULL DEFAULT '',
    guessed_by TEXT NOT NULL DEFAULT '');
CREATE INDEX IF NOT EXISTS runs_by_stop ON runs (stop_s);
CREATE INDEX IF NOT EXISTS runs_by_end ON runs (end_at_s);
CREATE INDEX IF NOT EXISTS runs_on ON runs (is_on) WHERE is_on;
CREATE TABLE IF NOT EXISTS steps (event INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE, run INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS steps_by_run ON steps (run);

CREATE TABLE IF NOT EXISTS labels (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    appliance TEXT NOT NULL,
    given_by TEXT NOT NULL,
    from_s REAL,
    to_s REAL,
    tapped INTEGER,
    corrects TEXT NOT NULL DEFAULT '');
CREATE INDEX IF NOT EXISTS labels_by_giver ON labels (given_by, appliance);
CREATE TABLE IF NOT EXISTS labelled (
    label INTEGER NOT NULL REFERENCES labels ON DELETE CASCADE,
    event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE,
    PRIMARY KEY (label, event)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS labelled_by_event ON labelled (event);

CREATE TABLE IF NOT EXISTS counters (key TEXT PRIMARY KEY, appliance TEXT NOT NULL, kwh REAL NOT NULL);
CREATE TABLE IF NOT EXISTS run_energy (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    quarter INTEGER NOT NULL,
    kwh REAL NOT NULL,
    PRIMARY KEY (run, quarter)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS run_energy_by_time ON run_energy (quarter);
CREATE TABLE IF NOT EXISTS published (id TEXT PRIMARY KEY, kwh REAL NOT NULL, owed REAL NOT NULL) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS pages (
    family TEXT NOT NULL, page INTEGER NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (family, page, key));
CREATE TABLE IF NOT EXISTS blocks (
    block INTEGER PRIMARY KEY, changed INTEGER NOT NULL, revision TEXT, absent INTEGER NOT NULL DEFAULT 0)
"""
