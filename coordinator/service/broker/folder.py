"""The folder that holds a broker's files. They belong to the account that runs the broker, whoever writes them.

`mosquitto` and `cluster` give the files' text. An operator often runs `broker-config`, `invite` or `revoke` with sudo,
and a file left to root would stop the broker at its next start.
"""

import os
import pwd
import shutil
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

from firmware_bridge.core.errors import Refusal, SettingError

UNIT = "fedcoord-broker.service"
_UNQUOTABLE = "\"'\\$%"  # Each means something to systemd or to a broker's parser.

_UNIT = """\
# Written by `fedcoord broker-config`. docs/fleet.md has the steps.

[Unit]
Description=edge-sdk fleet broker
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User={user}
ExecStart={program} -c "{configuration}"
ExecReload=/bin/kill -HUP $MAINPID
Restart=always
RestartSec=2
# Each meter takes a socket.
LimitNOFILE=1048576
UMask=0077
NoNewPrivileges=yes
ProtectSystem=full

[Install]
WantedBy=multi-user.target
"""


def account_for(folder: Path, user: str = "") -> pwd.struct_passwd:
    """Return the account that will run the broker: `user`, or else under `sudo` the owner of the folder's place.

    Raises:
        SettingError: There is no such user, or only root could give it files.
    """
    place = next(each for each in (folder, *folder.parents) if each.exists())
    try:
        account = pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid() or place.stat().st_uid)
    except KeyError:
        raise SettingError(f"this machine has no user {user or 'for that folder'!r}; name one with --user") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise SettingError(f"only root can give files to {account.pw_name}; run this with sudo")
    return account


def write_folder(folder: Path, files: Mapping[str, str], account: pwd.struct_passwd) -> None:
    """Make a folder of files, by name, that only `account` can read."""
    for each in (*reversed(folder.parents), folder):
        if not each.exists():
            each.mkdir(mode=0o700)
            _give(each, account.pw_uid, account.pw_gid)
    for name, text in files.items():
        _write(folder / name, text, account.pw_uid, account.pw_gid, 0o600)


def rewrite(path: Path, text: str, like: Path) -> None:
    """Replace a file's text, and keep its owner, group and mode, so that the broker can still read it.

    A file that is missing, or is root's as the first release left it after `sudo`, takes them from `like`.

    Raises:
        Refusal: This user may not, or the folder has gone.
    """
    try:
        old = path.stat() if path.exists() else like.stat()
        if old.st_uid == 0 and like.stat().st_uid != 0:
            old = like.stat()
        _write(path, text, old.st_uid, old.st_gid, stat.S_IMODE(old.st_mode))
    except OSError as error:
        advice = "run this with sudo" if isinstance(error, PermissionError) else "run `fedcoord broker-config` again"
        raise Refusal(f"cannot update the broker's file {path}: {error.strerror}; {advice}") from None


def unit(program: str, configuration: Path, account: pwd.struct_passwd) -> str:
    """Return a systemd unit that starts the broker at boot."""
    found = shutil.which(program) or f"/usr/sbin/{program}"
    return _UNIT.format(user=account.pw_name, program=found, configuration=configuration)


def require_plain(*values: object) -> None:
    """Refuse a path or an address that would not stay one value in a configuration file."""
    for text in map(str, values):
        if not text.isprintable() or set(text) & set(_UNQUOTABLE):
            raise SettingError(f"a broker's files cannot name {text!r}: it holds a line break or one of {_UNQUOTABLE}")


def _write(path: Path, text: str, uid: int, gid: int, mode: int) -> None:
    """A reader finds the old file or the new one, never a part."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        try:
            file.write(text)
            file.flush()
            _give(file.fileno(), uid, gid)
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def _give(file: Path | int, uid: int, gid: int) -> None:
    """Only root may give a file to a group that it is not in; anybody else leaves the group as it is."""
    os.chown(file, uid, gid if os.geteuid() == 0 or gid in os.getgroups() else -1)
