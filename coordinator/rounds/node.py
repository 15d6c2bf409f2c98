"""The coordinator's side of the whole protocol: frames and the time go in, frames come out.

    receive -> sessions -> a status or a heartbeat: answer with the group's status, which names its models
                        -> a request for a file: answer with a chunk
                        -> a message of a secure sum: hand it to its round
    tick    -> advance the rounds, and now and then *survey* the meters: let each method's scheduler start what is due

A method's scheduler and a group are made when the first meter that needs them appears. The meter's side is
`edge_sdk.fleet.node`.
"""

import hashlib
import logging
import math
import time
from collections import Counter
from dataclasses import replace

from coordinator.config.settings import FleetSettings
from coordinator.rounds import retraining
from coordinator.rounds.global_model import GlobalModel
from coordinator.rounds.presence import Peer, Presence
from coordinator.rounds.round import Round
from coordinator.rounds.scheduler import Scheduler
from coordinator.rounds.sessions import Sessions
from coordinator.store import FleetStore
from coordinator.store.registry import STUDENT, Version
from coordinator.training.catalogue import Catalogue
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.profile import Profile
from edge_sdk.core.sums import PROTOCOL
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.beats import ASKING, BEAT_FORMAT, LINKED, REFUSING, WILL, Beat
from edge_sdk.protocol.errors import Rejected, Rejections
from edge_sdk.protocol.transfer import check_want
from firmware_bridge.core.errors import Refusal, StoreError

_LOOK_EVERY_S = 0.25
_SURVEY_S_A_METER = 5e-5  # A survey visits every meter, so a large fleet has them less often: 100,000 every 5 s.
_IDLE_SURVEY_S_A_METER, _LONGEST_IDLE_S = 3e-3, 60.0  # Between surveys while no meter has changed.
_SMALL_FLEET = 1000  # In a larger one, only one beat in `_ASK_EVERY` is echoed.
_ASK_EVERY = 4
_REFUSAL_STANDS_S = 300.0  # An encoder that could not be fetched is tried again after this.
_MOST_REFUSALS = 256
_MOST_UNSETTLED = 16
UPGRADE = "this meter's release is too old for the fleet's private sums; upgrade edge-sdk, and it needs no new invite"

_UNTRAINED = "this fleet does not train meters of watts, so this one shares nothing"
_log = logging.getLogger(__name__)


class CoordinatorNode:
    """The whole fleet's side of the protocol. `now` is any clock that never steps back."""

    def __init__(self, store: FleetStore, settings: FleetSettings, catalogue: Catalogue, now: float) -> None:
        self._store, self._settings, self._catalogue = store, settings, catalogue
        self.started_s = time.time()
        """Traffic and refusals count from this Unix time."""
        self.presence = Presence(settings.fleet.heartbeat_s)
        self.sessions = Sessions(store, self.presence)
        self.rejections = Rejections()
        self.schedulers: dict[str, Scheduler] = {}
        self._told: dict[Profile, tuple[bytes, m.GroupStatus]] = {}
        """What each kind of meter that is online has been told, after its tag."""
        self._refusals: dict[Profile, tuple[float, str]] = {}
        """Until when a kind of meter is refused, and why."""
        self._enrolment_key = b""
        """The one that most meters are under. They would refuse a sum with any other, so only they are called."""
        self._versions: dict[str, Version] = {}
        self._spent: dict[bytes, float] = {}
        """The meters' new privacy totals, until the next tick stores them."""
        self._marks: tuple[int, ...] = ()
        """The store's counts of revocations and of versions, which show that another process has added one."""
        self._look_s = self._surveyed_s = -math.inf
        self._surveyed: object = None
        store.adopt(settings)
        for progress in store.progress.all():
            if any(self._method(entry.profile) == progress.method for entry in progress.groups.values()):
                self._scheduler(progress.method, now)
        for key, journal in store.rounds.interrupted().items():
            self._scheduler(key.method, now).resume(key, journal, now)

    def connected(self) -> None:
        """The link has come up, perhaps with meters on it that know nothing of this run."""
        self.sessions.knock()

    def receive(self, frame: bytes, now: float) -> None:
        """Take in one frame. Call `tick` for the answers."""
        try:
            if frame.startswith(BEAT_FORMAT):
                self._answer_beat(*self.sessions.receive_beat(frame, now))
            elif received := self.sessions.receive(frame, now):
                self._handle(*received, now)
        except Rejected as error:
            self.rejections.note(error)

    def tick(self, now: float) -> list[tuple[bytes, bytes]]:
        """Do whatever is due, and return the frames to send, each after its meter."""
        if self._spent:  # Before the vectors that cost it can be opened.
            self._store.roster.note_spent(self._spent)
            self._spent = {}
        for scheduler in self.schedulers.values():
            if scheduler.tick(now):
                self._look_s = self._surveyed_s = -math.inf
        if now >= self._look_s:
            self._look_s = now + _LOOK_EVERY_S
            self._follow_store()
            self.presence.expire(now)
            self.sessions.tick(now)
            for running in self._rounds():
                running.give_up_on(lambda meter: self._gone(meter, now), now)
            if self._survey_due(now):
                self._survey(now)
        frames, self.sessions.outbox = self.sessions.outbox, []
        return frames

    def online(self, peer: Peer, now: float) -> bool:
        """Whether a meter has been heard lately."""
        return self.presence.online(peer, now)

    @property
    def to_distil(self) -> list[str]:
        """Those of `encoder` and `student` that a meter which is online would be given."""
        profiles, wanted = self._told, []
        if retraining.METHOD in map(self._method, profiles) and retraining.can_retrain(self._store):
            wanted.append("encoder")
        awaited = STUDENT not in self._versions and any(profile.encoder == STUDENT for profile in profiles)
        if awaited or any(map(self._takes_student, profiles)):
            wanted.append("student")
        return wanted

    def _takes_student(self, profile: Profile) -> bool:
        if profile.signature == "power":
            return False
        scheduler = self.schedulers.get(self._method(profile))
        if scheduler is None or scheduler.model.method.wants_student:
            return True
        return self._release(scheduler.model.name, scheduler.model.group_for(profile)) is None

    def _gone(self, meter: bytes, now: float) -> bool:
        """A meter that has not yet been heard, or has only just left, may be on its way back from a restart."""
        peer = self.sessions.peers.get(meter)
        return peer is not None and peer.status is not None and self.presence.silent(peer, now)

    def _survey_due(self, now: float) -> bool:
        meters, state = len(self.sessions.peers), (self.presence.changes, self._marks)
        wait_s = _SURVEY_S_A_METER * meters
        if (
            state == self._surveyed
            and not any(each.busy for each in self.schedulers.values())
            and meters > _SMALL_FLEET
        ):
            wait_s = min(_IDLE_SURVEY_S_A_METER * meters, _LONGEST_IDLE_S)
        if now - self._surveyed_s < wait_s:
            return False
        self._surveyed_s, self._surveyed = now, state
        return True

    def _answer_beat(self, peer: Peer, beat: Beat) -> None:
        if peer.status is None or beat.kind == WILL:
            return
        if beat.kind == LINKED:
            peer.link = beat.tag
        elif beat.kind == REFUSING:
            peer.refused = int.from_bytes(beat.tag, "big")
            self.presence.changed(peer)
        elif beat.tag != self._group_status_of(peer.status)[0]:
            self._tell(peer)
        elif beat.kind == ASKING:
            self.sessions.echo(peer, beat)
        if beat.kind == ASKING:
            self._remind(peer.member.id)

    def _handle(self, peer: Peer, message: m.Message, sequence: int, now: float) -> None:
        meter = peer.member.id
        if isinstance(message, m.Status | m.Masked) and peer.spent < message.spent < math.inf:
            peer.spent = self._spent[meter] = message.spent
        if isinstance(message, m.Status):
            if sequence > peer.status_sequence:
                self._greet(peer, message, now, returned=not peer.status_sequence)
                peer.status_sequence = sequence
        elif isinstance(message, m.Want):
            check_want(message, self._store.blobs.size(message.digest))
            data = self._store.blobs.read(message.digest, message.start, message.length)
            self.sessions.send(meter, m.Chunk(message.digest, message.start, data))
        elif isinstance(message, m.SumMessage | m.Chunk):
            for running in self._rounds():
                running.receive(meter, message, now)
        else:
            raise Rejected("unexpected", f"{type(message).__name__} from a meter")

    def _greet(self, peer: Peer, status: m.Status, now: float, returned: bool) -> None:
        meter, rounds = peer.member.id, self._rounds()
        status = replace(status, profile=self.served_as(status.profile))
        if status == peer.status:  # It repeats itself only if our answer was lost, and perhaps more with it.
            returned = True
        else:
            self.presence.changed(peer)
        peer.status = status
        peer.group = self._admit(status.profile, now) if status.protocol >= PROTOCOL else ""
        self._tell(peer, status.state_tag)
        for key in status.unsettled[:_MOST_UNSETTLED]:  # Sums whose end it has missed.
            if all(key.round != running.key.id for running in rounds):
                spent = self._store.rounds.spent(key.round, key.name, meter)
                self.sessions.send(meter, m.Outcome(key.round, key.name, spent))
        if returned:
            self._remind(meter)

    def _remind(self, meter: bytes) -> None:
        for running in self._rounds():
            running.remind(meter)

    def _admit(self, profile: Profile, now: float) -> str:
        """Return a profile's group, making it if need be; or nothing, with the reason kept for the meter."""
        if not self._method(profile) or self._refusals.get(profile, (-math.inf,))[0] > now:
            return ""
        self._refusals.pop(profile, None)
        try:
            with naming_extras():
                scheduler = self._scheduler(self._method(profile), -math.inf)
                model = scheduler.model
                if (group := model.group_for(profile)) not in model.progress.groups:
                    if scheduler.rounds and model.outdated:  # It must not be loaded again in mid-round.
                        return ""
                    model.add_group(profile)
                    self._follow_store()  # The group may have a model already, and the first answer must name it.
                    _log.info("serving %s with %s", group, model.name)
                return group
        except StoreError:
            raise
        except Refusal as refusal:
            if len(self._refusals) < _MOST_REFUSALS:
                _log.warning("cannot serve %s: %s", profile.group, refusal)
            else:
                del self._refusals[next(iter(self._refusals))]
            self._refusals[profile] = (now + _REFUSAL_STANDS_S, f"the fleet cannot serve this meter: {refusal}")
            return ""

    def _scheduler(self, method: str, started_s: float) -> Scheduler:
        if method not in self.schedulers:
            model = GlobalModel(method, self._store, self._settings, self._catalogue)
            self.schedulers[method] = Scheduler(model, self._store, self.sessions, self._settings.fleet, started_s)
        return self.schedulers[method]

    def _rounds(self) -> list[Round]:
        return [running for scheduler in self.schedulers.values() for running in scheduler.rounds]

    def _follow_store(self) -> None:
        """Take up the revocations and versions that are new in the store, from here or from other commands."""
        store = self._store
        if (marks := (store.roster.revocations, store.registry.latest)) != self._marks:
            if marks[:1] != self._marks[:1]:
                self.sessions.forget_revoked()
            self._marks = marks
            self._versions = {version.track: version for version in store.registry.in_use()}

    def _survey(self, now: float) -> None:
        """Start the rounds that are due, and tell the meters what has changed."""
        present: dict[Profile, list[Peer]] = {}
        for peer in self.sessions.peers.values():
            if peer.status is not None and peer.status.protocol >= PROTOCOL and self.online(peer, now):
                present.setdefault(peer.status.profile, []).append(peer)
        keys = Counter(peer.status.enrolment_key for peers in present.values() for peer in peers if peer.status)
        self._enrolment_key = max(sorted(keys), key=keys.__getitem__, default=self._enrolment_key)
        for method, scheduler in self.schedulers.items():
            if not scheduler.full:
                self._consider(scheduler, {p: peers for p, peers in present.items() if self._method(p) == method}, now)
        before, self._told = self._told, {}
        for profile, peers in present.items():
            if self.group_status(profile)[0] != before.get(profile, (b"",))[0]:
                for peer in peers:
                    self._tell(peer)
        for running in self._rounds():
            running.tick(now)

    def _consider(self, scheduler: Scheduler, present: dict[Profile, list[Peer]], now: float) -> None:
        scheduler.model.refresh()
        online: dict[str, list[Peer]] = {}
        for profile, peers in present.items():
            if group := self._admit(profile, now):
                for peer in peers:
                    if peer.group != group:
                        peer.group = group
                        self.presence.changed(peer)
                called = (peer for peer in peers if peer.status and peer.status.enrolment_key == self._enrolment_key)
                online.setdefault(group, []).extend(called)
        scheduler.consider(online, now)

    def _method(self, profile: Profile) -> str:
        return self._settings.method_for(profile.signature)

    def refusal(self, profile: Profile) -> str:
        """Return why a kind of meter cannot be served, if it cannot."""
        return self._refusals.get(profile, (0, ""))[1][:1000]

    def served_as(self, profile: Profile) -> Profile:
        """Return a meter's profile or, if it has chosen nothing, the fleet's usual one."""
        return self._store.usual_profile if profile == Profile() else profile

    def group_status(self, profile: Profile) -> tuple[bytes, m.GroupStatus]:
        """Return what the fleet holds for a kind of meter, after a tag that changes with it."""
        if profile not in self._told:
            status = self._describe(profile)
            self._told[profile] = (hashlib.sha256(repr(status).encode()).digest()[:8], status)
        return self._told[profile]

    def _describe(self, profile: Profile) -> m.GroupStatus:
        method = self._method(profile)
        scheduler = self.schedulers.get(method)
        student = self._release(STUDENT, STUDENT) if self._takes_student(profile) else None
        if scheduler is None or (group := scheduler.model.group_for(profile)) not in scheduler.model.progress.groups:
            return m.GroupStatus(student=student, note=self.refusal(profile) if method else _UNTRAINED)
        header, release = scheduler.model.header(group), self._release(method, group)
        note = scheduler.notes.get(group, "")
        return m.GroupStatus(
            header, release, student, note, PROTOCOL, scheduler.scoring, scheduler.cost, self._enrolment_key
        )

    def _group_status_of(self, status: m.Status) -> tuple[bytes, m.GroupStatus]:
        if status.protocol < PROTOCOL:
            return b"outdated", m.GroupStatus(note=UPGRADE)
        return self.group_status(status.profile)

    def _release(self, method: str, group: str) -> m.Release | None:
        version = self._versions.get(method)
        return m.Release(version.number, version.models[group]) if version and group in version.models else None

    def _tell(self, peer: Peer, known_tag: bytes = b"") -> None:
        assert peer.status is not None
        meter, (tag, group_status) = peer.member.id, self._group_status_of(peer.status)
        training = next((each.key.id for each in self._rounds() if each.awaits_training(meter)), b"")
        heartbeat_s = self._settings.fleet.heartbeat_s
        ask_every = _ASK_EVERY if len(self.sessions.peers) > _SMALL_FLEET else 1
        news = None if tag == known_tag else group_status
        self.sessions.send(meter, m.State(tag, heartbeat_s, news, training, peer.status.edition, ask_every, peer.spent))
