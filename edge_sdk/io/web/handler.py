"""One request: who may ask, how much they may send, and which route answers.

A site on loopback has no token, and answers only to local names. Any other needs its token, as a bearer header or as
the cookie that `/?token=TOKEN` sets. On both, a POST must come from the site's own page or from a script.
"""

import hashlib
import hmac
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from edge_sdk.io.web.addresses import is_loopback
from edge_sdk.io.web.messages import HttpRequest, Reply, Route
from firmware_bridge.core.errors import Refusal, StoreError

LARGEST_BODY = 4096
_PART_BYTES = 1 << 16
_SLOWEST_UPLOAD = 100_000  # Bytes a second, as over a weak wireless link.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Site:
    """Routes by method and path, and the token that guards them."""

    routes: Mapping[tuple[str, str], Route]
    token: str

    @property
    def cookie(self) -> str:
        """What a browser holds in place of the token. Its name is the site's own: ports share cookies."""
        digest = hashlib.sha256(f"cookie {self.token}".encode()).hexdigest()
        return f"edge_sdk_{digest[:8]}={digest[8:]}"


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        self.reply = Reply.error(status, message)


class Handler(BaseHTTPRequestHandler):
    """Answers one request, and closes the connection."""

    server_version = "edge-sdk"
    sys_version = ""

    def __init__(self, site: Site, allow: Callable[[Any, float], None], *connection: Any) -> None:
        """`allow` gives a connection so many more seconds."""
        self._site, self._allow = site, allow
        super().__init__(*connection)

    def do_GET(self) -> None:
        """Send a route's reply, or the reason why not."""
        try:
            reply = self._answer()
        except _Refused as refused:
            reply = refused.reply
        except StoreError as error:
            reply = Reply.error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except Refusal as refusal:
            reply = Reply.error(HTTPStatus.BAD_REQUEST, str(refusal))
        self.send_response(reply.status)
        sizes = {"Content-Type": reply.kind, "Content-Length": str(len(reply.body))}
        for name, value in {**_HEADERS, **sizes, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_HEAD = do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: a request line may hold the token."""

    def _answer(self) -> Reply:
        path, _, query_text = self.path.partition("?")
        query = dict(parse_qsl(query_text))
        route = self._site.routes.get(("GET" if self.command == "HEAD" else self.command, path))
        if not self._site.token:
            self._require_local_name()
        elif path == "/" and _same(query.get("token", "").strip(), self._site.token):
            cookie = f"{self._site.cookie}; Path=/; Max-Age=31536000; HttpOnly; SameSite=Lax"
            return Reply(b"", "text/plain", HTTPStatus.SEE_OTHER, {"Location": ".", "Set-Cookie": cookie})
        elif not ((route and route.public) or self._has_token()):
            return self._ask_for_token(tried="token" in query)
        if route is None:
            raise _Refused(HTTPStatus.NOT_FOUND, f"nothing answers {self.command} here")
        if route.upload_bytes:
            length = self._length(route.upload_bytes)
            self._require_own_page("application/octet-stream")
            self._allow(self.request, length / _SLOWEST_UPLOAD)
            return route.answer(HttpRequest(query, {}, self._parts(length)))
        return route.answer(HttpRequest(query, self._body() if self.command == "POST" else {}))

    def _require_local_name(self) -> None:
        """Another site can point its own name at 127.0.0.1, but then the browser sends that name."""
        try:
            host = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
        except ValueError:
            host = ""
        if not is_loopback(host):
            message = "this page answers only to localhost; to reach it by another name, start with --page 0.0.0.0"
            raise _Refused(HTTPStatus.FORBIDDEN, message)

    def _has_token(self) -> bool:
        cookies = [cookie.strip() for cookie in self.headers.get("Cookie", "").split(";")]
        scheme, _, bearer = self.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(bearer, self._site.token):
            return True
        return any(_same(cookie, self._site.cookie) for cookie in cookies)

    def _ask_for_token(self, *, tried: bool) -> Reply:
        """A person gets a form, and a script gets JSON."""
        if "text/html" not in self.headers.get("Accept", ""):
            message = "open /?token=TOKEN once, or send the header Authorization: Bearer TOKEN"
            return Reply.error(HTTPStatus.UNAUTHORIZED, message)
        form = Reply.file(__package__, "token.html")
        body = form.body.replace(b'role="alert" hidden', b'role="alert"') if tried else form.body
        return Reply(body, form.kind, HTTPStatus.UNAUTHORIZED)

    def _length(self, most_bytes: int) -> int:
        length = self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 12 and int(length) <= most_bytes):
            raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"send a Content-Length of at most {most_bytes} bytes")
        return int(length)

    def _require_own_page(self, kind: str) -> None:
        origin = self.headers.get("Origin")
        if origin is not None and origin.partition("://")[2] != self.headers.get("Host"):
            raise _Refused(HTTPStatus.FORBIDDEN, "another site may not post here")
        if self.headers.get_content_type() != kind:  # No form on another site can send this.
            raise _Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"send Content-Type: {kind}")

    def _parts(self, length: int) -> Iterator[bytes]:
        while length:
            if not (part := self.rfile.read(min(length, _PART_BYTES))):
                raise _Refused(HTTPStatus.BAD_REQUEST, "the file was cut short; send it again")
            length -= len(part)
            yield part

    def _body(self) -> dict[str, Any]:
        data = self.rfile.read(self._length(LARGEST_BODY))
        self._require_own_page("application/json")
        try:
            body = json.loads(data)
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise _Refused(HTTPStatus.BAD_REQUEST, "the body must be a JSON object")
        return body


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())
