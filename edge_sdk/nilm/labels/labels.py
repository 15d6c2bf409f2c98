"""Labels: what a person, a smart plug or a data set has said about an event or an interval of time.

The labels are kept as they were given, and all else follows from them: on a waveform meter the examples and the names
of runs, and on a meter of watts the separator's prompts. So undoing a label is dropping it and working those out again.
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edge_sdk.core.names import clean_name, spellings
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.series import BLOCK
from edge_sdk.io.store.zone import clock_text, house_zone
from edge_sdk.methods.separator.types import pause_minutes, uses
from edge_sdk.nilm.labels.intervals import mistaken_for, runs_meant, use_of
from edge_sdk.nilm.labels.renaming import Renamed, Renamings
from edge_sdk.nilm.labels.run_names import RunNamer
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.records.events import AMONG, KEPT_EVENTS, LABELLED, PERSON
from edge_sdk.nilm.watts.appliances import MOST_TRIED, minutes_between
from edge_sdk.nilm.watts.estimates import AT_ONCE, Estimates
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

_LONGEST_INTERVAL_S = 7 * 86_400
_LEAST_SWING_W = 20.0  # If the power moved less in an interval, nothing ran in it.
_RENAMED_BY_A_PLUG = 1000  # A plug labels all day long, so its labels reach back only this many runs.


@dataclass(frozen=True)
class Label:
    """One thing that a person has said. The last four fields tell of its effect, and are set only as it is given."""

    id: int
    appliance: str
    event: int | None
    """The first event that it names, or None for an interval."""
    from_s: float
    to_s: float
    """The Unix times of its interval, or of its first and last event."""
    runs: int = 0
    kwh: float = 0.0
    """How many runs took the name, and their energy. From watts alone, all the appliance's uses in the newest month."""
    corrects: str = ""
    """The other name that the meter had given to the same use, if any."""
    set_aside: dict[str, int] = field(default_factory=dict)
    """How many examples of other appliances no longer count, since they look just the same as this one."""


class Labels:
    """A household's labels. Any process may label while the meter runs, and a refusal changes nothing.

    Attributes:
        rename: `Renamings.rename`.
        forget: `Renamings.forget`.
    """

    def __init__(self, store: MeterStore, estimates: Estimates) -> None:
        self.store, self.estimates, self.runs, self.history = store, estimates, estimates.runs, estimates.runs.history
        self._db, self._examples, self._aliases = store.db, store.examples, Aliases(store)
        self.namer, self.renamings = RunNamer(store, estimates), Renamings(store, estimates)
        self.rename, self.forget = self.renamings.rename, self.renamings.forget

    def event(self, event: int, appliance: str) -> Label:
        """Name or correct an event's run, and the runs like it. Their energy moves with them.

        Args:
            event: Its number.
            appliance: The name. One that is retyped in another letter case is respelt everywhere.

        Returns:
            The label, with its effect.

        Raises:
            Refusal: There is no such event, or the name is empty, too long or one of the meter's own words.
        """
        name = clean_name(appliance)
        with self._db.transaction():
            if not (0 < event <= self.history.last_id and (found := self.history.entries([event]))):
                raise SettingError(f"there is no event {event}; `edge-sdk label` lists the recent ones")
            if found[0].appliance != name and found[0].appliance.casefold() == name.casefold():
                self.rename(found[0].appliance, name)
            return self.events([event], name)

    def events(self, events: Sequence[int], appliance: str) -> Label:
        """Give several events one name, as `edge-sdk teach` does. They are undone together."""
        with self._db.transaction():
            name, runs = self._spelt(appliance), self.runs.of(events)
            first = self.history.entries(runs)[0]
            use_s = None
            if len(events) == 1 and not self.runs.with_waveforms(runs):
                use_s = use_of(self.estimates, name, first.appliance, first.at_s)
            corrects = "" if name_key(first.appliance) == name_key(name) else first.appliance
            return self._apply(self._keep(name, PERSON, events, use_s, corrects), runs)

    def interval(self, from_s: float, to_s: float, appliance: str, corrects: str = "") -> Label:
        """Say that an appliance ran between two times.

        Args:
            from_s: The Unix time at which it went on, or a little earlier.
            to_s: That at which it went off, or a little later.
            appliance: The name.
            corrects: The name that the meter wrongly gave to this use. By default that is worked out.

        Returns:
            The label, with its effect.

        Raises:
            Refusal: The interval is empty or over a week long, or the meter saw nothing run in it.
        """
        if not (math.isfinite(from_s) and 0 < to_s - from_s <= _LONGEST_INTERVAL_S and abs(from_s) < 1e11):
            raise SettingError("an interval must end after it starts, and last seven days at most")
        with self._db.transaction():
            name = self._spelt(appliance)
            runs = runs_meant(self.estimates, name, from_s, to_s)
            if not runs and not self._watts_moved(from_s, to_s):
                span = " and ".join(clock_text(at_s, house_zone(self._db)) for at_s in (from_s, to_s))
                raise SettingError(
                    f"the meter saw nothing run between {span}; check the date and the time zone, "
                    "and take in the moments at which it went on and off"
                )
            if name_key(corrects) in ("", name_key(name)):
                corrects = "" if runs else mistaken_for(self.estimates, name, from_s, to_s)
            label = self._keep(name, PERSON, [], (from_s, to_s), corrects and clean_name(corrects))
            self._db.execute_many("INSERT INTO labelled VALUES (?, ?)", [(label, run) for run in runs])
            return self._apply(label, runs)

    def measured(self, names: Mapping[int, str], by: str) -> None:
        """Name a waveform meter's events as a `plug` or a `dataset` has them. A person's label outranks these."""
        with self._db.transaction():
            events = [entry.id for entry in self.history.entries(list(names))]
            if not (runs := self.runs.with_waveforms(self.runs.of(events))):
                return
            for event in events:
                self._keep(self.own_name(names[event]), by, [event])
            self._update_examples(runs)
            self.namer.rename_newest(_RENAMED_BY_A_PLUG)

    def switched(self, from_s: float, to_s: float, appliance: str) -> None:
        """Take a sensor's word that an appliance was on between two Unix times, if the power shows a use there."""
        if not 0 < to_s - from_s <= _LONGEST_INTERVAL_S:
            return
        with self._db.transaction():
            name = self.own_name(appliance)
            if runs := runs_meant(self.estimates, name, from_s, to_s):
                self.measured(dict.fromkeys(runs, appliance), "plug")
            elif self._intervals_of(name, "plug")[0] < MOST_TRIED and self._watts_moved(from_s, to_s):
                self._keep(name, "plug", [], (from_s, to_s))
                self.estimates.catch_up_newest()

    def submetered(self, start: int, stop: int, by: str) -> None:
        """Label the first few whole uses that each submeter shows, from the minute `start` up to `stop`."""
        for plug, watts in self.estimates.minutes.submeters.read(start, stop).items():
            name = self.own_name(plug)
            count, last_s = self._intervals_of(name, by)
            if count >= MOST_TRIED:
                continue
            kind = self.estimates.appliances().kind_of(name)
            pause = pause_minutes(kind)
            for begin, end in uses(watts, kind):
                # A use is whole if the submeter was heard, and off, for a pause on either side.
                around = watts[max(begin - pause, 0) : end + pause + 1]
                is_whole = len(around) > end - begin + 2 * pause and not np.isnan(around[[0, -1]]).any()
                if is_whole and count < MOST_TRIED and 60 * (start + begin) >= last_s:
                    self._keep(name, by, [], (60.0 * (start + begin), 60.0 * (start + end)))
                    count += 1

    def own_name(self, appliance: str) -> str:
        """Return the household's name for an appliance that a plug or a data set names."""
        return self._aliases.of([appliance])[0] or appliance

    def recent(self, count: int) -> list[Label]:
        """Return a person's last labels, newest first, without those that later ones have replaced."""
        still_holds = "coalesce(max(events.appliance = labels.appliance), 1)"
        return self._select(f"{still_holds} ORDER BY labels.id DESC LIMIT ?", count)

    def undo(self, label: int | None = None) -> Label | Renamed:
        """Take back a person's label, and return it. By default, the last label, merge or forgetting."""
        with self._db.transaction():
            if label is None:
                found, renamed = self.recent(1), self.renamings.recent()
                if renamed and (not found or renamed[0].after_label >= found[0].id):
                    return self.renamings.undo()
            else:
                found = self._select("labels.id = ?", label) if 0 < label < 1 << 63 else []
            if not found:
                raise SettingError("there is no label to undo" if label is None else f"there is no label {label}")
            runs = self.runs.of(self._db.column("SELECT event FROM labelled WHERE label = ?", found[0].id))
            self._db.execute("DELETE FROM labels WHERE id = ?", found[0].id)
            self._update_examples(runs)
            self.namer.rename_newest(KEPT_EVENTS)
            self.estimates.relabelled()
            return found[0]

    def _watts_moved(self, from_s: float, to_s: float) -> bool:
        """Whether an interval was metered by watts alone, and something ran in it."""
        if len(self.runs.during(from_s, to_s)):
            return False
        return self.estimates.appliances().interval(*minutes_between(from_s, to_s)).swing_w >= _LEAST_SWING_W

    def _intervals_of(self, name: str, by: str) -> tuple[int, float]:
        """Return how many intervals a plug or a data set has given to an appliance, and when the last one ended."""
        sql = "SELECT count(*), max(to_s) FROM labels WHERE appliance = ? AND given_by = ? AND to_s IS NOT NULL"
        count, last_s = self._db.execute(sql, name, by)[0]
        return count, last_s or -math.inf

    def _spelt(self, appliance: str) -> str:
        """Return a typed name as it was first taught. A person's spelling replaces a model's."""
        name = clean_name(appliance)
        self._aliases.revive(name)
        taught = spellings([*self._examples.labels().values(), *self.history.labelled()])
        if name_key(name) in taught:
            return taught[name_key(name)]
        if (guessed := spellings(self.runs.accounts.appliances()).get(name_key(name), name)) != name:
            self.rename(guessed, name)
        return name

    def _keep(
        self, name: str, by: str, events: Sequence[int], span_s: tuple[float, float] | None = None, corrects: str = ""
    ) -> int:
        row = (name, by, *(span_s or (None, None)), min(events, default=None), corrects)
        label = self._db.insert("INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?)", *row)
        self._db.execute_many("INSERT INTO labelled VALUES (?, ?)", [(label, event) for event in events])
        return label

    def _apply(self, number: int, runs: Collection[int]) -> Label:
        """Name the past again after a person's new label, and return that label with its effect."""
        earlier = self._examples.set_aside()
        self._update_examples(runs)
        set_aside = Counter(name for example, name in self._examples.set_aside().items() if example not in earlier)
        before, after = self.namer.rename_newest(KEPT_EVENTS)
        self.estimates.relabelled()

        (label,) = self._select("labels.id = ?", number)
        corrects = self._db.one("SELECT corrects FROM labels WHERE id = ?", number)
        label = replace(label, corrects=corrects, set_aside=dict(set_aside))
        taken = (after == label.appliance) & (np.isin(before.id, list(runs)) | (before.appliance != label.appliance))
        if taken.any():
            return replace(label, runs=int(taken.sum()), kwh=float(before.kwh[taken].sum()))
        stop = self.estimates.minutes.newest() + 1
        watts = self.estimates.watts(stop - AT_ONCE * BLOCK, stop).get(label.appliance, np.zeros(1))
        found = uses(watts, self.estimates.appliances().kind_of(label.appliance))
        return replace(label, runs=len(found), kwh=float(watts.sum(dtype=float)) / 60_000)

    def _update_examples(self, runs: Collection[int]) -> None:
        """Bring the names and the examples of some runs in line with their labels."""
        listed = json.dumps(list(runs))
        said: dict[int, tuple[str, str]] = {}  # Each run's name and its giver. A person's newest label wins.
        examples: dict[int, tuple[int, bool]] = {}  # Each event's run, and whether it overrules examples like it.
        for run, event, name, by, is_specific in self._db.execute(
            "SELECT run, event, appliance, given_by, "
            "from_s IS NULL OR (SELECT count(*) FROM labelled WHERE label = labels.id) = 1 "
            f"FROM steps JOIN labelled USING (event) JOIN labels ON id = label WHERE run {AMONG} "
            "ORDER BY given_by = ?, id",
            listed,
            PERSON,
        ):
            said[run] = (name, by)
            examples.pop(event, None)  # So that the newest label is applied last.
            examples[event] = (run, by == PERSON and is_specific)

        sql = f"SELECT id, example FROM steps JOIN events ON id = event WHERE run {AMONG} AND example IS NOT NULL"
        for event, example in self._db.execute(sql, listed):
            if event not in examples:
                self._drop_example(event, example)
        for event, (run, overrules) in examples.items():
            self._make_example(event, *said[run], overrules=overrules)
        unlabelled = {entry.id: ("", "") for entry in self.history.entries(list(runs)) if entry.by in LABELLED}
        self.runs.rename(unlabelled | said, publish=False)

    def _drop_example(self, event: int, example: int) -> None:
        """Events that look just the same share one example, which goes with the last of them."""
        self._db.execute("UPDATE events SET example = NULL WHERE id = ?", event)
        if others := self._db.execute("SELECT appliance, named_by FROM events WHERE example = ? ORDER BY id", example):
            name, by = others[-1]
            self._examples.relabel(example, name, taught=by == PERSON)
        else:
            self._examples.remove(example)

    def _make_example(self, event: int, name: str, by: str, *, overrules: bool) -> None:
        example = self._db.one("SELECT example FROM events WHERE id = ?", event)
        if example is not None:
            self._examples.relabel(example, name, taught=by == PERSON)
        elif (observation := self.history.observation(event)) is not None:
            example = self._examples.add(observation, name, taught=by == PERSON)
        self._db.execute("UPDATE events SET example = ?, named_by = ? WHERE id = ?", example, by, event)
        if overrules and example is not None:
            self._examples.overrule(self.namer.known.contradicted_by(example), example)

    def _select(self, having: str, parameter: int) -> list[Label]:
        sql = (
            "SELECT labels.id, labels.appliance, CASE WHEN from_s IS NULL THEN min(event) ELSE tapped END, "
            "coalesce(from_s, min(at_s)), coalesce(to_s, max(at_s)) FROM labels "
            "LEFT JOIN labelled ON label = labels.id LEFT JOIN events ON events.id = event "
            f"WHERE given_by = ? GROUP BY labels.id HAVING {having}"
        )
        return [Label(*row) for row in self._db.execute(sql, PERSON, parameter)]
