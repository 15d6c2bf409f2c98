"""Where a page listens.

`server` binds what `--page` names. Whether that is loopback decides whether a page needs its token, and whether the
embedded broker, whose `--listen` is read here too, needs passwords.
"""

import fcntl
import ipaddress
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from firmware_bridge.core.errors import SettingError

LOOPBACK = "127.0.0.1"
_EVERY_INTERFACE = ("0.0.0.0", "::")
_SIOCGIFADDR = 0x8915  # Linux's request for an interface's IPv4 address; see netdevice(7).


def split_address(address: str, default_port: int) -> tuple[str, int]:
    """Read `HOST:PORT`, `HOST`, `:PORT` or `PORT`. The host is loopback unless one is given."""
    bare = address.strip().removeprefix("http://").rstrip("/")
    try:
        parts = urlsplit(f"//:{bare}" if bare.isdecimal() else f"//{bare}")
        if not parts.path:
            return parts.hostname or LOOPBACK, default_port if parts.port is None else parts.port
    except ValueError:
        pass
    raise SettingError(f"a page's address is HOST:PORT, such as 0.0.0.0:{default_port}, not {address!r}")


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach the host."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def site_url(host: str, port: int) -> str:
    """Return the URL at which a browser finds a page that listens on `host` and `port`.

    A page on every interface gets this machine's address on the local network, since a phone often cannot resolve
    a bare host name. With no network, it gets the name.
    """
    if host in _EVERY_INTERFACE:
        usable = (found for found in _interface_addresses() if not (found.is_loopback or found.is_link_local))
        host = str(next(usable, socket.gethostname()))
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _interface_addresses() -> Iterator[ipaddress.IPv4Address]:
    """Linux numbers interfaces as they appear, so cable and Wi-Fi come before a VPN or Docker's bridge."""
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        for _, name in sorted(socket.if_nameindex()):
            with suppress(OSError):  # It has no address.
                answer = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("40s", name.encode()))
                yield ipaddress.IPv4Address(answer[20:24])
