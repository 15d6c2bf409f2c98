"""Energy as CSV that a spreadsheet opens safely, for `edge-sdk energy` and the page alike."""

import csv
import io
from collections.abc import Mapping

from edge_sdk.core.names import ALWAYS_ON, CHARGED, EXPORTED, GENERATED, IMPORTED, REMAINDER, TOTAL
from edge_sdk.ledger.usage import Usage

_HOUSE = (REMAINDER, TOTAL, EXPORTED, IMPORTED, GENERATED, CHARGED, ALWAYS_ON)
_HOUSE_COSTS = (REMAINDER, IMPORTED, EXPORTED, "standing charge", TOTAL)
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")


def energy_csv(period: str, usages: Mapping[str, Usage]) -> bytes:
    """Return a row for each period, with a column of kWh for each appliance and then those of the whole house."""
    appliances = sorted({name for usage in usages.values() for name in usage.appliances}, key=str.casefold)
    text = io.StringIO()
    header = [period, *(f"{inert(name)} (kWh)" for name in (*appliances, *_HOUSE))]
    if any(usage.cost for usage in usages.values()):
        header += [f"{inert(name)} (cost)" for name in (*appliances, *_HOUSE_COSTS)]
    csv.writer(text).writerow(header)
    row = "%s" + ",%.6f" * (len(header) - 1) + "\r\n"  # Dates and numbers need no quoting, and this is far quicker.
    for when, usage in usages.items():
        amounts = [usage.appliances.get(name, 0.0) for name in appliances]
        amounts += [usage.remainder, usage.total, usage.exported]
        amounts += [usage.imported, usage.generated, usage.charged, usage.always_on]
        if cost := usage.cost:
            amounts += [cost.appliances.get(name, 0.0) for name in appliances]
            amounts += [cost.remainder, cost.imported, 0 - cost.exported, cost.standing, cost.total]
        text.write(row % (when, *amounts))
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel misreads Kühlschrank.


def inert(name: str) -> str:
    """Return a name for a cell. A spreadsheet would run one that starts like a formula, however quoted."""
    return f"'{name}" if name.startswith(_FORMULA) else name
