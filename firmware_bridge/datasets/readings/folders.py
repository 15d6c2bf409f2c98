"""Which files of a folder belong to one house, as when a logger writes a file for each day."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from firmware_bridge.core.recorded import PowerSeries

_MONTHS = "jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
_YEAR = r"(?:19|20)\d\d"
_SPELLINGS = (
    rf"{_YEAR}[-_./ ]?(?:0[1-9]|1[0-2])(?:[-_./ ]?[0-3]\d(?:[-_T ]?\d\d[-_.:]?\d\d(?:[-_.:]?\d\d)?)?)?",
    rf"(?:\d\d?[-_. ]){{1,2}}{_YEAR}",
    rf"(?:\d\d?[-_. ]?)?(?:{_MONTHS})[a-z]*[-_. ]?(?:\d\d?[-_., ]+)?{_YEAR}",
    r"(?<![a-z])(?:day|week|month|part)[-_ ]?\d+",
)
_DATE = re.compile(rf"(?i)(?<!\d)(?:{'|'.join(_SPELLINGS)})(?!\d)")
_NUMBERED_HOUSE = re.compile(r"(?i)(?:house|home|building|flat|meter)[-_ ]?\d{1,3}(?!\d|[-_.]\d\d?[-_.])")


def stem(name: str) -> str:
    """Return a file's name without its ending, such as `.csv.gz`."""
    return re.sub(r"(?i)(\.\w{3}|\.xls[xm])?(\.gz)?$", "", name)


def by_house(folder: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """Group files whose names differ only in a date. Each group's key is what is left of the name."""
    groups: dict[str, list[Path]] = {}
    for file in files:
        name = stem(file.relative_to(folder).as_posix())
        kept = _NUMBERED_HOUSE.search(name)
        undated = name[: kept.end()] + _DATE.sub("", name[kept.end() :]) if kept else _DATE.sub("", name)
        key = undated.strip(" _-./") if undated != name else file.as_posix()
        groups.setdefault(key, []).append(file)
    return groups


def follow_on(series: Sequence[PowerSeries]) -> bool:
    """Whether each series starts where another ends, so that they are one house whatever their files are called."""
    if any(_NUMBERED_HOUSE.search(each.house) for each in series):
        return False
    return all(
        (a.period_s, a.appliances_w.keys()) == (b.period_s, b.appliances_w.keys())
        and abs(a.start_s + len(a.aggregate_w) * a.period_s - b.start_s) <= 2 * a.period_s
        for a, b in pairwise(sorted(series, key=lambda each: each.start_s))
    )
