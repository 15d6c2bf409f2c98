"""Labels: what a person, a smart plug or a data set has said about an event or a stretch of time.

The labels are kept as they were given, and all else follows from them: on a waveform meter the examples and the names
of runs, and on a meter of watts the separator's prompts. So undoing a label is dropping it and working those out again.
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

import numpy as np

from edge_sdk.core.names import clean_name, spellings
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.series import BLOCK
from edge_sdk.io.store.zone import house_zone
from edge_sdk.ledger.ledger import Ledger
from edge_sdk.methods.separator.types import pause_minutes, uses
from edge_sdk.nilm.labels.intervals import likelier, mistaken_for, runs_meant, use_of
from edge_sdk.nilm.labels.renaming import Renaming
from edge_sdk.nilm.labels.retraction import Renamed
from edge_sdk.nilm.labels.run_names import Settler
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.naming.table import LABELLED, PERSON
from edge_sdk.nilm.records.events import AMONG, KEPT_EVENTS, Events
from edge_sdk.nilm.records.runs import Runs
from edge_sdk.nilm.watts.appliances import MOST_TRIED, minutes_between
from edge_sdk.nilm.watts.estimates import AT_ONCE, Estimates
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

LONGEST_STRETCH_S = 7 * 86_400
_LEAST_SWING_W = 20.0
_RENAMED_BY_A_PLUG = 1000  # A plug labels all day long, so its labels reach back only this many runs.


@dataclass(frozen=True)
class Label:
    """One thing that a person has said."""

    id: int
    appliance: str
    event: int | None
    """The first event that it names, or None for a stretch."""
    from_s: float
    to_s: float
    """The Unix times of its stretch, or of its first and last event."""
    runs: int = 0
    kwh: float = 0.0
    """Just after it is given: how many runs took the name from it, and their energy. From watts alone, those are all
    the appliance's uses in the newest month."""
    corrects: str = ""
    """Likewise: the other name that the meter had given to the same use, if any."""
    set_aside: dict[str, int] = field(default_factory=dict)
    """Likewise: how many examples of other appliances no longer count, since they look just the same as this one."""


class Labels:
    """Any process may label while the meter runs. A refusal changes nothing."""

    def __init__(self, store: MeterStore, estimates: Estimates) -> None:
        self._db, self._examples, self._estimates = store.db, store.examples, estimates
        self.history, self._runs = Events(store), Runs(store)
        self._settler = Settler(store, partial(likelier, estimates))
        self._aliases, self._renaming = Aliases(store), Renaming(store, estimates)
        self.rename, self.forget = self._renaming.rename, self._renaming.forget
        self.renamings = self._renaming.retraction

    def event(self, event: int, appliance: str) -> Label:
        """Name or correct an event's run, and the runs like it. A name retyped in another letter case is respelt."""
        name = clean_name(appliance)
        with self._db.transaction():
            if not (0 < event <= self.history.last_id and (found := self.history.entries([event]))):
                raise SettingError(f"there is no event {event}; `edge-sdk label` lists the recent ones")
            if found[0].appliance != name and found[0].appliance.casefold() == name.casefold():
                self.rename(found[0].appliance, name)
            return self.events([event], name)

    def events(self, events: Sequence[int], appliance: str) -> Label:
        """Give several events one name, as a lesson does. They are undone together."""
        with self._db.transaction():
            name, runs = self._spelt(appliance), self._runs.of(events)
            (first, *_), use_s = self.history.entries(runs), None
            if len(events) == 1 and not self._runs.with_waveforms(runs):
                use_s = use_of(self._estimates, name, first.appliance, first.at_s)
            corrects = first.appliance * (name_key(first.appliance) != name_key(name))
            return self._told(self._keep(name, PERSON, events, use_s, corrects), runs)

    def interval(self, from_s: float, to_s: float, appliance: str, corrects: str = "") -> Label:
        """Say that an appliance ran between two Unix times, and perhaps that it `corrects` another name."""
        if not (math.isfinite(from_s) and 0 < to_s - from_s <= LONGEST_STRETCH_S and abs(from_s) < 1e11):
            raise SettingError("a stretch must end after it starts, and last seven days at most")
        with self._db.transaction():
            name, minutes, during = (
                self._spelt(appliance),
                minutes_between(from_s, to_s),
                self._runs.during(from_s, to_s),
            )
            runs = runs_meant(self._estimates, name, during, from_s, to_s)
            if not runs and (len(during) or self._estimates.appliances().stretch(*minutes).swing_w < _LEAST_SWING_W):
                zone = house_zone(self._db)
                span = " and ".join(f"{datetime.fromtimestamp(at_s, zone):%Y-%m-%d %X}" for at_s in (from_s, to_s))
                raise SettingError(
                    f"the meter saw nothing run between {span}; check the date and the time zone, "
                    "and take in the moments at which it went on and off"
                )
            if name_key(corrects) in ("", name_key(name)):
                corrects = "" if runs else mistaken_for(self._estimates, name, *minutes)
            label = self._keep(name, PERSON, [], (from_s, to_s), corrects and clean_name(corrects))
            self._db.execute_many("INSERT INTO labelled VALUES (?, ?)", [(label, run) for run in runs])
            return self._told(label, runs)

    def measured(self, names: Mapping[int, str], by: str) -> None:
        """Name a waveform meter's events as a `plug` or a `dataset` has them. A person's label outranks these."""
        with self._db.transaction():
            events = [entry.id for entry in self.history.entries(list(names))]
            if not (runs := self._runs.with_waveforms(self._runs.of(events))):
                return
            for event in events:
                self._keep(self.own_name(names[event]), by, [event])
            self._teach(runs)
            self._settler.relabelled(_RENAMED_BY_A_PLUG)

    def switched(self, from_s: float, to_s: float, appliance: str) -> None:
        """Take a sensor's word that an appliance was on between two Unix times, if the power shows a use there."""
        with self._db.transaction():
            name, during = self.own_name(appliance), self._runs.during(from_s, to_s)
            if not 0 < to_s - from_s <= LONGEST_STRETCH_S:
                return
            if runs := runs_meant(self._estimates, name, during, from_s, to_s):
                self.measured(dict.fromkeys(runs, appliance), "plug")
                return
            sql = "SELECT count(*) FROM labels WHERE appliance = ? AND given_by = 'plug' AND to_s IS NOT NULL"
            swing_w = self._estimates.appliances().stretch(*minutes_between(from_s, to_s)).swing_w
            if not len(during) and swing_w >= _LEAST_SWING_W and self._db.one(sql, name) < MOST_TRIED:
                self._keep(name, "plug", [], (from_s, to_s))
                self._estimates.catch_up_newest()

    def submetered(self, start: int, stop: int, by: str) -> None:
        """Make stretches of the first few whole uses that each submeter shows, from the minute `start` up to `stop`."""
        for plug, watts in self._estimates.minutes.submeters.read(start, stop).items():
            name = self.own_name(plug)
            sql = "SELECT count(*), max(to_s) FROM labels WHERE appliance = ? AND given_by = ? AND to_s IS NOT NULL"
            count, last_s = self._db.execute(sql, name, by)[0]
            kind = self._estimates.appliances().kind_of(name) if count < MOST_TRIED else ""
            for begin, end in uses(watts, kind) if kind else ():
                around = watts[max(begin - pause_minutes(kind), 0) : end + pause_minutes(kind) + 1]
                is_whole = len(around) > end - begin + 2 * pause_minutes(kind) and not np.isnan(around[[0, -1]]).any()
                if is_whole and count < MOST_TRIED and 60 * (start + begin) >= (last_s or -math.inf):
                    self._keep(name, by, [], (60.0 * (start + begin), 60.0 * (start + end)))
                    count += 1

    def own_name(self, appliance: str) -> str:
        """Return the household's name for an appliance that a plug or a data set names."""
        return self._aliases.of([appliance])[0] or appliance

    def recent(self, count: int) -> list[Label]:
        """Return a person's last labels, newest first, without those that later ones have replaced."""
        standing = "coalesce(max(events.appliance = labels.appliance), 1)"
        return self._select(f"HAVING {standing} ORDER BY labels.id DESC LIMIT ?", count)

    def undo(self, label: int | None = None) -> Label | Renamed:
        """Take back a person's label, and return it. By default, the last label, merge or forgetting."""
        with self._db.transaction():
            if label is None:
                found = self.recent(1)
                if any(not found or last.after_label >= found[0].id for last in self.renamings.recent()[:1]):
                    return self.renamings.undo()
            else:
                found = self._select("HAVING labels.id = ?", label) if 0 < label < 1 << 63 else []
            if not found:
                raise SettingError("there is no label to undo" if label is None else f"there is no label {label}")
            runs = self._runs.of(self._events_of(found[0].id))
            self._db.execute("DELETE FROM labels WHERE id = ?", found[0].id)
            self._teach(runs)
            self._settler.relabelled(KEPT_EVENTS)
            self._estimates.relabelled()
            return found[0]

    def _spelt(self, appliance: str) -> str:
        self._aliases.revive(name := clean_name(appliance))
        labelled = (name for (name,) in self._db.execute("SELECT DISTINCT appliance FROM labels"))
        taught = spellings([*self._examples.labels().values(), *labelled])
        guessed = (each for each in Ledger(self._db).appliances() if each != name and name_key(each) == name_key(name))
        if (guess := next(guessed, "")) and name_key(name) not in taught:  # A person's spelling replaces a model's.
            self.rename(guess, name)
        return taught.get(name_key(name), name)

    def _keep(
        self, name: str, by: str, events: Sequence[int], span_s: tuple[float, float] | None = None, corrects: str = ""
    ) -> int:
        row = (name, by, *(span_s or (None, None)), min(events, default=None), corrects)
        label = self._db.insert("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?)", *row)
        self._db.execute_many("INSERT INTO labelled VALUES (?, ?)", [(label, event) for event in events])
        return label

    def _told(self, label: int, runs: Collection[int]) -> Label:
        """Apply a person's new label."""
        earlier = self._examples.set_aside()
        self._teach(runs)
        set_aside = Counter(name for example, name in self._examples.set_aside().items() if example not in earlier)
        before, after = self._settler.relabelled(KEPT_EVENTS)
        self._estimates.relabelled()
        (told,) = self._select("HAVING labels.id = ?", label)
        corrects = self._db.one("SELECT corrects FROM labels WHERE id = ?", label)
        told = replace(told, corrects=corrects, set_aside=dict(set_aside))
        taken = (after == told.appliance) & (np.isin(before.id, list(runs)) | (before.appliance != told.appliance))
        if taken.any():
            return replace(told, runs=int(taken.sum()), kwh=float(before.kwh[taken].sum()))
        stop = int((self._estimates.minutes.span() or (0, 0))[1] // 60) + 1
        watts = self._estimates.watts(stop - AT_ONCE * BLOCK, stop).get(told.appliance, np.zeros(1))
        found = uses(watts, self._estimates.appliances().kind_of(told.appliance))
        return replace(told, runs=len(found), kwh=float(watts.sum(dtype=float)) / 60_000)

    def _teach(self, runs: Collection[int]) -> None:
        """Bring the names and the examples of some runs in line with their labels."""
        listed = json.dumps(list(runs))
        said: dict[int, tuple[str, str]] = {}
        examples: dict[int, tuple[int, bool]] = {}
        for run, event, name, by, corrects in self._db.execute(
            "SELECT run, event, appliance, given_by, "
            "from_s IS NULL OR (SELECT count(*) FROM labelled WHERE label = labels.id) = 1 "
            f"FROM steps JOIN labelled USING (event) JOIN labels ON id = label WHERE run {AMONG} "
            "ORDER BY given_by = ?, id",
            listed,
            PERSON,
        ):
            said[run] = (name, by)
            examples.pop(event, None)  # So that the newest label is applied last.
            examples[event] = (run, by == PERSON and corrects)
        sql = f"SELECT id, example FROM steps JOIN events ON id = event WHERE run {AMONG} AND example IS NOT NULL"
        for event, example in self._db.execute(sql, listed):
            if event not in examples:
                self._db.execute("UPDATE events SET example = NULL WHERE id = ?", event)
                self._release(example)
        for event, (run, corrects) in examples.items():
            self._make_example(event, *said[run], corrects=corrects)
        entries = self.history.entries(list(runs))
        freed = {entry.id: ("", "") for entry in entries if entry.by in LABELLED}
        self._runs.rename(freed | said, publish=False)

    def _release(self, example: int) -> None:
        """Events that look just the same share one example, which goes with the last of them."""
        if others := self._db.execute("SELECT appliance, named_by FROM events WHERE example = ? ORDER BY id", example):
            self._examples.relabel(example, others[-1][0], taught=others[-1][1] == PERSON)
        else:
            self._examples.remove(example)

    def _make_example(self, event: int, name: str, by: str, *, corrects: bool) -> None:
        example = self._db.one("SELECT example FROM events WHERE id = ?", event)
        if example is not None:
            self._examples.relabel(example, name, taught=by == PERSON)
        elif (observation := self.history.observation(event)) is not None:
            example = self._examples.add(observation, name, taught=by == PERSON)
        self._db.execute("UPDATE events SET example = ?, named_by = ? WHERE id = ?", example, by, event)
        if corrects and example is not None:
            self._examples.overrule(self._settler.known.contradicted_by(example), example)

    def _events_of(self, label: int) -> list[int]:
        return [event for (event,) in self._db.execute("SELECT event FROM labelled WHERE label = ?", label)]

    def _select(self, clause: str, parameter: int) -> list[Label]:
        sql = (
            "SELECT labels.id, labels.appliance, CASE WHEN from_s IS NULL THEN min(event) ELSE tapped END, "
            "coalesce(from_s, min(at_s)), coalesce(to_s, max(at_s)) FROM labels "
            "LEFT JOIN labelled ON label = labels.id LEFT JOIN events ON events.id = event "
            f"WHERE given_by = ? GROUP BY labels.id {clause}"
        )
        return [Label(*row) for row in self._db.execute(sql, PERSON, parameter)]
