"""Runs as columns, so that thousands can be named at once."""

from dataclasses import dataclass

from edge_sdk.core.arrays import Array

PERSON = "person"
LABELLED = (PERSON, "plug", "dataset")
"""The grounds for a name that no guess replaces."""


@dataclass(frozen=True)
class RunTable:
    """One row a run, in the order in which they began. Text columns are arrays of objects."""

    id: Array
    """The number of the event that began it."""
    at_s: Array
    end_at_s: Array
    """Unix times. A recording that is replayed flat out passes in a moment, so lengths do not come from these."""
    start_s: Array
    stop_s: Array
    """Metered time, in which lengths and pauses are true. A run that is on stops at its latest reading."""
    is_on: Array
    delta_w: Array
    """Its first step. Negative for the end of a run whose start was not seen."""
    kwh: Array
    follows: Array
    """The run of which this is a further state, or 0."""
    group: Array
    appliance: Array
    by: Array
    guess: Array
    guessed_by: Array
    """What a model has said of it, and which model."""
    fingerprint: Array

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Array) -> "RunTable":
        return RunTable(*(column[rows] for column in vars(self).values()))
