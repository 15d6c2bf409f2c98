"""One meter or plug: its latest watts, whether they still hold, and why not.

Some devices report on a beat and others only on change, so silence means different things. A reading stops holding:

- at once, when the device goes offline or says `unavailable`;
- on a beat, after five missed reports: at least 15 s, and for a slow device 11 minutes or two reports;
- on change, after 11 minutes; but a phase under 20 W holds for six hours while the others report;
- for one phase, when the others have repeated unchanged values five times without it, and for at least 10 s;
- for a plug, after six hours, unless it is online or under 20 W.

A reading that the broker has retained is of unknown age. It counts only for a plug that is online, or beside a phase
that has reported since.
"""

import json
import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from edge_sdk.io.mqtt import Retained
from edge_sdk.sensing.feeds.payloads import AmbiguousChannels, NoPower, PayloadReader, Unavailable, switch_state
from edge_sdk.sensing.feeds.plausibility import Scale, SpikeFilter, TotalCheck, scale_of
from edge_sdk.sensing.feeds.spec import Address, FeedSpec

SILENCE_S = 660.0
"""How long a device of unknown pace is waited for. Tasmota reports every five minutes, and one report may be lost."""

_LONGEST_HOLD_S = 6 * 3600.0
"""For a device that reports only on change."""
_MISSED_REPORTS = 5
_LEAST_SILENCE_S, _LEAST_LAG_S = 15.0, 10.0
"""Before a device with a steady period counts as silent, and before one phase does while the others go on."""
_IDLE_W = 20.0
_LONGEST_PERIOD_S = 3600.0
_UNKNOWN_PERIOD_S = 10.0
_ALL_CHANNELS_S = 65.0
"""A Shelly reports each clamp on its own, and every one of them within a minute."""
_log = logging.getLogger(__name__)


class Feed:
    """One device. Topics between commas, such as three phases, are added.

    Args:
        spec: `KIND:TOPIC[,TOPIC...][,field=a.b.c][,unit=kW]`.
        plug: Whether it measures one appliance. A plug's reading holds until it changes.
        clock: Gives seconds that never go back.

    Raises:
        SettingError: `spec` is not understood.
    """

    def __init__(self, spec: str, *, plug: bool = False, clock: Callable[[], float] = time.monotonic) -> None:
        self._spec, self._plug, self._clock = FeedSpec.parse(spec), plug, clock
        self.kind = self._spec.kind
        self._parts = [_AddressState(address, self._spec, plug) for address in self._spec.addresses]
        self._check = TotalCheck()

    @property
    def topics(self) -> tuple[str, ...]:
        """What to subscribe to: the readings, and where the device says whether it is online."""
        addresses = self._spec.addresses
        named = (topic for each in addresses for topic in (*each.signs, each.presence, each.bridge))
        return tuple(dict.fromkeys(filter(None, named)))

    @property
    def unheard(self) -> list[str]:
        """The topics of readings on which nothing at all has come."""
        return [part.address.topic for part in self._parts if not part.has_spoken]

    @property
    def is_about_to_report(self) -> bool:
        """Whether the device is known to be there, and has only not sent its power yet."""
        waiting = [part for part in self._parts if part.watts is None or self._awaits_channels(part)]
        return bool(waiting) and all(part.is_there and not part.fault for part in waiting)

    def read(self, topic: str, payload: bytes) -> float | None:
        """Take in a message.

        Args:
            topic: Its topic, which may be another device's.
            payload: Its content. A `Retained` one is of unknown age.

        Returns:
            The device's watts if the message was about them and they are now known, and otherwise None.
        """
        concerned = [part.read(topic, payload, self._clock()) for part in self._parts]
        if not any(concerned):
            return None
        if not self._plug and (watts := self._sum()) is not None:
            scales = [part.scale for part in self._parts]
            self._check.take(self._clock(), watts, scales)
        return self.watts()

    def watts(self) -> float | None:
        """Return the power now.

        Returns:
            Watts, or None if any part of the device has not reported, is offline or has fallen silent, or if
            its readings cannot be a house's watts.
        """
        return None if self._check.objection else self._sum()

    @property
    def is_on(self) -> bool | None:
        """What a plug's topic last said, if it says on and off in place of watts."""
        return self._parts[0].is_on

    @property
    def period_s(self) -> float:
        """The usual seconds from one report to the next."""
        return min(part.usual_wait_s for part in self._parts)

    @property
    def heard_s(self) -> float:
        """When any part of the device last sent something, by the feed's clock."""
        return max(part.heard_s for part in self._parts)

    def _sum(self) -> float | None:
        values = [self._held(part) for part in self._parts]
        if None in values or not (self._plug or any(part.heard_s > -math.inf for part in self._parts)):
            return None
        return sum(value or 0.0 for value in values)

    def forget(self) -> None:
        """Drop every reading, as when the broker was away and changes may have been missed."""
        for part in self._parts:
            part.forget()

    def problem(self) -> str:
        """Say why the power is not known.

        Returns:
            The cause and what to do about it, or nothing if the power is known.
        """
        if self.watts() is not None or self.is_on is not None:
            return ""
        if self._sum() is not None:
            return f"the topic {self._parts[0].address.topic} {self._check.objection}"
        part = next((part for part in self._parts if self._held(part) is None), self._parts[0])
        topic, silent_s = part.address.topic, self._clock() - part.heard_s
        if part.online is False:
            return f"the device on {topic} is offline; check its power and its network"
        if part.fault:
            return f"the message on {topic} {part.fault}"
        if self._awaits_channels(part):
            return f"only one clamp has reported on {topic}; wait a minute for the others, or name it with ,field="
        if part.watts is not None and silent_s < math.inf:
            rest = " while the other phases go on, so the total is unknown" if self._lags(part) else ""
            return f"the topic {topic} has fallen silent{rest}; check the device"
        if part.watts is not None:
            return f"the topic {topic} holds only an old reading that the broker kept; check the device"
        pace = "; Tasmota reports every 5 minutes unless TelePeriod is set lower" if self.kind == "tasmota" else ""
        if part.is_there:
            return f"the device on {topic} is there, but has not yet reported its power{pace}"
        return f"nothing has come on {topic}; check the topic's spelling, and that this user may read it{pace}"

    def doubts(self) -> list[str]:
        """Say how the readings may be misunderstood.

        Returns:
            A sentence for each doubt, with the option that settles it.
        """
        doubts = []
        for part in () if self._spec.fields else self._parts:
            for topic, reader in part.readers.items():
                if len(reader.paths) == 3:
                    cause = f"the topic {topic} has {', '.join(reader.paths)}, which are added as phases"
                    doubts.append(f"{cause}; choose with ,field=NAME")
        return doubts + self._check.doubts()

    def _awaits_channels(self, part: "_AddressState") -> bool:
        paths = [path for reader in part.readers.values() for path in reader.paths]
        is_one_clamp = len(paths) == 1 and paths[0].startswith("em1:") and not self._spec.fields
        return is_one_clamp and self._clock() - part.first_s < _ALL_CHANNELS_S

    def _held(self, part: "_AddressState") -> float | None:
        """Return a part's last reading while it holds."""
        if (watts := part.watts) is None or self._awaits_channels(part):
            return None
        is_idle = abs(watts) < _IDLE_W
        if part.heard_s == -math.inf:  # The broker kept it, and only the device's presence can vouch for it.
            return watts if part.online or (is_idle and not self._plug and not self._lags(part)) else None
        if self._plug:
            patience_s = math.inf if part.online or is_idle else _LONGEST_HOLD_S
        elif self._lags(part):
            return None
        elif part.period_s is not None or (part.is_regular and len(self._parts) == 1):
            wait_s = part.longest_wait_s
            patience_s = max(_LEAST_SILENCE_S, min(_MISSED_REPORTS * wait_s, max(SILENCE_S, 2.2 * wait_s)))
        else:
            others = any(self._clock() - other.heard_s < SILENCE_S for other in self._parts)
            patience_s = _LONGEST_HOLD_S if is_idle and others else max(SILENCE_S, 1.2 * part.longest_wait_s)
        return watts if self._clock() - part.heard_s < patience_s else None

    def _lags(self, part: "_AddressState") -> bool:
        """Whether another phase, which reports even when nothing changes, has long gone on without this one."""
        return any(
            other.heard_s - part.heard_s > max(_LEAST_LAG_S, _MISSED_REPORTS * other.period_s, 2 * part.longest_wait_s)
            for other in self._parts
            if other.period_s is not None
        )


class _AddressState:
    """One address's latest reading."""

    def __init__(self, address: Address, spec: FeedSpec, plug: bool) -> None:
        self.address, self._plug = address, plug
        self.is_on: bool | None = None
        self.readers = {topic: PayloadReader(spec.fields) for topic in address.signs}
        self.online: bool | None = None
        self.has_spoken = False
        self.heard_s = -math.inf
        """When the device itself last sent something."""
        self.fault = ""
        self.first_s = math.inf
        """When it first sent a reading."""
        self.scale = Scale(1.0, is_known=False)
        self._spec = spec
        self._filters = {topic: SpikeFilter() for topic in address.signs}
        self._values: dict[str, float] = {}
        self._waits: deque[tuple[float, bool]] = deque(maxlen=50)
        """The seconds before each recent report, and whether it only repeated the one before."""
        self._warned = False

    @property
    def watts(self) -> float | None:
        """The last reading. DSMR Reader may leave out the returned power of a house that never exports."""
        known = self._values and (self.address.either or self.address.topic in self._values)
        return sum(self._values.values()) if known else None

    @property
    def is_there(self) -> bool:
        return bool(self.online) or self.heard_s > -math.inf

    @property
    def longest_wait_s(self) -> float:
        """Among many waits, the very longest may have been an outage, and is passed over."""
        waits_s = sorted(wait_s for wait_s, _ in self._waits) or [0.0]
        return waits_s[-2] if len(waits_s) >= 10 else waits_s[-1]

    @property
    def usual_wait_s(self) -> float:
        return statistics.median([wait_s for wait_s, _ in self._waits] or [_UNKNOWN_PERIOD_S])

    @property
    def is_regular(self) -> bool:
        """Whether the reports keep to a beat, as those of a device that reports only on change do not."""
        is_polled = not any(reader.sends_changes for reader in self.readers.values())
        return is_polled and len(self._waits) >= 3 and self.longest_wait_s < 2.5 * self.usual_wait_s

    @property
    def period_s(self) -> float | None:
        """The seconds between reports, if they come even when nothing has changed."""
        return self.longest_wait_s if sum(repeated for _, repeated in self._waits) >= 3 else None

    def read(self, topic: str, payload: bytes, now_s: float) -> bool:
        """Take in a message, and return whether it was about this part's power."""
        if topic in (self.address.presence, self.address.bridge):
            if (online := _says_online(payload)) is False:
                self.forget()
            if online is False or (online and topic == self.address.presence):
                self.online = online
            return bool(online) and self.watts is not None
        if topic not in self.readers:
            return False
        self.has_spoken, self.is_on = True, None
        if self._plug and self._spec.is_switch:
            self.is_on = switch_state(payload, self._spec.fields)
            self.fault = "says neither on nor off" if self.is_on is None else ""
            return False
        try:
            value = self.readers[topic].read(payload)
            if value is not None:
                self.scale = scale_of(self._spec, topic, self.readers[topic].paths)
        except Unavailable:
            self._values.clear()
            self.fault = "says that there is no reading; check the sensor"
            return False
        except NoPower as fault:
            if self._plug and not self._values and (is_on := switch_state(payload, self._spec.fields)) is not None:
                self.is_on, self.fault = is_on, ""
                return False
            if isinstance(fault, AmbiguousChannels):
                self._values.clear()
            if not self._warned:
                _log.warning("the message on %s %s", topic, fault)
            self._warned, self.fault = True, "" if self._values else str(fault)
            return False
        watts = None
        if value is not None:
            watts = self._filters[topic].filtered(value * self.scale.factor) * self.address.signs[topic]
            if math.isnan(watts):
                self.fault = f"holds {value:g}, which is more than a house can draw; check the sensor, and the unit"
                return False
            self.first_s = min(self.first_s, now_s)
        if not isinstance(payload, Retained):
            if self.heard_s > -math.inf and now_s - self.heard_s < _LONGEST_PERIOD_S:
                repeated = watts == self._values.get(topic) and not self.readers[topic].sends_changes
                self._waits.append((now_s - self.heard_s, repeated and watts is not None))
            self.heard_s, self.online = now_s, self.online or None
        elif self.heard_s > -math.inf:
            return False
        if watts is not None:
            self._values[topic], self.fault = watts, ""
        return watts is not None

    def forget(self) -> None:
        self._values.clear()
        self.is_on = None
        self.heard_s, self.first_s, self.online, self.fault = -math.inf, math.inf, None, ""
        for reader in self.readers.values():
            reader.forget()


def _says_online(payload: bytes) -> bool | None:
    """Tasmota and ESPHome write a word, Shelly `true` or `false`, and Zigbee2MQTT `{"state": "online"}`."""
    word = payload[:200].decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError):
        word = str(json.loads(word)["state"])
    return {"online": True, "true": True, "offline": False, "false": False}.get(word.strip().lower())
