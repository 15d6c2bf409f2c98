"""Broker passwords. Each follows from one key and a name, so none has to be stored.

It is apart from the store, so that the embedded broker's process can check a password without loading that.
"""

import hmac

COORDINATOR = "coordinator"


def password(key: bytes, user: str) -> str:
    """Return the password of `COORDINATOR`, or of a meter's id in hexadecimal."""
    return hmac.new(key, user.encode(), "sha256").hexdigest()[:32]
