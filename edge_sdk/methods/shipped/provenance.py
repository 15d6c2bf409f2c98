"""What a model was fitted on, and the guard that keeps an experiment from scoring it on the same houses."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.observation import Labelled, Observation
from firmware_bridge.core.errors import SettingError

_HASHED = ("s_va", "i_peak_a", "thd")
_HASH_BYTES = 4
_PLAID_HOUSE = re.compile(r"[a-z]+-\d{4}/house\d+", re.IGNORECASE)  # The PLAID reader's: collection, then location.


@dataclass(frozen=True)
class Provenance:
    """The real data behind a model. Its simulated appliances come from seeds that nothing else uses."""

    sources: tuple[str, ...]
    """Each data set, with its credit and licence."""
    houses: tuple[str, ...]
    marks: bytes
    """A short hash of each table row, by which a house is known again under another name."""

    @classmethod
    def of(cls, sources: Iterable[str], examples: Iterable[Labelled]) -> "Provenance":
        """Return the record of a fit on these real examples."""
        houses, marks = set[str](), set[bytes]()
        for example in examples:
            houses.add(example.house)
            marks.add(_row_hash(example.observation))
        return cls(tuple(sources), tuple(sorted(houses)), b"".join(sorted(marks)))

    def fitted_houses(self, examples: Iterable[Labelled]) -> list[str]:
        """Return those of the examples' houses that the model was, or may have been, fitted on.

        A table's house counts if half of its rows were fitted, whatever it is called now. PLAID's waveforms always
        count, since nothing says which of them a row of the table came from.
        """
        marks = {self.marks[at : at + _HASH_BYTES] for at in range(0, len(self.marks), _HASH_BYTES)}
        fitted = defaultdict[str, list[bool]](list)
        for example in examples:
            seen = example.observation
            fitted[example.house].append(_is_plaid(example) if seen.has_waveform else _row_hash(seen) in marks)
        return sorted(house for house, rows in fitted.items() if np.mean(rows) >= 0.5)

    def require_unseen(self, examples: Iterable[Labelled]) -> None:
        """Refuse examples on which the model's score would mean nothing.

        Raises:
            SettingError: They are from houses that it was fitted on.
        """
        if houses := self.fitted_houses(examples):
            shown = ", ".join(house or "unnamed" for house in houses[:3]) + (", ..." if len(houses) > 3 else "")
            raise SettingError(
                f"the shipped model was fitted on PLAID, and so on {len(houses)} of these houses ({shown}); "
                "start without it, or from a model built without them"
            )


def _row_hash(observation: Observation) -> bytes:
    if not all(name in observation.quantities for name in _HASHED):
        return b""
    # Three digits survive a spreadsheet.
    text = " ".join(f"{observation.quantities[name]:.2e}" for name in _HASHED)
    return hashlib.shake_128(text.encode()).digest(_HASH_BYTES)


def _is_plaid(example: Labelled) -> bool:
    return bool(_PLAID_HOUSE.fullmatch(example.house)) or "plaid" in example.recording.casefold()
