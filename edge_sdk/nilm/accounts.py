"""The one way from NILM to the ledger.

The ledger lies above this package, so it is known here only by this interface. `ledger.bookkeeper.Bookkeeper`
implements it. Quarter hours and minutes are numbered from 1970, and run 0 stands for the energy that belongs to no
run. `publish` says whether Home Assistant's counters are to make up a change: see `ledger.published`.
"""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from edge_sdk.core.arrays import Array


class Accounts(Protocol):
    """Turns the watts of runs and of appliances into kWh, and moves those when a name changes."""

    def book_runs(self, quarter: int, joules: Mapping[int, float], readings: Array, always_on_w: float) -> None:
        """Add a waveform meter's readings to a quarter hour.

        Args:
            quarter: Its number.
            joules: What each run drew during them.
            readings: (n, 4): the seconds, the grid's watts, the generated watts or NaN, and the watts of all runs.
            always_on_w: What the house draws day and night.
        """

    def book_minutes(
        self, start: int, minutes: Array, watts: Mapping[str, Array], always_on_w: float, *, publish: bool
    ) -> None:
        """Replace what the separator's answer gave to some whole quarter hours.

        Args:
            start: The first minute.
            minutes: A `MINUTE` for each from then on. Those that are not the separator's to book have no `seconds`.
            watts: Each appliance's mean watts in them.
            always_on_w: What the house draws day and night.
            publish: See above.
        """

    def transfer(self, run: int, giver: int, joules: float, from_s: float, to_s: float) -> None:
        """Give a run energy that was booked to another, evenly between two Unix times, as far as that one has it."""

    def divide(self, run: int, part: int, share: float) -> None:
        """Give a new run its share of all that another has been booked."""

    def rename_runs(self, names: Mapping[int, tuple[str, str]], *, publish: bool) -> None:
        """Move the energy of each run from its old name to its new one."""

    def begin_stream(self, now_s: float) -> Callable[[int, float, float], None]:
        """Return a function that moves all that is booked from now on, should the clock prove wrong.

        It takes the last event before the stream, the Unix time that the stream has reached, and the seconds to add.
        """

    def appliances(self) -> list[str]:
        """Return the appliances that have energy."""

    def rename(self, old: str, new: str) -> None:
        """Put all of an appliance's energy under another name or, if `new` is empty, into the remainder."""

    def held(self, appliance: str) -> dict[str, Any]:
        """Return what `give_back` needs to undo a `rename`, as plain values."""

    def give_back(self, held: Mapping[str, Any], appliance: str, holder: str) -> None:
        """Return to an appliance what it `held`, from the name that took it over."""
