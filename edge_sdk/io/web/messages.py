"""What a route receives and returns.

This is all that a page's own code sees of HTTP. It hands its routes to `server`, and `handler` calls one only after its
checks. A `Refusal` that a route raises becomes an error in JSON.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from importlib import resources
from pathlib import PurePath
from typing import Any

_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


@dataclass(frozen=True)
class HttpRequest:
    """A request that has passed the server's checks."""

    query: Mapping[str, str]
    body: Mapping[str, Any]
    """The JSON object of a POST."""
    upload: Iterator[bytes] | None = None
    """In place of `body` on a route that takes a file: its bytes, a part at a time."""


@dataclass(frozen=True)
class Reply:
    """A whole response."""

    body: bytes
    kind: str
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, value: object, status: HTTPStatus = HTTPStatus.OK) -> "Reply":
        """Return plain values as JSON."""
        return cls(json.dumps(value, allow_nan=False).encode(), "application/json", status)

    @classmethod
    def file(cls, package: str, name: str) -> "Reply":
        """Return a page, style sheet or script that ships in a package."""
        kind = f"{_KINDS[PurePath(name).suffix]}; charset=utf-8"
        return cls(resources.files(package).joinpath(name).read_bytes(), kind)

    @classmethod
    def error(cls, status: HTTPStatus, message: str) -> "Reply":
        """Return a refusal that a page or a script can show."""
        return cls.json({"error": message}, status)


@dataclass(frozen=True)
class Route:
    """One path of a site."""

    path: str
    answer: Callable[[HttpRequest], Reply]
    method: str = "GET"
    public: bool = False
    """Served without the token."""
    upload_bytes: int = 0
    """If not 0, a POST's body is a file of up to this size, and no JSON."""

    @classmethod
    def file(cls, path: str, package: str, name: str, *, public: bool = False) -> "Route":
        """Serve a file that ships in a package."""
        return cls(path, lambda _: Reply.file(package, name), public=public)
