"""What one cell holds: tidy text, a date, or a number such as `1234.5`, `1,234.5`, `1.234,5`, `1 234,5` or `−3`.

A cell alone may be ambiguous, so `parse_number` gives every reading of it. `table` chooses, by the other cells.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_MONTH = r"[^\W\d_]{3,9}\.?"
DATE = re.compile(
    rf"(?<![\d.:])(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.]) ?\d\d?\1 ?(?:\d{{4}}|\d\d)(?!\d)"
    rf"|\d\d?(?:\.|st|nd|rd|th)?[ /-]?{_MONTH}[ /,-]*\d{{2,4}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
    rf"|\d{{4}}[ -]{_MONTH}[ -]\d\d?|(?:19|20)\d{{6}}(?=[T _]\d\d:?\d\d))"
)
MONTH = re.compile(
    r"(?i)(?:19|20)\d\d[-/][01]?\d|[01]?\d[-/](?:19|20)\d\d"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?[ /-]+(?:\d\d){1,2}"
)
CLOCK = re.compile(r"(?<![\d:])\d\d?:\d\d(?![\d.]*\.\d+\.)")
_ABSENT = re.compile(r"(?i)|--?|[–—/?]|#?n/?a|nan|null|none|unknown|unavailable|undefined")
_NEGATED = re.compile(r"\((.+)\)|(.+)-")  # As accountants write it.
_FORMS = {
    mark: re.compile(rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{groups} ']\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, groups in ((".", ","), (",", "."))
}
_LONGEST = 64
_AMOUNT = re.compile(r"([$€£]?)\s?([-+−]?[\d.,' \xa0]*\d(?:[eE][+-]?\d+)?)\s?([^\W\d_]{0,9}|[%$€£]|°\w?|m[3³])")


def tidy(cell: str) -> str:
    """Return the text without invisible characters or spare spaces, its accents composed.

    Portals write `="14/03"` to keep a spreadsheet from reading a date its own way. That is the text within.
    """
    text = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())
    return text[2:-1].strip() if text.startswith('="') and text.endswith('"') else text


def is_dated(cell: str) -> bool:
    """Whether the cell is a month, or a date with or without a time of day."""
    found = DATE.search(cell) or MONTH.fullmatch(cell) if len(cell) < 80 else None
    return found is not None and found.start() < 12


def parse_number(cell: str) -> dict[str, float]:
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


def numbers_in(cells: Iterable[str]) -> list[float]:
    """Return the finite numbers among the cells. An ambiguous one is read with a decimal point."""
    firsts = (next(iter(parse_number(cell).values()), math.nan) for cell in cells)
    return list(filter(math.isfinite, firsts))


def decimal_mark(cells: Iterable[str]) -> str:
    """Return the mark of the first cells that can be read in only one way; "" if there are none, or they differ."""
    found = (parse_number(cell) for cell in cells if "." in cell or "," in cell)
    unambiguous = (each.popitem() for each in found if len(each) == 1)
    plain = list(islice(unambiguous, 50))
    # A program may write whole numbers as 1.0 beside a column that has decimal commas.
    marks = {mark for mark, value in plain if value % 1} or {mark for mark, _ in plain}
    return marks.pop() if len(marks) == 1 else ""


def split_unit(cell: str) -> tuple[str, str]:
    """Split a cell such as `1.2 kW` or `$0.10` into its number and what may be its unit."""
    found = _AMOUNT.fullmatch(cell.strip()) if len(cell) <= _LONGEST else None
    return (found[2], found[1] or found[3]) if found else (cell, "")
