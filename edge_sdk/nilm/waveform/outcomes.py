"""What the tracker reports to the meter, which numbers the runs and books their energy."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge_sdk.core.observation import Observation


@dataclass(frozen=True)
class Fall:
    """What a fall in power was."""

    ended: Sequence[int] = ()
    """The runs that it ends."""
    run: int = 0
    """The run that it is a step of, or 0 if that run's start was not seen."""
    left: tuple[float, Observation] | None = None
    """If `run` was two appliances that started together: the watts and the looks of the one that stays on.
    The fall then ends a new run, which takes its share of the energy so far."""
    missed: Sequence["Transfer"] = ()
    """If its start was hidden in another's: the energy that is due to it. The meter fills in their `run`."""


@dataclass(frozen=True)
class Transfer:
    """Energy that has been booked, and turns out to be another run's. Run 0 is the energy that belongs to none."""

    run: int
    giver: int
    joules: float
    from_s: float
    to_s: float
    """The span, in the stream's time, over which it was drawn evenly. The giver gives no more than it has."""
