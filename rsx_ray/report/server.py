"""A web server for one user's browser, which other machines and other sites cannot use."""

import sys
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

from rsx_ray.errors import RsxError

Route = Callable[[str, str, bytes], tuple[str, bytes] | None]
"""From a method, a path (unquoted, with no query) and a body to a content type and content."""

MAX_BODY_BYTES = 2**20
_NAMES = ("127.0.0.1", "localhost")
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@contextmanager
def serving(route: Route, port: int = 0) -> Iterator[str]:
    """Yield the server's URL, which ends in a slash. Port 0 is any free one.

    `route` is called from several threads. Its None becomes a 404, and its `RsxError` a 400.
    """
    try:
        server = ThreadingHTTPServer((_NAMES[0], port), partial(_Handler, route))
    except (OSError, OverflowError) as error:
        raise RsxError(f"--port {port}: cannot be used ({error}). Give another.") from error
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        try:
            yield f"http://{_NAMES[0]}:{server.server_port}/"
        finally:
            server.shutdown()


def wait_at(url: str, *, browser: bool = True) -> None:
    """Print the URL, open it, and return at Ctrl-C."""
    with suppress(KeyboardInterrupt):
        print(url, flush=True)
        print("Press Ctrl-C to stop.", file=sys.stderr)
        if browser:
            webbrowser.open(url)
        while True:
            time.sleep(3600)


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, route: Route, *arguments: Any) -> None:
        self._route = route
        with suppress(ConnectionError):  # a page drops the requests that it no longer needs
            super().__init__(*arguments)

    def do_GET(self) -> None:
        host, length = self.headers.get("Host", ""), self.headers.get("Content-Length", "0")
        # Any port will do, since a tunnel may change it. Another name is DNS rebinding.
        is_ours = host.partition(":")[0].lower() in _NAMES
        if not is_ours or self.headers.get("Origin") not in (None, f"http://{host}"):
            return self._refuse(HTTPStatus.FORBIDDEN, "Only this machine's own page may ask.")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            return self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The request is too long.")
        path = unquote(self.path.partition("?")[0])
        try:
            found = self._route(self.command, path, self.rfile.read(int(length)))
        except RsxError as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        if found is None:
            return self._refuse(HTTPStatus.NOT_FOUND, "Not found.")
        return self._send(HTTPStatus.OK, *found)

    do_POST = do_GET

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, "text/plain; charset=utf-8", message.encode(errors="replace"))

    def _send(self, status: HTTPStatus, content_type: str, content: bytes) -> None:
        self.send_response(status)
        described = {"Content-Type": content_type, "Content-Length": str(len(content))}
        for name, value in (described | _HEADERS).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: Any) -> None:
        pass
