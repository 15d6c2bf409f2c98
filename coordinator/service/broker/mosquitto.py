"""A Mosquitto 2 configuration for one fleet: TLS, a password for each meter, and topic rules.

Each invite and revocation rewrites the password file, and tells the running Mosquitto to read it again.

The tests run Mosquitto 2.0. Version 2.1 has not been run, and was checked against its release notes and source. It
still reads `password_file`, `acl_file` and our hashes, though 3.0 is to drop both files. It stops on a password file
that is not valid, which is why that is replaced in one step. Its limit of 2 MB a packet is far above ours.
"""

import base64
import hashlib
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from coordinator.config.credentials import COORDINATOR
from coordinator.service.broker.addresses import BrokerRecord, named_host
from coordinator.service.broker.folder import UNIT, account_for, require_plain, rewrite, unit, write_folder
from coordinator.store import FleetStore
from edge_sdk.io.mqtt import MAX_PAYLOAD_BYTES, BrokerAddress
from edge_sdk.protocol.frames import COORDINATORS, topic

CONFIGURATION = "mosquitto.conf"
_STARTS_S = 3.0
_ITERATIONS = 101  # Mosquitto's own. The passwords are 128 random bits, which need no stretching.

_TEMPLATE = """\
# Written by `fedcoord broker-config`. `fedcoord invite` and `revoke` keep the passwords current.
user {user}
listener {port}{bind}
certfile {folder}/broker.crt
keyfile {folder}/broker.key
allow_anonymous false
password_file {folder}/passwords
acl_file {folder}/acl

# Both ends retry by themselves, so nothing need outlast a connection.
persistence false
set_tcp_nodelay true
max_packet_size {packet}
# Past its queue limit Mosquitto drops messages without a word, and every meter's go to the coordinator.
max_queued_messages 50000
max_queued_bytes 268435456
max_inflight_messages 100
"""


def write_configuration(
    store: FleetStore, folder: Path, hosts: Sequence[str], port: int, bind: str = "", user: str = ""
) -> str:
    """Write the files, and make this Mosquitto the broker that invites name.

    Args:
        store: The fleet.
        folder: Where the files go.
        hosts: The names and addresses in the broker's certificate. Invites carry the first.
        port: The port for MQTT with TLS.
        bind: The one address to listen on, if not all.
        user: The account that runs Mosquitto.

    Returns:
        The broker's URL.

    Raises:
        SettingError: A host, the path or the user is not valid.
    """
    from coordinator.service.broker.certificates import fleet_authority, new_server

    folder, hosts = folder.resolve(), [*map(named_host, hosts)]
    require_plain(folder, bind)
    account, url = account_for(folder, user), BrokerAddress(hosts[0], port, True).url
    with store.db.transaction():
        authority, authority_key = fleet_authority(store)
        certificate, key = new_server(authority_key, hosts)
        values = {"user": account.pw_name, "folder": folder, "port": port, "packet": MAX_PAYLOAD_BYTES}
        up, down = (topic(store.fleet, direction, None).removesuffix("+") for direction in ("up", "down"))
        files = {
            CONFIGURATION: _TEMPLATE.format(**values, bind=f" {bind}".rstrip()),
            UNIT: unit("mosquitto", folder / CONFIGURATION, account),
            "broker.crt": certificate,
            "broker.key": key,
            "passwords": _passwords(store),
            "acl": f"pattern write {up}%u\npattern read {down}%u\n\n"
            f"user {COORDINATOR}\ntopic read {up}+\ntopic write {down}+\ntopic read {down}{COORDINATORS.hex()}\n",
        }
        write_folder(folder, files, account)
        kept = replace(BrokerRecord.load(store), url=url, written=url, authority=authority)
        replace(kept, mosquitto=str(folder), nats=False).save(store)
    _reload(folder)
    return url


def refresh(store: FleetStore) -> bool | None:
    """Bring the passwords up to date, and return whether a running broker was told; None if there are none."""
    if not (folder := BrokerRecord.load(store).mosquitto):
        return None
    with store.db.transaction():  # Two commands at once must not write their lists out of order.
        rewrite(Path(folder, "passwords"), _passwords(store), like=Path(folder, "acl"))
    return _reload(Path(folder))


def _reload(folder: Path) -> bool:
    """Signal the Mosquitto that reads these passwords. A `pid_file` of ours would clash with Debian's."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError, IndexError):
            if (process / "comm").read_text() != "mosquitto\n":
                continue
            if ["password_file", str(folder / "passwords")] in _settings_of(process) and _takes_hangup(process):
                os.kill(int(process.name), signal.SIGHUP)
                return True
    return False


def _takes_hangup(process: Path) -> bool:
    """Wait for a Mosquitto that is starting. It may have read the old passwords, while SIGHUP would still end it."""
    deadline_s = time.monotonic() + _STARTS_S
    while time.monotonic() < deadline_s:
        caught = int((process / "status").read_text().partition("SigCgt:")[2].split()[0], 16)
        if caught & (1 << (signal.SIGHUP - 1)):  # A bit for each signal that has a handler; see proc(5).
            return True
        time.sleep(0.01)
    return False


def _settings_of(process: Path) -> Iterator[list[str]]:
    """Yield each name and value in a running Mosquitto's configuration, and in the files that it includes."""
    words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
    main = process / "cwd" / words[words.index("-c" if "-c" in words else "--config-file") + 1]
    for setting in _lines(main):
        yield setting
        if setting[:1] == ["include_dir"]:
            for file in (process / "cwd" / setting[1]).glob("*.conf"):
                yield from _lines(file)


def _lines(file: Path) -> list[list[str]]:
    return [line.strip().split(maxsplit=1) for line in os.fsdecode(file.read_bytes()).splitlines()]


def _passwords(store: FleetStore) -> str:
    members = (member for member in store.roster.members() if member.status in ("invited", "enrolled"))
    users = [COORDINATOR, *(member.id.hex() for member in members)]
    return "".join(f"{user}:{_hashed(store.roster.password(user))}\n" for user in users)


def _hashed(password: str) -> str:
    """Return what `mosquitto_passwd` would write: its kind 7 is PBKDF2 with SHA-512 and a salt of 12 bytes."""
    salt = os.urandom(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
    return f"$7${_ITERATIONS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"
