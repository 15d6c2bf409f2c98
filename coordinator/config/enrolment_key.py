"""The file of a separate enrolment key: one line, with the format's version and an Ed25519 seed in hexadecimal."""

import re
from pathlib import Path

from nacl.signing import SigningKey

from firmware_bridge.core.errors import SettingError

_PREFIX = "edge-enrolment-key1-"
_LONGEST_FILE = 4096


def create(path: Path) -> SigningKey:
    """Write a new key that only its owner can read. An existing file is never replaced."""
    try:
        path.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        raise SettingError(f"{path} exists already; leave out --new-key to sign with it") from None
    key = SigningKey.generate()
    path.write_text(f"{_PREFIX}{bytes(key).hex()}\n")
    return key


def read(path: Path) -> SigningKey:
    """Return the key in a file."""
    if not path.exists():
        raise SettingError(f"there is no {path}; a fleet's first countersignature takes --new-key")
    with path.open(errors="replace") as file:
        found = re.search(rf"{_PREFIX}([0-9a-f]{{64}})\b", file.read(_LONGEST_FILE))
    if found is None:
        raise SettingError(f"{path} holds no enrolment key, which is a line that starts with {_PREFIX}")
    return SigningKey(bytes.fromhex(found[1]))
