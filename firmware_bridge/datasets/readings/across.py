"""Tables whose times run across the top: a row for each day, or for each series."""

from collections.abc import Iterator

from firmware_bridge.datasets.text.preamble import time_columns
from firmware_bridge.datasets.text.rows import Rows
from firmware_bridge.datasets.text.table import MAX_BYTES, Table


class Across(Table):
    """The same table with a row for each reading: the columns that are no times, then `time` and `value`."""

    def __init__(self, table: Table) -> None:
        vars(self).update(vars(table))
        self._table, self._times = table, time_columns(table.columns)
        first = next(table.chunks())
        others = [at for at in range(len(table.columns)) if at not in self._times]
        # Numbers to the right of the times are each row's sums.
        self._kept = [at for at in others if at < self._times[0] or not first.holds_numbers(at)]
        self._stamps = [table.columns[at] for at in self._times]
        ends = self._stamps[-1] in ("24:00", "00:00", "0:00", "24:00:00", "00:00:00")
        if ends:
            self._stamps[-1] = "24:00"
        self.columns = (*(table.columns[at] for at in self._kept), "end time" if ends else "time", "value")

    def chunks(self, max_bytes: int = MAX_BYTES) -> Iterator[Rows]:
        """Yield the readings of some rows at a time."""
        for rows in self._table.chunks(max_bytes):
            lines, cells = [], []
            for line, row in zip(*rows.parsed, strict=True):
                kept = [row[at] for at in self._kept]
                cells += [[*kept, stamp, row[at]] for stamp, at in zip(self._stamps, self._times, strict=True)]
                lines += [line] * len(self._times)
            yield rows.recast(self, lines, cells)
