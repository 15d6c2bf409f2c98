"""Opening the files that releases wrote."""

import sqlite3
import tarfile
from contextlib import closing

import msgpack


def unpack(archive, folder):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return folder


def move_broker(meter_folder, port):
    """Point a meter of an earlier format at another port of this machine, before anything has opened its store."""
    with closing(sqlite3.connect(meter_folder / "meter.db")) as db, db:
        [(packed,)] = db.execute("SELECT value FROM facts WHERE name = 'membership'")
        membership = msgpack.unpackb(packed)
        membership["invite"]["broker"] = f"mqtt://127.0.0.1:{port}"
        db.execute("UPDATE facts SET value = ? WHERE name = 'membership'", [msgpack.packb(membership)])


def cut_to(old, new):
    """Return `new` without the keys that `old` lacks, at any depth: a later release may add keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: cut_to(old[key], new[key]) for key in new if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [cut_to(*pair) for pair in zip(old, new, strict=True)]
    return new
