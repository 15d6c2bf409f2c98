"""Every state of a training job, and every way from one to another.

A job's state says which round it runs next, or is running:

    POLLING <--> IDLE --> GATHERING --+-- noisy sums ------------------------+
                  ^                   +-- exact sums --> CENSUS -------------+--> TRAINING <--> SCORING
                  |                   +-- each example once --> COUNTING ----+       |
                  +------------------------------------------------------------------+

`job.Job` changes state only by looking an event up here, which also says how long it then waits. An event that has no
entry is a bug of ours, never a meter's doing, and raises `KeyError`. The stages *within* one round are those of its
secure sums, in `coordinator.summing.secure_sum`.
"""

from enum import Enum, auto
from typing import NamedTuple


class JobState(Enum):
    """The values are stored."""

    IDLE = "idle"
    GATHERING = "gathering"
    """Enough meters have new examples. It waits for a lull, so that those which start together share a sum."""
    CENSUS = "census"
    """Homes declare their appliances (`edge_sdk.methods.census`)."""
    COUNTING = "counting"
    """Homes count the examples that they have yet to send (`edge_sdk.methods.accumulator`)."""
    TRAINING = "training"
    """The method's own rounds, one step after another."""
    SCORING = "scoring"
    """Homes score the last round's model, which is a candidate until then. Only exact sums do this."""
    POLLING = "polling"
    """Homes say which names the vocabulary lacks (`name_poll`)."""


class JobEvent(Enum):
    """What can happen to a job."""

    NEW_EXAMPLES = auto()
    CALLED_OFF = auto()
    """The meters with new examples have gone, or another job has them."""
    CENSUS_CALLED = auto()
    COUNT_CALLED = auto()
    TRAINING_CALLED = auto()
    NAMES_ASKED = auto()
    SUMMED = auto()
    """The round gave what it was for."""
    SUSPECTS_LEFT = auto()
    """The round must be run again with other meters, as part of the search for a bad one."""
    FAILED = auto()
    """No sum of the round could be used."""
    GAVE_UP = auto()
    """It failed, and is not worth another try, or has used up the examples that it would need."""
    NEW_CANDIDATE = auto()
    """The round gave a model that the homes are to score."""
    ACCEPTED = auto()
    UNDONE = auto()
    """Most homes found the candidate worse, so its round was taken back."""
    FINISHED = auto()
    """The method asks for no more rounds, or has stopped gaining, or the operator has turned its noise on or off."""
    EDITED = auto()
    """The operator has rolled back, rebuilt or replaced the model."""
    FAULT = auto()
    """The method itself is at fault. Another try would fail alike, and cost the homes' budgets again."""
    RESTARTED = auto()
    """The coordinator stopped. The store always holds the state that this event would lead to."""


class Pause(Enum):
    """How long a job waits before its next round."""

    NONE = auto()
    BACKOFF = auto()
    """Twice as long after each failure in a row, up to a minute."""
    REST = auto()
    """`fleet.rest_s`."""
    QUARANTINE = auto()
    """`fleet.bench_s`."""


class Transition(NamedTuple):
    """Where an event leads."""

    state: JobState
    pause: Pause = Pause.NONE


_S, _E, _To = JobState, JobEvent, Transition

TRANSITIONS: dict[JobState, dict[JobEvent, Transition]] = {
    _S.IDLE: {
        _E.NEW_EXAMPLES: _To(_S.GATHERING),
        _E.NAMES_ASKED: _To(_S.POLLING),
        _E.CALLED_OFF: _To(_S.IDLE),
    },
    _S.GATHERING: {
        _E.CENSUS_CALLED: _To(_S.CENSUS),
        _E.COUNT_CALLED: _To(_S.COUNTING),
        _E.TRAINING_CALLED: _To(_S.TRAINING),
        _E.CALLED_OFF: _To(_S.IDLE),
    },
    _S.CENSUS: {
        _E.SUMMED: _To(_S.TRAINING),
        _E.SUSPECTS_LEFT: _To(_S.CENSUS),
        _E.FAILED: _To(_S.CENSUS, Pause.BACKOFF),
        _E.GAVE_UP: _To(_S.TRAINING, Pause.BACKOFF),  # An earlier census will do.
        _E.FINISHED: _To(_S.IDLE, Pause.REST),
    },
    _S.COUNTING: {
        _E.SUMMED: _To(_S.TRAINING),
        _E.FAILED: _To(_S.IDLE, Pause.BACKOFF),  # A count begins with choosing its cohort, so it begins again.
        _E.GAVE_UP: _To(_S.IDLE, Pause.BACKOFF),
    },
    _S.TRAINING: {
        _E.SUMMED: _To(_S.TRAINING),
        _E.NEW_CANDIDATE: _To(_S.SCORING),
        _E.FAILED: _To(_S.TRAINING, Pause.BACKOFF),
        _E.GAVE_UP: _To(_S.IDLE, Pause.BACKOFF),
        _E.FINISHED: _To(_S.IDLE, Pause.REST),
        _E.RESTARTED: _To(_S.TRAINING),
    },
    _S.SCORING: {
        _E.ACCEPTED: _To(_S.TRAINING),
        _E.UNDONE: _To(_S.TRAINING),
        _E.SUSPECTS_LEFT: _To(_S.SCORING),
        _E.FAILED: _To(_S.SCORING, Pause.BACKOFF),
        _E.FINISHED: _To(_S.IDLE, Pause.REST),
        _E.RESTARTED: _To(_S.SCORING),
    },
    _S.POLLING: {
        _E.FINISHED: _To(_S.IDLE),
    },
}
IN_ANY_STATE: dict[JobEvent, Transition] = {
    _E.EDITED: _To(_S.IDLE),
    _E.FAULT: _To(_S.IDLE, Pause.QUARANTINE),
    # Until its first round is done, the meters' examples still count as new, and so begin the job again.
    _E.RESTARTED: _To(_S.IDLE),
}
"""For the states that do not list the event themselves."""

CONCLUSIVE = frozenset({_E.SUMMED, _E.NEW_CANDIDATE, _E.ACCEPTED, _E.UNDONE, _E.FINISHED, _E.FAULT})
"""The events that end a run of failures."""


def transition(state: JobState, event: JobEvent) -> Transition:
    """Return where an event leads from a state."""
    return TRANSITIONS[state].get(event) or IN_ANY_STATE[event]
