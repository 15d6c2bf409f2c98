"""The meter's side of the whole protocol: frames and the time go in, frames come out.

The link may lose, repeat or reorder anything, so the two ends exchange states and not changes. The meter sends its
`Status` until the coordinator has acknowledged that edition, and then only heartbeats. The coordinator answers with the
`GroupStatus`, which names the models to hold. Whatever changes either marks the node *stale*, and the next tick takes
stock: it installs what has arrived, trains if it has been called, fetches what is missing, and restates its status.

The other side is `coordinator.rounds.node`.
"""

import hashlib
import logging
import math
from dataclasses import replace

from edge_sdk.core.model import BlobRef
from edge_sdk.core.profile import Profile
from edge_sdk.core.sums import PROTOCOL
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.examples import ExampleSource
from edge_sdk.fleet.library import SLOTS, Library
from edge_sdk.fleet.membership import Membership
from edge_sdk.fleet.participation import Participation
from edge_sdk.fleet.sent import SentRecord
from edge_sdk.fleet.trainer import Trainer
from edge_sdk.fleet.uplink import Uplink
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.beats import ASKING, BEAT_FORMAT, LINKED, QUIET, REFUSING
from edge_sdk.protocol.errors import Rejected, Rejections
from firmware_bridge.core.errors import Refusal
from firmware_bridge.core.plugins import PluginError

SETTLE_S = 5.0
"""Examples come in bursts, as in a replay. The meter offers them once none has come for this long."""
_MOST_UNSETTLED_S = 600.0
_RETRY_S = 4.0
_SILENCES = 4  # Unanswered statuses after which the session is given up.
_IN_ROUND_S = 900.0  # A meter that has heard of a round this lately takes itself to be in it.
_CLOCK_S = 600.0  # How often running time is written down.
# A meter that loses its session to a copy within this time stands down. An older one takes its place back, so the
# newcomer is the one to go.
_NEWCOMER_S = 10.0
_STOOD_DOWN = (
    "another meter is using this one's keys, as happens when a state folder or an SD card is copied, so this one "
    "stands down from the fleet and goes on measuring; give it a new --state and an invite of its own, or stop the "
    "other and restart this one"
)
_OTHER_KEY = (
    "most of the fleet's meters are under another enrolment key, so this one sits out and only gets the models; "
    "ask the operator for an invite under the same key"
)
_OLD_COORDINATOR = (
    "the fleet's coordinator is of an earlier release, with less private sums; its operator must upgrade it"
)

_log = logging.getLogger(__name__)


class MeterNode:
    """One meter's side of the whole protocol. `now` is any clock that never steps back."""

    def __init__(
        self,
        store: MeterStore,
        membership: Membership,
        profile: Profile,
        source: ExampleSource,
        settle_s: float = SETTLE_S,
    ) -> None:
        self._store, self._source, self._settle_s, self._salt = store, source, settle_s, membership.seed
        self._link = Uplink(membership)
        self._record = SentRecord(store.db, membership.limits)
        self._budget, self._meter = Budget(store.db, membership.limits.epsilon), membership.invite.meter
        self._trainer = Trainer(store, source, self._record, self._budget, membership)
        self._library = Library(store, source)
        self._rounds = Participation(membership, self._record, self._budget, self._trainer, self._link.send)
        self.rejections = Rejections()
        self.group_status = m.GroupStatus()
        self.answered = False
        """Whether the coordinator has answered in this session."""
        self.stood_down = ""
        """Why this meter has left the fleet to a copy of itself, if it has."""
        self.link = b""
        """Names the connection whose will stands for this meter. Whoever carries the frames sets it."""
        self._told: dict[int, tuple[int, bytes]] = {}
        """By kind of beat: the session and the tag that it was last sent with."""
        self._status = m.Status(
            profile,
            protocol=PROTOCOL,
            edition=1,
            exact_sums=membership.limits.exact_sums,
            enrolment_key=membership.enrolment_key,
        )
        self._acknowledged = 0
        """The newest edition of the status that the coordinator has."""
        self._ask_every, self._quiet_beats = 1, 0
        """One heartbeat in so many asks for an echo, and so many are left before the next that does."""
        self._pulsed_s = self._round_heard_s = self._newcomer_until_s = -math.inf
        self._not_ready = self._lacks = self._over_budget = ""
        self._heartbeat_s, self._status_due_s = 30.0, 0.0
        self._silences = self._sessions = 0
        self._revision: int | None = None
        self._changes_s: tuple[float, float] | None = None
        """While examples are arriving: when the first and the last came."""
        self._clock_s: float | None = None
        self._stale = True
        self._round_models: list[BlobRef] = []

    @property
    def waiting_for(self) -> str:
        """Why this meter is in no round, or what went wrong in its last."""
        if self.stood_down:
            return self.stood_down
        refused = [reason for _, reason in self._library.refused.values()]
        idle = self._not_ready or self._over_budget or self.group_status.note
        return "; ".join(filter(None, [*refused, self._rounds.problem, idle]))

    @property
    def round_problem(self) -> str:
        """What went wrong in this meter's last round, if anything did."""
        return self._rounds.problem

    @property
    def state_tag(self) -> bytes:
        """Names the group status that this meter holds."""
        return self._status.state_tag

    @property
    def settled(self) -> bool:
        """Whether the coordinator has this meter's present status, and nothing is left to fetch."""
        return self.answered and not (self._silences or self._stale or self._library.fetching)

    @property
    def in_large_fleet(self) -> bool:
        """Whether the coordinator has so many meters that it answers only some of their beats."""
        return self._ask_every > 1

    def in_round(self, now: float) -> bool:
        """Whether a round may be waiting for this meter."""
        return now - self._round_heard_s < _IN_ROUND_S

    def connected(self) -> None:
        """The link has come back, and may have lost anything: ask for the present state."""
        self._status_due_s, self._quiet_beats = 0.0, 0
        if not self._link.is_open:
            self._link.reopen()

    def receive(self, frame: bytes, now: float) -> None:
        """Take in one frame. Call `tick` for the answers."""
        try:
            if frame.startswith(BEAT_FORMAT):
                self._link.receive_echo(frame)
                self._answered(now)
            elif received := self._link.receive(frame):
                self._handle(*received, now)
        except Rejected as error:
            self.rejections.note(error)

    def tick(self, now: float) -> list[bytes]:
        """Do whatever is due, training included, and return the frames to send."""
        if self._link.displaced and not self.stood_down:
            self._meet_copy(now)
        if self.stood_down:
            self._link.outbox.clear()
            return []
        self._link.tick(now)
        self._watch_examples(now)
        self._count_time(now)
        if self._stale:
            self._take_stock()
            self._stale = False
        if self._link.is_open:
            self._report(now)
            self._tell_once(LINKED, self.link)
            self._tell_once(REFUSING, self._refused_version())
            if want := self._library.want(now):
                self._link.send(want)
        frames, self._link.outbox = self._link.outbox, []
        return frames

    def pulse(self, now: float) -> list[bytes]:
        """Return a beat if one is overdue, as when `tick` is busy training. Call it from another thread."""
        due_s = max(self._status_due_s + self._heartbeat_s / 10, self._pulsed_s + self._heartbeat_s)
        if now < due_s or not (self._acknowledged and self.answered):
            return []
        self._pulsed_s = now
        return [self._link.beat(QUIET, self._status.state_tag)]

    def _answered(self, now: float) -> None:
        self._silences, self._quiet_beats = 0, self._ask_every - 1
        self._status_due_s = now + self._heartbeat_s if self._acknowledged == self._status.edition else now + _RETRY_S

    def _meet_copy(self, now: float) -> None:
        if now < self._newcomer_until_s:
            self.stood_down, self.answered = _STOOD_DOWN, False
            _log.error("%s", _STOOD_DOWN)
        else:
            _log.warning("another meter has used this one's keys; this one was here first, and takes its place back")
            self._restate(replace(self._status, copied=True))
            self._link.reopen()

    def _restate(self, status: m.Status) -> None:
        if status != self._status:
            self._status, self._status_due_s = replace(status, edition=status.edition + 1), 0.0

    def _handle(self, message: m.Message, newest: bool, now: float) -> None:
        self._silences = 0
        if isinstance(message, m.Call | m.SumMessage):
            self._round_heard_s = now
        match message:
            case m.State() if newest:
                self._take_state(message, now)
            case m.Call() if newest:
                self._rounds.called(message)
                self._library.hurry()
                if self._rounds.awaits_outcome:
                    self._status_due_s = 0.0  # The status asks for it.
                self._stale |= self._rounds.waiting_call is not None
            case m.Chunk():
                self._stale |= self._library.take(message, now)
            case m.Want():
                self._rounds.wanted(message)
            case m.SumMessage():
                self._stale |= isinstance(message, m.Outcome)
                self._rounds.instructed(message)
                self._stale |= isinstance(message, m.Relay) and self._budget.total != self._status.spent

    def _take_state(self, state: m.State, now: float) -> None:
        self.answered = True
        if self._link.came_after(m.State, m.Call):  # An older state would not know of the call.
            self._stale |= not self._rounds.still_called(state.round)
        self._budget.catch_up(state.spent, self._meter)
        self._stale |= self._budget.total != self._status.spent or self._rounds.waiting_call is not None
        # The coordinator sets the pace, but only within bounds.
        self._heartbeat_s = min(max(state.heartbeat_s, 1.0), 3600.0)
        self._ask_every = min(max(state.ask_every, 1), 100)
        self._acknowledged = state.edition
        self._answered(now)
        if state.standing is not None:
            self.group_status, self._stale = state.standing, True
            self._status = replace(self._status, state_tag=state.tag)

    def _watch_examples(self, now: float) -> None:
        if (revision := self._source.revision()) != self._revision:
            self._revision = revision
            self._changes_s = (self._changes_s[0] if self._changes_s else now, now)
            self._stale |= self._status.ready
        if self._changes_s:
            first_s, last_s = self._changes_s
            if now - last_s >= self._settle_s or now - first_s >= _MOST_UNSETTLED_S:
                self._changes_s, self._stale = None, True

    def _count_time(self, now: float) -> None:
        if self._clock_s is None:
            self._clock_s = now
        elif now - self._clock_s >= _CLOCK_S:
            elapsed_s, self._clock_s, self._stale = now - self._clock_s, now, True
            self._record.add_running_time(elapsed_s)

    def _take_stock(self) -> None:
        """Install what has arrived, train if called, turn to the next download, and update the status."""
        library, call, header = self._library, self._rounds.waiting_call, self.group_status.header
        if call:  # They are kept after the round, since the next one often needs one of them.
            self._round_models = [call.model, *filter(None, [call.baseline])]
        called_for = [part for model in self._round_models for part in library.parts(model)]
        needed = list(called_for) if call else []
        # The coordinator's answer has brought the budget up to date.
        if call and self.answered and not self._rounds.awaits_outcome and library.has(needed):
            self._rounds.train(call, library.open)
        for slot, release in self._releases():
            judged = self.group_status.scoring and slot == SLOTS[0]
            library.install(slot, release, self._trainer.objection if judged else None)
            needed += library.parts(release.ref)
        needed += header.files.values() if header else ()
        library.fetch_first_missing(needed)
        if header is not None:
            library.keep_only(needed + called_for)
        self._restate(self._present_status())

    def _releases(self) -> list[tuple[str, m.Release]]:
        """Return the published models that this meter should hold, each after its slot."""
        offered = zip(SLOTS, (self.group_status.model, self.group_status.student), strict=True)
        return [(slot, release) for slot, release in offered if release]

    def _present_status(self) -> m.Status:
        news = self._news()
        # Keyed, so that the coordinator can see that the examples have changed, but cannot guess how.
        revision = hashlib.blake2b(news.encode(), digest_size=8, key=self._salt).digest() if news else b""
        supply = self._status.supply or (self._source.supply() if news else 0)
        model, student = (installed[0] if installed else 0 for installed in map(self._store.installed, SLOTS))
        return replace(
            self._status,
            epoch=self.group_status.header.epoch if self.group_status.header else "",
            ready=news is not None,
            revision=revision,
            supply=supply,
            lacks=self._lacks,
            model=model,
            student=student,
            budget=self._budget.left,
            spent=self._budget.total,
        )

    def _news(self) -> str | None:
        """Return `Trainer.news`; or None if this meter is not ready for a round, having noted why."""
        header, cost = self.group_status.header, self.group_status.cost
        self._not_ready = self._lacks = ""
        self._over_budget = self._budget.refusal(cost) if cost < math.inf else ""
        if header is None:
            return None
        try:
            if self.group_status.protocol < PROTOCOL:
                raise Refusal(_OLD_COORDINATOR)
            if self.group_status.enrolment_key != self._status.enrolment_key:
                raise Refusal(_OTHER_KEY)
            if not self._library.has(header.files.values()):
                raise Refusal("this meter is fetching its encoder and the public set")
            if self._changes_s:
                raise Refusal("new examples are still arriving")
            return self._trainer.news(header, self.group_status)
        except Refusal as reason:
            self._not_ready = str(reason)
            if isinstance(reason, PluginError):  # The other reasons are the household's own business.
                self._lacks = str(reason)[: m.LONGEST_LACK]
                if self._lacks != self._status.lacks:
                    _log.warning("this meter takes no part in the fleet's rounds: %s", reason)
            return None

    def _refused_version(self) -> bytes:
        for slot, release in self._releases():
            if self._library.has_refused(slot, release):
                return release.version.to_bytes(8, "big")
        return b""

    def _tell_once(self, kind: int, tag: bytes) -> None:
        """Send a beat once the coordinator knows the session, and again in each new session or connection."""
        if tag and self._acknowledged and self._told.get(kind) != (told := (self._sessions, self.link + tag)):
            self._told[kind] = told
            self._link.outbox.append(self._link.beat(kind, tag))

    def _report(self, now: float) -> None:
        """Send the status if it is news, and otherwise a heartbeat, when one is due."""
        if self._sessions != self._link.sessions:
            self._sessions, self._status_due_s, self._silences = self._link.sessions, 0.0, 0
            self._newcomer_until_s, self._acknowledged = now + _NEWCOMER_S, 0
        if now < self._status_due_s:
            return
        if self._silences >= _SILENCES:
            self.answered = False
            self._link.reopen()
            return
        rounds = self._rounds
        at_rest = self._acknowledged == self._status.edition and not (rounds.unsettled or rounds.waiting_call)
        if at_rest and self._quiet_beats:
            self._quiet_beats, self._status_due_s = self._quiet_beats - 1, now + self._heartbeat_s
            self._link.outbox.append(self._link.beat(QUIET, self._status.state_tag))
            return
        self._silences, self._quiet_beats = self._silences + 1, 0
        self._status_due_s = now + _RETRY_S * self._silences
        if at_rest:
            self._link.outbox.append(self._link.beat(ASKING, self._status.state_tag))
        else:
            self._link.send(replace(self._status, unsettled=tuple(rounds.unsettled)))
