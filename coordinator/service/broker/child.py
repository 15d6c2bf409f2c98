"""The embedded broker's process. It reads its settings from standard input, and ends when that closes.

`embedded` starts it, and reads one line back: `ready`, or why it cannot listen. amqtt loads the two plug-ins by name.
"""

import asyncio
import hmac
import json
import logging
import os
import signal
import sys
from dataclasses import dataclass
from typing import Any

from amqtt.broker import Broker
from amqtt.contexts import Action
from amqtt.plugins.base import BaseAuthPlugin, BaseTopicPlugin

from coordinator.config.credentials import COORDINATOR, password


class Passwords(BaseAuthPlugin):
    """Lets in anyone if there is no key, and otherwise those who know the password of their name."""

    @dataclass
    class Config:
        key: str = ""

    async def authenticate(self, *, session: Any) -> bool:
        if not (key := self._get_config_option("key")):
            return True
        expected = password(bytes.fromhex(key), session.username or "")
        return hmac.compare_digest(expected.encode(), (session.password or "").encode())


class OwnTopics(BaseTopicPlugin):
    """Keeps each meter to its own two topics."""

    async def topic_filtering(
        self, *, session: Any = None, topic: str | None = None, action: Action | None = None
    ) -> bool:
        direction = "up" if action is Action.PUBLISH else "down"
        own = (topic or "").split("/")[2:] == [direction, session.username]
        return own or session.username == COORDINATOR


async def _serve(bind: str, key: str) -> None:
    plugins: dict[str, Any] = {f"{__spec__.name}.Passwords": {"key": key}}
    if key:
        plugins[f"{__spec__.name}.OwnTopics"] = {}
    listeners = {"default": {"type": "tcp", "bind": bind}}
    await Broker({"listeners": listeners, "plugins": plugins, "session_expiry_interval": 1}).start()
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)  # amqtt's own shutdown sometimes hangs, and it keeps nothing worth saving.


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()  # It reports every lost client with a traceback.
    try:
        asyncio.run(_serve(**json.loads(sys.stdin.readline())))
    except Exception as error:
        print(error.__cause__ or error, flush=True)
        sys.exit(1)
