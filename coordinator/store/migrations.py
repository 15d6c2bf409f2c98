"""Bringing a `fleet.db` that an earlier release wrote to today's format. `tests/formats` has such files.

`Database` calls `from_format_1` in one transaction, after copying the file, and before `FleetStore` creates any table.
"""

import math

import msgpack
import numpy as np

from coordinator.config.toml_files import without_retired
from coordinator.store.progress import jobs_from_format_1
from edge_sdk.core.arrays import Arrays, nest, pack_arrays, unnest, unpack_arrays
from edge_sdk.io.store.database import Database

PAGE_METERS = 256
"""How many meters share one of the facts `live/N`."""
USUAL_PROFILE = "usual_profile"


def from_format_1(db: Database) -> None:
    """Make room for meters' spending and rounds' ids, and take out what served noisy examples and protocol 1."""
    db.execute("ALTER TABLE meters ADD COLUMN spent REAL NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE rounds ADD COLUMN id BLOB")
    if settings := db.get("settings"):
        db.set("settings", without_retired(settings) | {"tables": without_retired(settings["tables"])})
    _page_meters(db)
    jobs_from_format_1(db)
    for packed in db.column("SELECT track FROM tracks"):
        if any(group.startswith("harmonics:") for group in msgpack.unpackb(packed)["groups"]):
            db.set(USUAL_PROFILE, {"signature": "harmonics"})  # It was the default, and the fleet's model is on it.
    _denoise_ridge(db)


def _denoise_ridge(db: Database) -> None:
    """Format 1 kept the variance of the noise in `ridge`'s sums. Today's sums of that method are taken as exact."""
    if packed := db.one("SELECT state FROM tracks WHERE method = 'ridge'"):
        state = unpack_arrays(packed)
        for name in [name for name in state if name.endswith("/variance")]:
            group = name.removesuffix("/variance")
            if deviation := math.sqrt(max(state.pop(name)[0], 0)):
                state |= nest(group, _denoised(unnest(group, state), deviation))
                # A noisy round's total can no longer be told from the rest.
                db.execute("UPDATE spending SET total = NULL WHERE name = ?", f"statistics/{group}")
        db.execute("UPDATE tracks SET state = ? WHERE method = 'ridge'", pack_arrays(state))


def _page_meters(db: Database) -> None:
    """Move what was last seen of each meter from the one fact `live` to its page."""
    live = db.get("live", {})
    seen = live.pop("meters", {})
    for number, meter in db.execute("SELECT number, id FROM meters") if seen else ():
        if known := seen.get(meter.hex()):
            name = f"live/{number // PAGE_METERS}"
            page = db.get(name, {"since_s": live.get("since_s", 0), "meters": {}})
            page["meters"].setdefault(meter.hex(), known | {"online": False})
            db.set(name, page)
            live["pages"] = max(live.get("pages", 0), number // PAGE_METERS + 1)
    db.set("live", live or None)


def _denoised(sums: Arrays, deviation: float) -> Arrays:
    """Return the exact-looking sums that give the head which format 1 solved from noisy ones."""
    size = len(sums["cross"])
    gram = np.zeros((size, size))
    mask = np.triu(np.ones((size, size), bool))  # Only the upper triangle is stored, row by row.
    gram[mask] = gram.T[mask] = sums["gram"]
    values, vectors = np.linalg.eigh(gram)
    edge = 2 * deviation * math.sqrt(size)  # Noise alone fills the spectrum up to here, and lifts θ to θ + edge² / 4θ.
    signal = np.where(values > edge, (values + np.sqrt(np.maximum(values**2 - edge**2, 0))) / 2, 0)
    gram = (vectors * signal) @ vectors.T + edge / 4 * np.eye(size)
    return {"gram": gram[mask], "mass": sums["mass"] * (sums["mass"] > 8 * deviation)}
