"""A connection to an MQTT broker that keeps itself up, and hands messages to the caller's thread.

paho speaks the protocol and runs the network loop. `Connection` adds what paho leaves to its user: moving between a
cluster's nodes, subscribing again, a bounded inbox, and saying in words why it is not connected. Meters, the
coordinator and the links to Home Assistant all use it.
"""

import logging
import os
import queue
import random
import re
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from firmware_bridge.core.errors import SettingError

KEEPALIVE_S = 60
SPREAD_S = 2.0
_LONGEST_SPREAD_S = 30.0
_GOODBYE_S = 5.0
MAX_PAYLOAD_BYTES = 128 * 1024
_INBOX_BYTES = 32 << 20
_LAST_FILE = 1021  # paho opens two more after the socket, and select() stops at 1,023.
_READ_AT_ONCE = 4096
_OUTBOX_MESSAGES = 8192

_log = logging.getLogger(__name__)


class Retained(bytes):
    """A payload that the broker had kept from before the subscription, so that its age is unknown."""


@dataclass(frozen=True)
class BrokerAddress:
    """Where a broker is, and how to be let in. Neither `repr` nor `url` shows the password."""

    host: str
    port: int = 1883
    tls: bool = False
    username: str = ""
    password: str = field(default="", repr=False)
    authority: str = field(default="", repr=False)
    """A certificate in PEM to trust in place of the system's."""
    others: tuple["BrokerAddress", ...] = ()
    """The other nodes of a cluster. They share the authority, and the credentials unless they have their own."""

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        """Read `mqtt://[user:password@]host[:port]`, or the same with `mqtts`. Commas part the nodes of a cluster.

        The password may hold `#`, `/`, `?`, `:` and `@` as they are. A `%` starts an escape, and is written `%25`.

        Raises:
            SettingError: It is no such URL. The message does not show the password.
        """
        first, *others = map(cls._parse_one, split_urls(url))
        return replace(first, others=tuple(others))

    @classmethod
    def _parse_one(cls, url: str) -> "BrokerAddress":
        scheme, _, rest = url.partition("://")
        login, _, place = rest.rpartition("@")
        try:
            parts = urlsplit(f"{scheme}://{place}")
            if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or parts.netloc.endswith(":"):
                raise ValueError("no scheme or no host")
            if re.search(r"[\s,;]", place):
                raise ValueError("a list whose later addresses have no scheme")
            parts.hostname.encode("idna")
            tls = parts.scheme == "mqtts"
            port = parts.port or (8883 if tls else 1883)
        except ValueError:
            shown = url.rpartition("@")[2]
            valid = "mqtt://HOST[:PORT] or mqtts://HOST[:PORT]"
            raise SettingError(f"a broker is {valid}, not {shown!r}; a cluster is URL,URL,...") from None
        username, _, password = login.partition(":")
        return cls(parts.hostname, port, tls, unquote(username), unquote(password))

    @property
    def url(self) -> str:
        """The first node's address, without credentials."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"

    @property
    def urls(self) -> str:
        """Every node's address, without credentials, parted by commas."""
        return ",".join(node.url for node in self.nodes)

    @property
    def nodes(self) -> tuple["BrokerAddress", ...]:
        """Each node by itself, with the credentials and the authority that apply to it."""
        logins = [(node, node if node.username else self) for node in (self, *self.others)]
        return tuple(
            BrokerAddress(node.host, node.port, node.tls, login.username, login.password, self.authority)
            for node, login in logins
        )


def split_urls(text: str) -> list[str]:
    """Part a list of brokers. A comma counts only before a scheme, since a password may hold one."""
    return re.split(r"(?i)(?<![\s,])[\s,]+(?=mqtts?://)", text.strip().strip(",").strip())


@lru_cache(maxsize=4)
def _trusting(authority: str) -> ssl.SSLContext:
    """With no authority, it trusts the system's. A process of simulated meters shares one for all its connections."""
    return ssl.create_default_context(cadata=authority or None)


class _Outgoing(NamedTuple):
    progress: MQTTMessageInfo
    topic: str
    payload: bytes | str
    retain: bool

    @property
    def taken(self) -> bool:
        """Whether the broker has it, or paho has given it up."""
        return bool(self.progress.rc) or self.progress.is_published()


class Connection:
    """Use it as a context manager. paho's loop runs in a thread of its own, so slow callers never miss a keepalive.

    That loop uses select(), which cannot watch a file numbered above 1,023. A connection takes three, so one process
    holds about 300 connections.

    Args:
        address: The broker. A cluster's first node is tried first, and the others in random order.
        subscriptions: Topic filters, which are renewed with every connection.
        will: A topic and a payload that the broker publishes, retained, if the connection breaks.
        farewell: Given `link`, returns a will for that connection alone. It is not retained, and is also published on
            leaving.
        keepalive_s: A broker that has fallen silent is given up after about twice this. One whose process has died
            is given up at once.
        wake: Called from the network's thread when there is something to receive.
        qos: For what is published and subscribed to. 0 suits callers that repeat lost messages themselves.
        spread_s: A lost connection is made again at a random moment within this many seconds, so that a fleet
            does not return all at once. Each time that every node fails it doubles, up to 30 s.

    Attributes:
        connected: Whether the connection is made and its subscriptions stand.
        connections: How often that has come about.
        problem: Why it is not connected.
        link: Eight random bytes that name the present connection.
        refused: The subscriptions that the broker turned down. Mosquitto grants them all, and then sends nothing.
        dropped: Messages thrown away unread: too large, or arriving faster than they are taken.
        spread_s: It may be changed, and counts from the next time that the connection is lost.
        linger_s: Seconds for which arriving messages may gather. Reading many at once costs far less CPU for each.
    """

    def __init__(
        self,
        address: BrokerAddress,
        subscriptions: Sequence[str] = (),
        *,
        will: tuple[str, bytes] | None = None,
        farewell: Callable[[bytes], tuple[str, bytes]] | None = None,
        keepalive_s: int = KEEPALIVE_S,
        wake: Callable[[], None] = lambda: None,
        qos: int = 1,
        spread_s: float = SPREAD_S,
    ) -> None:
        self.address, self.spread_s, self.linger_s = address, spread_s, 0.0
        self.connected, self.connections, self.dropped = False, 0, 0
        self.problem = f"no answer yet from the broker at {address.urls}"
        self.link = b""
        self.refused: tuple[str, ...] = ()
        first, *others = address.nodes
        self._nodes = deque([first, *random.sample(others, len(others))])
        self._subscriptions, self._keepalive_s, self._qos = list(subscriptions), keepalive_s, qos
        self._will, self._farewell, self._wake = will, farewell, wake
        self._inbox: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self._bytes_in = self._bytes_taken = self._unsent_bytes = 0  # Each is written by one thread alone.
        self._unsent: deque[_Outgoing] = deque()
        self._counted_link = b""
        self._client: Client | None = None
        self._failure = ""
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def __enter__(self) -> "Connection":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.connected = False
        self._stop.set()
        if client := self._client:
            if self._farewell:  # A broker discards the will of a client that says goodbye.
                client.publish(*self._farewell(self.link))
            client.disconnect()
        self._thread.join(_GOODBYE_S)

    @property
    def node(self) -> BrokerAddress:
        """The node that it is connected to, or is trying."""
        return self._nodes[0]

    def publish(self, topic: str, payload: bytes | str, *, retain: bool = False) -> None:
        """Send without waiting. While the broker is away the message is dropped, not queued."""
        self.unsent_bytes()
        if (client := self._client) and self.connected:
            sent = client.publish(topic, payload, self._qos, retain=retain)
            if not sent.rc:
                self._unsent.append(_Outgoing(sent, topic, payload, retain))
                self._unsent_bytes += len(payload)

    def unsent_bytes(self) -> int:
        """Return how much has been published that the broker has not yet taken.

        At QoS 1, what an earlier connection left unacknowledged is first sent again. At QoS 0 it is forgotten.
        """
        if self._counted_link != self.link and (self.connected or not self._qos):
            left, self._unsent = self._unsent, deque()
            self._counted_link, self._unsent_bytes = self.link, 0
            for message in left:
                if self._qos and not message.taken:
                    self.publish(message.topic, message.payload, retain=message.retain)
        while self._unsent and (self._unsent[0].taken or len(self._unsent) > _OUTBOX_MESSAGES):
            self._unsent_bytes -= len(self._unsent.popleft().payload)
        return self._unsent_bytes

    def receive(self, timeout: float) -> tuple[str, bytes] | None:
        """Return the next topic and payload; None after `timeout` seconds, or when a connection is made."""
        try:
            message = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return None
        if message is not None:
            self._bytes_taken += _memory_bytes(*message)
        return message

    def drain(self, timeout: float, most: int) -> Iterator[tuple[str, bytes]]:
        """Wait up to `timeout` for a message, then yield it and those that are there behind it."""
        for taken in range(most):
            if (message := self.receive(0 if taken else timeout)) is None:
                return
            yield message

    def _run(self) -> None:
        """Go round the nodes. paho would reconnect only to the same one, and with no random wait."""
        spread_s, failures = self.spread_s, list[str]()
        while not self._stop.is_set():
            connections = self.connections
            self._visit(self.node)
            failures.append(self._failure)
            if self.connections != connections:
                spread_s, failures = self.spread_s, []
                self._rest(f"lost the broker at {self.node.url}", spread_s)
            elif len(failures) == len(self._nodes):
                self._rest("; ".join(sorted(failures)), spread_s)
                spread_s, failures = min(2 * spread_s, max(spread_s, _LONGEST_SPREAD_S)), []
            self._nodes.rotate(-1)

    def _rest(self, problem: str, spread_s: float) -> None:
        if problem != self.problem and not self._stop.is_set():
            _log.warning("%s; trying again", problem)
            self.problem = problem
        self._stop.wait(spread_s * random.uniform(0.1, 1))

    def _visit(self, node: BrokerAddress) -> None:
        """Connect to a node, and stay for as long as the connection lasts."""
        self._failure = f"the broker at {node.url} closed the connection, or did not answer"
        self.link = os.urandom(8)
        try:
            client = self._new_client(node)
            client.connect(node.host, node.port, self._keepalive_s)
            if (opened := client.socket()) and opened.fileno() > _LAST_FILE:
                raise OSError("this process has too many files open")
            self._client = client
            if not self._stop.is_set():  # From here on, `__exit__` finds the client and ends its loop.
                while not client.loop(self._keepalive_s / 4):
                    self._linger(client)
        except Exception as error:  # paho raises all kinds for a malformed packet, and this thread must outlive them.
            self._failure = f"cannot reach the broker at {node.url}: {getattr(error, 'strerror', None) or error}"
        self.connected, self._client = False, None  # paho closes a client's sockets once nothing refers to it.

    def _linger(self, client: Client) -> None:
        """Let messages gather, and then read them in one go."""
        if self.linger_s:
            time.sleep(self.linger_s)
            for _ in range(_READ_AT_ONCE):
                before = (self._bytes_in, self.dropped)
                if client.loop_read() or (self._bytes_in, self.dropped) == before:
                    return

    def _new_client(self, node: BrokerAddress) -> Client:
        # A fresh id: amqtt loses messages after a takeover, and anyone who knew the id could force one.
        client = Client(CallbackAPIVersion.VERSION2, f"edge{os.urandom(8).hex()}", reconnect_on_failure=False)
        client.suppress_exceptions = True
        client.max_queued_messages_set(_OUTBOX_MESSAGES)
        if node.username:
            client.username_pw_set(node.username, node.password)
        if node.tls:
            client.tls_set_context(_trusting(node.authority))
        if self._will:
            client.will_set(*self._will, qos=1, retain=True)
        if self._farewell:
            client.will_set(*self._farewell(self.link))
        client.on_socket_open = _send_at_once
        client.on_socket_register_write = lambda *_: None  # Without it, paho writes from the caller's thread.
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        return client

    def _on_connect(self, client: Client, userdata: object, flags: object, code: ReasonCode, *_: object) -> None:
        if code.is_failure:
            self._failure = f"the broker at {self.node.url} refused the connection: {code}"
        elif self._subscriptions:
            client.subscribe([(topic, self._qos) for topic in self._subscriptions])
        else:
            self._on_ready()

    def _on_subscribe(self, client: Client, userdata: object, mid: int, codes: list[ReasonCode], *_: object) -> None:
        self.refused = tuple(topic for topic, code in zip(self._subscriptions, codes, strict=False) if code.is_failure)
        self._on_ready()

    def _on_ready(self) -> None:
        if self.connections:
            _log.info("connected to %s again", self.node.url)
        self.connected, self.problem = True, ""
        self.connections += 1
        self._inbox.put(None)
        self._wake()

    def _on_message(self, client: Client, userdata: object, message: MQTTMessage) -> None:
        if len(message.payload) > MAX_PAYLOAD_BYTES or self._bytes_in - self._bytes_taken > _INBOX_BYTES:
            self.dropped += 1
            return
        payload = Retained(message.payload) if message.retain else bytes(message.payload)
        self._bytes_in += _memory_bytes(message.topic, payload)
        self._inbox.put((message.topic, payload))
        self._wake()


def _memory_bytes(topic: str, payload: bytes) -> int:
    """Return about what a message takes while it waits, with Python's own objects."""
    return len(topic) + len(payload) + 512


def _send_at_once(client: Client, userdata: object, sock: Any) -> None:
    """Nagle's algorithm would hold each small frame back for 40 ms."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
