"""Numbers as people and spreadsheets write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`, `−3`."""

import math
import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

_ABSENT = re.compile(r"(?i)|--?|[–—/?]|#?n/?a|nan|null|none|unknown|unavailable|undefined")
_NEGATED = re.compile(r"\((.+)\)|(.+)-")
_FORMS = {
    mark: re.compile(rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{groups} ']\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, groups in ((".", ","), (",", "."))
}
_LONGEST = 64
_AMOUNT = re.compile(r"([$€£]?)\s?([-+−]?[\d.,' \xa0]*\d(?:[eE][+-]?\d+)?)\s?([^\W\d_]{0,9}|[%$€£]|°\w?|m[3³])")


def readings(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that fits it: both for `1.234`, none for a word.

    A cell that says that there is no value reads as NaN.
    """
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-").replace("’", "'")
    if _ABSENT.fullmatch(text):
        return dict.fromkeys(_FORMS, math.nan)
    if len(text) > _LONGEST:
        return {}
    if negated := _NEGATED.fullmatch(text):
        text = "-" + (negated[1] or negated[2])
    return {
        mark: float(re.sub(rf"[^\deE+{mark}-]", "", text).replace(mark, "."))
        for mark, form in _FORMS.items()
        if form.fullmatch(text)
    }


def decimal_mark(cells: Iterable[str]) -> str:
    """Return the mark of the first cells that can be read in only one way; "" if there are none, or they differ."""
    found = (readings(cell) for cell in cells if "." in cell or "," in cell)
    plain = [pair for each in islice((each for each in found if len(each) == 1), 50) for pair in each.items()]
    # A program may write whole numbers as 1.0 beside a column that has decimal commas.
    marks = {mark for mark, value in plain if value % 1} or {mark for mark, _ in plain}
    return marks.pop() if len(marks) == 1 else ""


def amount(cell: str) -> tuple[str, str]:
    """Split a cell such as `1.2 kW` or `$0.10` into its number and what may be its unit."""
    found = _AMOUNT.fullmatch(cell.strip()) if len(cell) <= _LONGEST else None
    return (found[2], found[1] or found[3]) if found else (cell, "")
