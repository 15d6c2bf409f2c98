"""One round: a call to train, and the secure sums that run side by side on its result.

A meter gets one `Call` for all the sums that cover it, trains once, and then goes through each sum's stages apart. The
round hands each message to its sum, and is over when each has a total or has failed. What follows is `outcomes`' work.

A sum that spends examples enters the store's journal before it is unmasked, so that a restart can still open it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from coordinator.config.settings import Rules
from coordinator.rounds.sessions import Sessions
from coordinator.store import FleetStore
from coordinator.store.rounds import COMPLETE, FAILED, PARTIAL, UNWANTED, RoundKey
from coordinator.summing.secure_sum import DONE, KEYS, UNMASKING, Cohort, SecureSum, Setting
from coordinator.summing.unmasking import MaskedSum
from edge_sdk.methods.base import Sum, Total
from edge_sdk.protocol import messages as m

_MOST_NAMED = 10


class Round:
    """Begin one with `start` or `resume`, and `tick` it until it is `over`."""

    def __init__(self, key: RoundKey, store: FleetStore, sessions: Sessions, rules: Rules) -> None:
        self.key = key
        self._store, self._sessions, self._rules = store, sessions, rules
        self._setting = Setting(
            store.fleet, key.id, rules, sessions.send, self._due_call, self._commit, store.certificate
        )
        self._calls: Mapping[bytes, m.Call] = {}
        self._due: set[bytes] = set()
        """The meters to send their call to. It goes once a tick, however many of their sums ask for it."""
        self._stage_seen: tuple[list[str], float] = ([], 0.0)
        """The sums' phases, and since when they have stood so."""
        self.sums: dict[str, SecureSum] = {}
        self.spending: set[str] = set()
        """The sums that spend their meters' examples."""
        self.groups: dict[str, tuple[str, ...]] = {}
        """Those that each sum covers."""

    def start(self, sums: Sequence[tuple[Sum, Cohort]], calls: Mapping[bytes, m.Call], now: float) -> None:
        """Call the meters."""
        self._calls, self._due = calls, set(calls)
        self.sums = {s.request.name: SecureSum(self._setting, s.request, cohort, now) for s, cohort in sums}
        self.spending = {each.request.name for each, _ in sums if each.spends}
        self.groups = {each.request.name: each.groups for each, _ in sums}

    def resume(self, journal: Sequence[MaskedSum], groups: Mapping[str, tuple[str, ...]], now: float) -> None:
        """Go on unmasking sums that a stop cut short. One that is not in `groups` covers the group in its name."""
        self.sums = {each.request.name: SecureSum.resumed(self._setting, each, now) for each in journal}
        self.spending = set(self.sums)
        self.groups = {name: groups.get(name, (name.partition("/")[2],)) for name in self.sums}

    @property
    def over(self) -> bool:
        """Whether every sum has ended."""
        return all(each.phase == DONE for each in self.sums.values())

    @property
    def kind(self) -> str:
        """That of its requests."""
        return next(iter(self.sums.values())).request.kind

    @property
    def totals(self) -> dict[str, Total]:
        """By name, those of the sums that have been opened."""
        return {name: each.total for name, each in self.sums.items() if each.total}

    @property
    def called(self) -> set[bytes]:
        """The meters of all its sums."""
        return {meter for each in self.sums.values() for meter in each.cohort.meters}

    @property
    def unwanted(self) -> bool:
        """Whether nothing came of it only because too few meters had anything to say."""
        return all(map(self._unwanted, self.sums.values()))

    @property
    def silent(self) -> set[bytes]:
        """The meters that failed one of its sums."""
        return {meter for each in self.sums.values() for meter in each.silent - each.unwilling}

    def survivors_of(self, group: str, names: Iterable[str]) -> tuple[bytes, ...]:
        """Return the meters in the narrowest of these sums that covers a group."""
        covering = [tuple(self.sums[name].survivors) for name in names if group in self.groups[name]]
        return min(covering, key=len, default=())

    def summary(self, refused: Mapping[str, str]) -> tuple[str, int, str]:
        """Return the outcome, the number of meters counted, and the detail. `refused` says why totals were unusable."""
        sums = {name: each for name, each in self.sums.items() if not self._unwanted(each)}
        good = [each for name, each in sums.items() if each.total and name not in refused]
        detail = "; ".join(f"{n}: {refused.get(n) or each.failure}" for n, each in sums.items() if each not in good)
        if not sums:
            outcome = UNWANTED
        elif not good:
            outcome = FAILED
        else:
            outcome = PARTIAL if detail else COMPLETE
        if outcome != COMPLETE and (left := sorted(self.silent)):
            detail += f"; left or silent: {self._named(left)}"
        return outcome, len({meter for each in good for meter in each.survivors}), detail or ", ".join(sums)

    def held_up(self, away: Callable[[bytes], bool], now: float) -> str:
        """Return which of the meters that are `away` it waits for, and for how long; nothing if none."""
        stages = [each.stage for each in self.sums.values() if any(map(away, each.stage.pending))]
        if not stages:
            return ""
        meters = sorted({meter for stage in stages for meter in stage.pending if away(meter)})
        waited_s, left_s = now - self._stage_seen[1], max(s.deadline_s for s in stages) - now
        return (
            f"round {self.key.number} waits for {len(meters)} offline meter{'s' * (len(meters) > 1)}: "
            f"{self._named(meters)}. It has waited {_duration(waited_s)}, and gives up within {_duration(left_s)}"
        )

    def awaits_training(self, meter: bytes) -> bool:
        """Whether a meter's keys would still count."""
        return any(each.phase == KEYS and meter in each.stage.pending for each in self.sums.values())

    def receive(self, meter: bytes, message: m.Message, now: float) -> None:
        """Hand a message to its sum. A chunk names none, and each sum knows its own by the digest."""
        if isinstance(message, m.Chunk):
            for each in self.sums.values():
                each.receive(meter, message, now)
        elif isinstance(message, m.SumMessage) and message.round == self.key.id and message.name in self.sums:
            self.sums[message.name].receive(meter, message, now)

    def remind(self, meter: bytes) -> None:
        """Repeat whatever a meter that was away has not answered."""
        for each in self.sums.values():
            each.instruct(meter)

    def give_up_on(self, gone: Callable[[bytes], bool], now: float) -> None:
        """Stop waiting for the meters that are `gone`.

        A sum that has spent its meters' examples still waits for their shares, as nothing else can open it.
        """
        for name, each in self.sums.items():
            if not (each.phase == UNMASKING and name in self.spending):
                for meter in [meter for meter in each.stage.pending if gone(meter)]:
                    each.drop(meter, "went offline", now)

    def tick(self, now: float) -> None:
        """Advance every sum."""
        any_total = any(each.total for each in self.sums.values())
        for each in self.sums.values():
            if any_total and each.phase == KEYS:  # A group that is short must not stall those that are done.
                each.stage.deadline_s = min(each.stage.deadline_s, now + self._rules.stage_s)
            each.tick(now)
        if (phases := [each.phase for each in self.sums.values()]) != self._stage_seen[0]:
            self._stage_seen = (phases, now)
        for meter in self._due & self._calls.keys():
            self._sessions.send(meter, self._calls[meter])
        self._due.clear()

    def announce_outcomes(self) -> None:
        """Tell the meters whether their examples are spent. Call it once the result is stored."""
        for name in self.spending:
            survivors = set(self.sums[name].survivors)
            for meter in self.sums[name].cohort.meters:
                self._sessions.send(meter, m.Outcome(self.key.id, name, meter in survivors))

    def _named(self, meters: Sequence[bytes]) -> str:
        members = filter(None, map(self._store.roster.get, meters[:_MOST_NAMED]))
        names = ", ".join(f"{each.name} ({each.id.hex()})" if each.name else each.id.hex() for each in members)
        return names + (f" and {len(meters) - _MOST_NAMED} more" if len(meters) > _MOST_NAMED else "")

    def _unwanted(self, each: SecureSum) -> bool:
        return bool(each.request.kind) and len(each.cohort.meters) - len(each.unwilling) < self._rules.min_meters

    def _due_call(self, meter: bytes) -> None:
        self._due.add(meter)

    def _commit(self, masked: MaskedSum) -> None:
        if masked.request.name in self.spending:
            self._store.rounds.commit(self.key, masked)


def _duration(seconds: float) -> str:
    return f"{max(seconds, 0):.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
