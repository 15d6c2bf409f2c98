"""Which of a table's series add up to the house's total.

It is the series whose name says so, or the only one. Voltages, costs and maxima are never chosen. Tariffs (`Import T1`,
`Import T2`) and phases (`L1`, `L2`, `L3`) are the *parts* of one *whole*, and are added. If two different wholes could
be the total, such as `Home` and `Grid`, the user is asked.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.plausible import keeps_rising
from firmware_bridge.datasets.readings.series import Series
from firmware_bridge.datasets.selection import Selection
from firmware_bridge.datasets.text.headings import column_key, heading, unit_of

_SUREST_NAMES = ("aggregate", "total", "mains", "totalpower", "activepower")
_LISTED = 30


@dataclass(frozen=True)
class TotalSeries:
    """The house's total is the sum of `added`, less the sum of `taken`."""

    added: Sequence[Series]
    taken: Sequence[Series] = ()


def choose_total(series: Sequence[Series], selection: Selection, file: str) -> TotalSeries:
    """Return the series that the user names, or else those whose names leave no doubt.

    Raises:
        DataError: A name fits no series or several, or the file leaves a doubt. The message lists the choices.
    """
    if selection.columns:
        named = _named(series, selection, file)
        is_import = not named.taken and all(each.meaning.role == "import" for each in named.added)
        return _less_export(named.added, series) if is_import else named
    usable = _of_quantity([each for each in series if each.meaning.role != "foreign" and each.has_values], selection)
    if not usable:
        if fault := next((each.fault for each in series if each.meaning.role == "total" and each.fault), None):
            raise fault
        raise DataError(
            f"{file} has no readings of power or energy in {_listed(series)}; "
            "if one of these is the total, name it with --column and give its unit with --unit"
        )
    totals = [each for each in usable if each.meaning.role in ("total", "import")]
    if not totals and len({(each.meaning.unknown_words, each.meaning.part) for each in usable}) == 1:
        totals = [each for each in usable if not each.meaning.role]  # All measure one thing, so it is the house.
    if not (added := whole_of(totals)) or _may_lack_a_part(added, usable):
        raise DataError(
            f"{file}: which of {_listed(usable)} is the total? Name it with --column, "
            "or name several that add up to it with commas between"
        )
    return _less_export(added, usable)


def _less_export(added: Sequence[Series], series: Sequence[Series]) -> TotalSeries:
    exports = [each for each in series if each.meaning.role == "export"]
    return TotalSeries(added, whole_of([each for each in exports if _quantity(each) == _quantity(added[0])]))


def whole_of(series: Sequence[Series]) -> list[Series]:
    """Return the one series, or the tariffs or phases, that make up one whole; none if there are several wholes."""
    for name in _SUREST_NAMES:
        sure = [each for each in series if column_key(each.name) == name]
        if len(sure) == 1 and (name == "aggregate" or _quantity(sure[0]) == "power" or _may_be_watts(sure[0], series)):
            return sure
    series = [each for each in series if each.has_values]
    families: dict[object, list[Series]] = {}
    for each in series:
        families.setdefault((each.meaning.stem, _quantity(each), bool(each.meaning.part)), []).append(each)
    wholes = [family for family in families.values() if _is_whole(family)]
    # Meters give one thing in several forms. Power shows more than energy does, and a sum more surely than its parts.
    if len({family[0].meaning.role == "import" for family in wholes}) > 1 and not _same_place(wholes):
        return []
    for best in (
        lambda family: len(family) > 1 or not family[0].meaning.part,  # Not one part alone.
        lambda family: _quantity(family[0]) != "",
        lambda family: _quantity(family[0]) == "power",
        lambda family: len(family) == 1,
        lambda family: not family[0].meaning.says_counter,
        lambda family: np.nanmin(family[0].values) < np.nanmax(family[0].values),
    ):
        wholes = [family for family in wholes if best(family)] or wholes
    if len(wholes) != 1:
        return []
    first = wholes[0][0]
    # A word that is not known, and that a rival lacks, may make this one a part of the house.
    rivals = [each for each in series if _quantity(each) == _quantity(first)]
    return wholes[0] if all(first.meaning.unknown_words <= each.meaning.stem for each in rivals) else []


def _may_lack_a_part(parts: Sequence[Series], series: Sequence[Series]) -> bool:
    """Whether another series may be one more tariff or phase, under a word that is not known for one."""
    meaning, quantity = parts[0].meaning, _quantity(parts[0])
    if not meaning.part or (len(parts) > 1 and quantity != "energy"):
        return False
    others = (each for each in series if each not in parts and each.meaning.role in ("", meaning.role))
    return any(_quantity(each) == quantity and meaning.stem <= each.meaning.stem for each in others)


def _is_whole(family: list[Series]) -> bool:
    parts = [each.meaning.part for each in family]
    three_phases = set(parts) == {frozenset("a"), frozenset("b"), frozenset("c")}
    distinct = len(set(parts)) == len(parts)
    return len(family) == 1 or (distinct and (three_phases or all(each.meaning.is_plainly_a_part for each in family)))


def _same_place(wholes: list[list[Series]]) -> bool:
    """Whether these are one meter's power and its registers, and not the house's use beside its import."""
    forms = {(family[0].meaning.role, _quantity(family[0]) == "power") for family in wholes}
    return ("total", False) not in forms and ("import", True) not in forms


def _may_be_watts(total: Series, series: Sequence[Series]) -> bool:
    """Tasmota's `Total` is a counter, and stands beside its `Power`."""
    return not any(each.unit for each in series) and not keeps_rising(total.values, least=6)


def _named(series: Sequence[Series], selection: Selection, file: str) -> TotalSeries:
    """Return the series that `--column` names. One with `-` before it is taken off."""
    names = selection.columns
    if len(names) > 1 and _matching(series, ",".join(names)):  # One heading that holds commas.
        names = (",".join(names),)
    added: dict[Series, None] = {}
    taken: dict[Series, None] = {}
    for typed in names:
        name = typed.removeprefix("-")
        if not (found := _matching(series, name)):
            raise DataError(f"{file} has no series named {name!r}; --column takes {_listed(series)}")
        found = [each for each in found if each.meaning.role != "foreign" and each.has_values] or found
        found = _of_quantity(found, selection)
        if len({each.label for each in found}) == 1:
            found = [each for each in found if each.meaning.role != "extreme"] or found
            found = [each for each in found if _quantity(each) == "power"] or found
        if len(found) > 1 and not (len({each.label for each in found}) == len(found) and _is_whole(found)):
            raise DataError(f"{file}: {name!r} could be {_listed(found)}; give --column one of these in full")
        side = added if name == typed else taken
        side.update(dict.fromkeys(found))
    return TotalSeries(list(added), list(taken))


def _matching(series: Sequence[Series], name: str) -> list[Series]:
    """Return the series that fit a typed name, by the strictest test that any passes."""
    key = column_key(name)
    return (
        [each for each in series if each.title == name]
        or [each for each in series if key == column_key(each.title) != column_key(each.label)]
        or [each for each in series if key in (column_key(each.name), column_key(each.label), *each.aliases)]
        or [each for each in series if column_key(heading(name).name) == column_key(each.name) != ""]
    )


def _of_quantity(series: list[Series], selection: Selection) -> list[Series]:
    """`--unit kWh` also says that the series meant is an energy."""
    unit = unit_of(selection.unit) if selection.unit else None
    return [each for each in series if unit is None or _quantity(each) in ("", unit.quantity)] or series


def _quantity(series: Series) -> str:
    if series.unit:
        return series.unit.quantity
    if series.meaning.says_energy:
        return "energy"
    return "power" if series.meaning.says_power else ""


def _listed(series: Sequence[Series]) -> str:
    names = [each.name or each.title for each in series]
    names = [each.title if names.count(name) > 1 else name for each, name in zip(series, names, strict=True)]
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(name[:80] for name in names[:_LISTED]) + more
