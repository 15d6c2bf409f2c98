"""Spreadsheets, Green Button XML and NEM12, rewritten as CSV so that one reader's rules hold for all of them.

`tables` calls `as_csv` on each file first, and reads the text that it returns in place of the file's own. Green Button
and NEM12 both become a long table, with the unit in each series' name.
"""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from xml.etree import ElementTree

from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets.text.table import MAX_COLUMNS, TextTable

ENDINGS = (".xlsx", ".xlsm", ".xml")
MAX_BYTES = 200 << 20
"""Of an XML file, and of a spreadsheet once it is unpacked."""
_Row = Sequence[object]
_ESPI_UNITS = {"72": "Wh", "38": "W"}
_ESPI_FLOWS = {"1": "import", "19": "export", "4": "net"}
_ESPI_ELECTRICITY = ("0", "1", "2")  # Not stated, secondary metered and primary metered.
_NEM12_FLOWS = {"E": "import", "B": "export"}
_NEM_TIME = timezone(timedelta(hours=10))  # The Australian market's, in every state and all year.


def as_csv(path: Path) -> str | None:
    """Return a spreadsheet, a Green Button file or a NEM12 file as CSV, and None for a file of any other kind."""
    if path.suffix.lower() in ENDINGS:
        return _written(path, _green_button(path) if path.suffix.lower() == ".xml" else _sheets(path))
    if not (separator := nem12_separator(table := TextTable(path, lambda _: True))):
        return None
    with table.opened() as file:
        return _written(path, _nem12(csv.reader(file, delimiter=separator, skipinitialspace=True)))


def nem12_separator(table: TextTable) -> str:
    """Return the separator of a NEM12 file, in which Australian meters are read, and nothing for any other."""
    found = re.search(r"(?m)^200([,;\t]).*\n\s*300\1 ?\d{8}", "".join(table.head).replace('"', ""))
    return found[1] if found else ""


def _written(path: Path, rows: Iterator[_Row]) -> str:
    text = io.StringIO()
    try:
        csv.writer(text, lineterminator="\n").writerows(rows)
    except (ValueError, LookupError, TypeError, ArithmeticError, OSError, SyntaxError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is damaged or cut short ({error}); download it again") from error
    return text.getvalue() + "\n"


def _refuse_large(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{path} holds over {MAX_BYTES >> 20} MB; export a shorter time, or export it as CSV")


def _sheets(path: Path) -> Iterator[_Row]:
    """Yield the rows of every sheet, each sheet as a further table."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _refuse_large(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Portals often state a wrong size.
            for row in sheet.iter_rows(values_only=True):
                yield [_cell(value) for value in row[: MAX_COLUMNS + 1]]
            yield ()


def _cell(value: object) -> object:
    """A spreadsheet holds times as fractions of a day, so midnight may come back as 23:59:59.999."""
    if isinstance(value, datetime):
        return (value + timedelta(seconds=0.5)).replace(microsecond=0)
    return "24:00" if value == timedelta(days=1) else value


def _green_button(path: Path) -> Iterator[_Row]:
    """Yield each interval of electricity. A block's link leads to its meter reading, and that one's to its type."""
    _refuse_large(path, path.stat().st_size)
    feed = ElementTree.parse(path).getroot()
    entries, kinds, meters = [], [], []
    for entry in feed.findall(".//{*}entry") or [feed]:
        links = {link.get("href", "").rstrip("/") for link in entry.iterfind("{*}link")}
        entries.append((entry, links))
        kinds += [(kind, links) for kind in entry.iterfind(".//{*}ReadingType")]
        if entry.find(".//{*}MeterReading") is not None:
            meters.append(links)
    if not kinds:
        raise DataError(f"{path} is XML, but not Green Button's with a ReadingType; download the readings as CSV")
    yield "series", "start", "end", "value"
    latest, seen = kinds[0][0], set()
    for entry, links in entries:
        latest = next(entry.iterfind(".//{*}ReadingType"), latest)  # Without links, a type precedes its blocks.
        meter = next((each for each in meters if each & links), set())
        kind = next((kind for kind, own in kinds if own & meter), latest)
        unit, flow = _ESPI_UNITS.get(kind.findtext("{*}uom", "72")), kind.findtext("{*}flowDirection", "1")
        if not unit or flow not in _ESPI_FLOWS or kind.findtext("{*}commodity", "1") not in _ESPI_ELECTRICITY:
            continue
        scale, usual_s = 10.0 ** int(kind.findtext("{*}powerOfTenMultiplier", "0")), kind.findtext("{*}intervalLength")
        name, is_daily = f"{_ESPI_FLOWS[flow]} ({unit})", len(kinds) > 1 and usual_s == "86400"
        for reading in entry.iterfind(".//{*}IntervalReading"):
            start_s = int(reading.findtext(".//{*}start", ""))
            if is_daily and (name, start_s) in seen:
                continue  # The days' sums of the intervals before.
            seen.add((name, start_s))
            end_s = start_s + int(reading.findtext(".//{*}duration", usual_s or ""))
            yield name, start_s, end_s, int(reading.findtext("{*}value", "")) * scale


def _nem12(records: Iterator[list[str]]) -> Iterator[_Row]:
    """A 200 record describes a channel, and each 300 record below it holds one day. `E2` is a controlled load."""
    yield "series", "start", "end", "value"
    name, minutes, meters = "", 30, set()
    for record in records:
        if record[:1] == ["200"]:
            meters.add(record[1])
            flow, minutes = _NEM12_FLOWS.get(record[4][:1].upper()), int(float(record[8]))
            name = f"{flow} T{record[4][1:]} ({record[7].lower()})" if flow else ""
            name = f"{name} of meter {record[1]}" if name and len(meters) > 1 else name
        elif record[:1] == ["300"] and name:
            day_s = int(datetime.strptime(record[1][:8], "%Y%m%d").replace(tzinfo=_NEM_TIME).timestamp())
            for at in range(1440 // minutes):
                yield name, day_s + 60 * minutes * at, day_s + 60 * minutes * (at + 1), record[2 + at].replace(",", ".")
