"""What Home Assistant is told, through its MQTT discovery: power, energy, cost, ON and OFF, ended uses and problems.

Each entity is announced by a retained message on `homeassistant/COMPONENT/NODE/ID_QUANTITY/config`, and withdrawn by an
empty one. All the quantities of an appliance then share one JSON message on `edge-sdk/NODE/ID`. `home_broker` owns the
connection.
"""

import hashlib
import json
import math
import re
import secrets
from datetime import datetime
from typing import Any

from edge_sdk.app.household import Household
from edge_sdk.app.status import is_current
from edge_sdk.core.names import CHARGED, EXPORTED, GENERATED, IMPORTED, REMAINDER, TOTAL
from edge_sdk.io.mqtt import Connection
from edge_sdk.ledger.alerts import Alert
from edge_sdk.ledger.periods import day_around
from edge_sdk.ledger.uses import Use
from firmware_bridge.core.names import name_key

BIRTH_TOPIC = "homeassistant/status"
_EVERY_S = 5.0
_CODES = {"€": "EUR", "£": "GBP"}
_PROBLEMS = {"left_on": "Appliance left on", "fridge_stopped": "Fridge stopped", "always_on_rose": "Always-on load"}
_SENSORS: dict[str, tuple[str, dict[str, Any]]] = {
    "power": ("sensor", {"device_class": "power", "unit_of_measurement": "W", "state_class": "measurement"}),
    # With `total_increasing`, any fall would be booked as a new meter and all of its energy counted again.
    "energy": ("sensor", {"device_class": "energy", "unit_of_measurement": "kWh", "state_class": "total"}),
    "running": ("binary_sensor", {"device_class": "running"}),
    # Today's, which starts again at the house's midnight.
    "cost": (
        "sensor",
        {"device_class": "monetary", "state_class": "total", "last_reset_value_template": "{{ value_json.midnight }}"},
    ),
    "price": ("sensor", {"state_class": "measurement"}),
    "problem": (
        "binary_sensor",
        {"device_class": "problem", "json_attributes_template": "{{ value_json.details | tojson }}"},
    ),
    "use": ("event", {"event_types": ["ended"]}),
}
_USES_EVERY_S, _ALERTS_EVERY_S = 30.0, 600.0
_NEWS_S = 3600.0  # A use that ended earlier, and is found only by hindsight or by a new label, is no news.


def object_id(appliance: str) -> str:
    """Return an id that is safe in a topic, the same for every spelling, and different for every name."""
    key = name_key(appliance)
    return f"{re.sub('[^a-z0-9]', '', key)[:24]}_{hashlib.sha256(key.encode()).hexdigest()[:8]}"


class Assistant:
    """Keeps Home Assistant's entities in step with the household's appliances.

    It publishes only saved counters, so Home Assistant never sees one fall or start from zero. It remembers what it
    has announced, and withdraws the entities of a name that is gone, even if that happened while it was stopped.

    Attributes:
        availability_topic: Where `online` and `offline` go. Give the connection a will on it.
        topics: What the connection must subscribe to. Pass what arrives to `hear`.
    """

    def __init__(self, household: Household) -> None:
        self._household = household
        db = self._db = household.store.db
        self._node = db.get("assistant_node") or f"edge_sdk_{secrets.token_hex(4)}"
        db.set("assistant_node", self._node)
        self.availability_topic = f"edge-sdk/{self._node}/status"
        self.topics = [BIRTH_TOPIC, f"homeassistant/+/{self._node}/+/config"]
        self._listed = set(db.get("assistant_entities", []))
        """The discovery topics of all entities that Home Assistant may still have."""
        self._sent: dict[str, str] = {}
        """What each discovery topic was last sent; empty for an entity that was withdrawn."""
        self._restarted = False
        """Whether Home Assistant has said that it is back, and has not been told everything since."""
        self._told_s = -_EVERY_S
        self._told_on: set[str] = set()
        self._tariffs, self._news = household.ledger.tariffs, _News(household)

    def start_over(self) -> None:
        """Announce everything again: the broker or Home Assistant has restarted."""
        self._sent.clear()

    def hear(self, topic: str, payload: bytes) -> None:
        """Take a message from the broker. Those on other topics than `topics` are ignored."""
        if (topic, payload) == (BIRTH_TOPIC, b"online"):
            self._restarted = True
            self.start_over()
        elif payload and topic not in self._sent and re.fullmatch(f"homeassistant/.+/{self._node}/.+/config", topic):
            # Retained from a run of which the store has no record, as after an upgrade or a restored backup.
            self._remember(self._listed | {topic})

    def tell(self, connection: Connection, steady_s: float) -> None:
        """Publish the states every few seconds, and at once when something has switched.

        Args:
            connection: To the household's broker.
            steady_s: A monotonic clock, in seconds.
        """
        on = set(self._household.latest.appliances_w)
        if self._sent and on == self._told_on and steady_s - self._told_s < _EVERY_S:
            return
        self._told_s, self._told_on = steady_s, on
        if not self._sent:
            connection.publish(self.availability_topic, "online", retain=True)
        ended = self._news.look(steady_s)
        states = self._states()
        configs: dict[str, str] = {}
        for (identifier, name), state in states.items():
            quantities = [quantity for quantity in state if quantity in _SENSORS]
            if "running" in state:
                quantities.append("use")
            configs.update(self._discovery(identifier, name, quantity) for quantity in quantities)
        self._announce(connection, configs)
        for (identifier, _), state in states.items():
            connection.publish(self._state_topic(identifier), json.dumps(state))
        for use in ended:
            start = datetime.fromtimestamp(use.start_s, self._household.zone).isoformat()
            event = {"event_type": "ended", "start": start, "length_s": use.length_s, "kwh": use.kwh, "cost": use.cost}
            connection.publish(self._state_topic(f"{object_id(use.appliance)}/use"), json.dumps(event))

    def _announce(self, connection: Connection, configs: dict[str, str]) -> None:
        self._remember(self._listed | set(configs))
        gone = sorted(self._listed - set(configs))
        for topic in gone if self._restarted else ():
            # Home Assistant may have been down when this was withdrawn. It then keeps the entity for ever, and
            # ignores a withdrawal unless it has discovered the entity since it started.
            identifier, _, quantity = topic.split("/")[-2].rpartition("_")
            if quantity in _SENSORS:
                connection.publish(*self._discovery(identifier, identifier.partition("_")[0], quantity))
        for topic, config in (dict.fromkeys(gone, "") | configs).items():
            if self._sent.get(topic) != config:
                connection.publish(topic, config, retain=True)
                self._sent[topic] = config
        if self._restarted and connection.connected:
            self._restarted = False
            self._remember(set(configs))

    def _remember(self, topics: set[str]) -> None:
        if topics != self._listed:
            self._db.set("assistant_entities", sorted(topics))
            self._listed = topics

    def _states(self) -> dict[tuple[str, str], dict[str, Any]]:
        """Return each state message, by its id and the name that Home Assistant shows."""
        household = self._household
        latest = household.latest
        usage = household.ledger.published([*household.history.appliances(), *latest.appliances_w])
        fresh = is_current(household, latest)
        watts = {name_key(name): amount for name, amount in latest.appliances_w.items()}
        grid_w, own_w = latest.power_w, latest.consumed_w - latest.power_w

        def state(power_w: float, energy_kwh: float) -> dict[str, Any]:
            return {"power": round(power_w, 1) if fresh else None, "energy": round(energy_kwh, 5)}

        # The sum of the appliances' counters would fall when one of them is withdrawn. The flows never do.
        total_kwh = usage.imported + usage.generated - usage.exported - usage.charged
        states = {
            (TOTAL, "Total"): state(latest.consumed_w, total_kwh),
            (REMAINDER, "Remainder"): state(latest.remainder_w, usage.remainder),
        }
        if usage.exported or usage.generated or usage.charged:
            states[IMPORTED, "Imported"] = state(max(grid_w, 0.0), usage.imported)
            states[EXPORTED, "Exported"] = state(max(-grid_w, 0.0), usage.exported)
            states[GENERATED, "Generated"] = state(max(own_w, 0.0), usage.generated)
        if usage.charged:
            states[CHARGED, "Charged"] = state(max(-own_w, 0.0), usage.charged)
        for name, kwh in usage.appliances.items():
            key = name_key(name)
            running = {"running": ("ON" if key in watts else "OFF") if fresh else None}
            states[object_id(name), name] = state(watts.get(key, 0.0), kwh) | running
        if self._tariffs.are_set:
            self._add_costs(states)
        for kind, name in _PROBLEMS.items():
            found = [alert for alert in self._news.alerts if alert.kind == kind]
            details = {
                "message": " ".join(each.message for each in found),
                "appliances": [each.appliance for each in found if each.appliance],
            }
            states[kind, name] = {"problem": "ON" if found else "OFF", "details": details}
        return states

    def _add_costs(self, states: dict[tuple[str, str], dict[str, Any]]) -> None:
        now_s, zone = self._household.now(), self._household.zone
        cost, minute = self._household.ledger.today(now_s).cost, int(now_s // 60)
        costs = {}
        if cost:
            costs = {object_id(name): amount for name, amount in cost.appliances.items()}
            costs |= {TOTAL: cost.total, REMAINDER: cost.remainder}
        midnight = datetime.fromtimestamp(day_around(now_s, zone)[0], zone).isoformat()
        for (identifier, _), state in states.items():
            if "running" in state or identifier in (TOTAL, REMAINDER):
                state |= {"cost": round(costs.get(identifier, 0.0), 4), "midnight": midnight}
        states[TOTAL, "Total"]["price"] = float(self._tariffs.prices(minute, minute + 1, 60).per_kwh[0])

    def _state_topic(self, identifier: str) -> str:
        return f"edge-sdk/{self._node}/{identifier}"

    def _discovery(self, identifier: str, name: str, quantity: str) -> tuple[str, str]:
        """Return the topic and the message that announce one entity."""
        component, kind = _SENSORS[quantity]
        config = {
            "name": f"{name} {quantity}",
            "unique_id": f"{self._node}_{identifier}_{quantity}",
            "state_topic": self._state_topic(identifier),
            "value_template": f"{{{{ value_json.{quantity} }}}}",
            "availability_topic": self.availability_topic,
            "device": {"identifiers": [self._node], "name": "Appliance meter", "model": "edge-sdk"},
        }
        if quantity in ("cost", "price"):
            currency = _CODES.get(self._tariffs.currency, self._tariffs.currency) or "¤"
            config["unit_of_measurement"] = f"{currency}/kWh" if quantity == "price" else currency
        elif quantity == "problem":
            config["json_attributes_topic"] = config["state_topic"]
        elif quantity == "use":  # An event's payload is JSON as it stands, on a topic of its own.
            config["state_topic"] = self._state_topic(f"{identifier}/use")
            del config["value_template"]
        return f"homeassistant/{component}/{self._node}/{identifier}_{quantity}/config", json.dumps(config | kind)


class _News:
    """Tells of each use once, even where hindsight later moves its start or its end."""

    def __init__(self, household: Household) -> None:
        self.alerts: list[Alert] = []
        """As they stood at the last look."""
        self._household, self._began_s = household, household.now()
        self._told_s: dict[str, float] = {}
        """When each appliance's last told use ended, by `name_key`."""
        self._uses_s = self._alerts_s = -math.inf

    def look(self, steady_s: float) -> list[Use]:
        """Bring `alerts` up to date when that is due, and return the uses that have ended since the last look."""
        if steady_s - self._alerts_s >= _ALERTS_EVERY_S:
            self._alerts_s, self.alerts = steady_s, self._household.alerts()
        if steady_s - self._uses_s < _USES_EVERY_S:
            return []
        self._uses_s, now_s, ended = steady_s, self._household.now(), []
        for use in reversed(list(self._household.uses(now_s - 86_400, now_s))):
            end_s, key = use.start_s + use.length_s, name_key(use.appliance)
            is_new = end_s > max(self._began_s, now_s - _NEWS_S) and use.start_s >= self._told_s.get(key, 0.0)
            if use.is_over and is_new:
                self._told_s[key] = end_s
                ended.append(use)
        return ended
