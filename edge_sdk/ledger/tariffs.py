"""What a kWh costs at each moment.

A house has a list of tariffs, each in force from its date until the next one's. A tariff is a price, rates that
replace it at some times of the week, a standing charge and a price for export. Prices that arrive from a file or on
a topic are kept by the quarter hour, and come before the tariff's own.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import date
from functools import lru_cache

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.series import QUARTER_S, Integrator, price_pages
from edge_sdk.io.store.zone import house_zone
from edge_sdk.sensing.feeds.prices import PriceFeed
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.zones import wall_times

IMPORT, EXPORT = "import", "export"
MOST_TARIFFS, MOST_RATES = 200, 48
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_GROUPS = {"": "mon-sun", "all": "mon-sun", "daily": "mon-sun", "weekday": "mon-fri", "weekend": "sat-sun"}
_CLOCK = r"(\d\d?)(?:[:.h](\d\d))? ?([ap]m)?"
_HOURS = re.compile(rf"{_CLOCK} ?(?:[-–]|to) ?{_CLOCK}")
_LONGEST_CURRENCY = 8
DAY_MIN, WEEK_MIN = 1440, 7 * 1440
_TypedRates = Iterable[tuple[str, str]]  # Each is a time of the week, and its price.
_THURSDAY_MIN = 3 * DAY_MIN  # 1970 began on one.


@dataclass(frozen=True)
class Rate:
    """A price for some hours of the week, on the house's clock.

    Raises:
        SettingError: `when` is not understood.
    """

    when: str
    """Days, hours or both: `23:00-07:00`, `mon-fri 16:00-19:00`, `weekend`. A night belongs to the day it starts on."""
    per_kwh: float

    def __post_init__(self) -> None:
        _minutes_of_week(self.when)


@dataclass(frozen=True)
class Tariff:
    """Prices in the house's currency.

    Raises:
        SettingError: The date is no date, or there are too many rates.
    """

    per_kwh: float
    """At the times that no rate covers."""
    since: str = ""
    """The first day, as in `2025-04-01`. Empty is from the very start."""
    rates: tuple[Rate, ...] = ()
    """Where two cover the same time, the later one holds."""
    standing_per_day: float = 0.0
    export_per_kwh: float = 0.0
    topic: str = ""
    """Where the current price is published on the household's broker, as `TOPIC[,field=a.b]`."""

    def __post_init__(self) -> None:
        _day_s(self.since)
        if len(self.rates) > MOST_RATES:
            raise SettingError(f"a tariff has up to {MOST_RATES} rates; give finer prices in a file")


@dataclass(frozen=True)
class Prices:
    """The prices of some steps of time, each with shape (steps,). They are 0 before the first tariff."""

    per_kwh: Array
    export_per_kwh: Array
    standing_per_day: Array


class Tariffs:
    """The house's tariffs, and the prices that have arrived."""

    def __init__(self, database: Database) -> None:
        self._db, self._arrived = database, price_pages(database)

    @property
    def currency(self) -> str:
        """A sign or a code, or nothing."""
        return str(self._db.get("currency", ""))

    @property
    def are_set(self) -> bool:
        """Whether anything has a price."""
        return bool(self._db.get("tariffs") or self._arrived.span())

    def all(self) -> list[Tariff]:
        """Return the tariffs, oldest first."""
        return [from_mapping(Tariff, fields, strict=False) for fields in self._db.get("tariffs", [])]

    def at(self, at_s: float) -> Tariff | None:
        """Return the tariff in force at a Unix time."""
        wall_s = wall_times(np.array([at_s]), house_zone(self._db))[0]
        return next((tariff for tariff in reversed(self.all()) if _day_s(tariff.since) <= wall_s), None)

    def put(self, tariff: Tariff, currency: str | None = None) -> None:
        """Add a tariff, in place of any with the same date, and perhaps change the currency of them all."""
        with self._db.transaction():
            if len(others := [each for each in self.all() if each.since != tariff.since]) >= MOST_TARIFFS:
                raise SettingError(f"a house has up to {MOST_TARIFFS} tariffs; give prices that change often in a file")
            self._keep([*others, tariff])
            self.set_currency(currency)

    def set_currency(self, currency: str | None) -> None:
        """Change the currency, unless it is None. No amount is converted."""
        if currency is None:
            return
        if len(currency := currency.strip()) > _LONGEST_CURRENCY or not currency.isprintable():
            raise SettingError(f"a currency is a sign or up to {_LONGEST_CURRENCY} letters, such as € or CHF")
        self._db.set("currency", currency or None)

    def remove(self, since: str) -> None:
        """Drop the tariff that starts on a day, so that the one before it goes on."""
        with self._db.transaction():
            if since not in (dates := [each.since for each in self.all()]):
                known = f"; they hold from {', '.join(each or 'the start' for each in dates)}" if dates else ""
                raise SettingError(f"no tariff holds from {since or 'the start'}{known}")
            self._keep([each for each in self.all() if each.since != since])

    def add_prices(self, starts_s: Array, lengths_s: Array, per_kwh: Array, flow: str = IMPORT) -> None:
        """Keep the prices of some spans of Unix time, in order. A quarter hour gets the mean of those that cover it."""
        first, stop = int(starts_s[0] // QUARTER_S), math.ceil((starts_s[-1] + lengths_s[-1]) / QUARTER_S)
        integrate = Integrator(starts_s, lengths_s, QUARTER_S * np.arange(first, stop + 1))
        covered_s, sums = integrate.covered_s, integrate(per_kwh)
        with self._db.transaction():
            kept = self._arrived.read(first, stop).get(flow, np.nan)
            self._arrived.write(first, {flow: np.where(covered_s > 1, (sums / covered_s.clip(1)).round(8), kept)})

    def drop_prices(self) -> None:
        """Forget every price that has arrived."""
        for flow in (IMPORT, EXPORT):
            self._arrived.merge(flow, None)

    def arrived_span(self) -> tuple[float, float] | None:
        """Return the Unix times from the first price that has arrived to the end of the last."""
        if not (span := self._arrived.span()):
            return None
        known = span[0] + np.flatnonzero(~np.isnan([*self._arrived.read(*span).values()]).all(axis=0))
        return float(QUARTER_S * known[0]), float(QUARTER_S * (known[-1] + 1))

    def prices(self, start: int, stop: int, step_s: int = QUARTER_S) -> Prices:
        """Return the mean prices in each minute or quarter hour from `start` up to `stop`, which count from 1970."""
        times_s = step_s * np.arange(start, stop, dtype=float)
        wall_s, found = wall_times(times_s, house_zone(self._db)), Prices(*np.zeros((3, stop - start)))
        step_of_week = ((wall_s + 60 * _THURSDAY_MIN) % (60 * WEEK_MIN) // step_s).astype(int)
        for tariff in self.all():
            since = wall_s >= _day_s(tariff.since)
            found.per_kwh[since] = _week(tariff).reshape(-1, step_s // 60).mean(axis=1)[step_of_week[since]]
            found.export_per_kwh[since] = tariff.export_per_kwh
            found.standing_per_day[since] = tariff.standing_per_day
        first = start * step_s // QUARTER_S
        for flow, arrived in self._arrived.read(first, stop * step_s // QUARTER_S + 1).items():
            arrived = arrived[(times_s // QUARTER_S).astype(int) - first]
            np.copyto(found.per_kwh if flow == IMPORT else found.export_per_kwh, arrived, where=~np.isnan(arrived))
        return found

    def _keep(self, tariffs: list[Tariff]) -> None:
        self._db.set("tariffs", [asdict(each) for each in sorted(tariffs, key=lambda each: each.since)] or None)


def _amount(typed: object) -> float:
    """Return a price that was typed as a number, or as text with a decimal point or comma."""
    if not re.fullmatch(r"-?\d{0,7}[.,]?\d{1,18}", text := str(typed).strip()):
        raise SettingError(f"a price is a number with no currency sign, such as 0.30, not {text[:40]!r}")
    return float(text.replace(",", "."))


def changed(
    tariff: Tariff | None, since: str, typed: Mapping[str, object], rates: _TypedRates | None, topic: str | None
) -> Tariff:
    """Return a tariff from a day on, with the amounts, rates and topic that were typed. None keeps that of `tariff`."""
    amounts = {name: _amount(value) for name, value in typed.items() if value is not None}
    if negative := [value for name, value in amounts.items() if value < 0 and name != "export_per_kwh"]:
        raise SettingError(f"the price and the standing charge are 0 or more, not {negative[0]:g}")
    if tariff is None and "per_kwh" not in amounts:
        raise SettingError("a first tariff needs the price of one kWh, such as 0.30")
    new = replace(tariff or Tariff(0.0), since=since, **amounts)  # type: ignore[arg-type]
    if rates is not None:
        new = replace(new, rates=tuple(Rate(when, _amount(per_kwh)) for when, per_kwh in rates))
    return new if topic is None else replace(new, topic=topic and PriceFeed(topic).name)


def _day_s(since: str) -> float:
    """Return the start of a day in seconds since 1970 on the house's clock."""
    try:
        if since and date.fromisoformat(since).isoformat() != since:
            raise ValueError(since)
    except ValueError:
        raise SettingError(f"a tariff starts on a day, written as 2025-04-01, not {since[:40]!r}") from None
    return float(np.datetime64(since, "s").astype(float)) if since else -math.inf


@lru_cache(maxsize=16)
def _week(tariff: Tariff) -> Array:
    """Return the price in each minute from Monday's midnight on."""
    per_kwh = np.full(WEEK_MIN, tariff.per_kwh)
    for rate in tariff.rates:
        per_kwh[_minutes_of_week(rate.when)] = rate.per_kwh
    return per_kwh


def _minutes_of_week(when: str) -> Array:
    """Return the minutes that a rate covers, counted from Monday's midnight."""
    text = " ".join(when[:200].lower().split())
    refusal = f"{when[:60]!r} is no time of the week; write it like 23:00-07:00, sat,sun or mon-fri 16:00-19:00"
    start, end = 0, DAY_MIN
    if hours := _HOURS.search(text):
        start, end = _minute(*hours.groups()[:3]), _minute(*hours.groups()[3:])
        text = f"{text[: hours.start()]} {text[hours.end() :]}".strip(" ,")
    days = list(_days(text))
    if not when.strip() or max(start, end) > DAY_MIN or start == end or None in days:
        raise SettingError(refusal)
    minutes = np.arange(start, end + DAY_MIN * (end < start))
    return np.asarray((DAY_MIN * np.array(days)[:, None] + minutes).ravel() % WEEK_MIN)


def _minute(hour: str, minute: str | None, half: str | None) -> int:
    """Return the minute of the day, or one beyond the day if there is no such time."""
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return 60 * hours + int(minute or 0) if int(minute or 0) < 60 else 2 * DAY_MIN


def _days(text: str) -> Iterator[int | None]:
    """Yield the days of `mon-fri,sun`, from 0 for Monday, and None for a word that is no day."""
    for part in re.split(r"[, ]+", re.sub(r" ?(?:[-–]|\bto\b) ?", "-", text)):
        ends = _GROUPS.get(part.removesuffix("s"), part).split("-")
        first, last = _day_of_week(ends[0]), _day_of_week(ends[-1])
        if first is None or last is None or len(ends) > 2:
            yield None
        else:
            yield from ((first + ahead) % 7 for ahead in range((last - first) % 7 + 1))


def _day_of_week(word: str) -> int | None:
    return next((at for at, name in enumerate(_DAY_NAMES) if len(word) > 1 and name.startswith(word)), None)
