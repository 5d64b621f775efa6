"""An origin whose answers a test can script."""

import contextlib
import fnmatch
import json
import re
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.client import responses
from io import BufferedIOBase

import psycopg2

from testbed import wire
from testbed.postgres import Database
from testbed.process import LOOPBACK
from testbed.products import read_product
from testbed.server import Server

PROBE_AGENT = "bloomgate-probe"


@dataclass
class Reply:
    """A body that is neither bytes nor text is sent as JSON. Content-Length is added unless `headers` frames it."""

    status: int = 200
    body: object = b""
    headers: wire.Fields = ()

    def encode(self, method: str = "GET") -> bytes:
        defaults: dict[str, str | None] = {}
        body = self.body
        if not isinstance(body, bytes | str):
            body, defaults["Content-Type"] = json.dumps(body), "application/json"
        data = body.encode() if isinstance(body, str) else body
        if self.status >= 200 and self.status not in (204, 304):
            defaults["Content-Length"] = str(len(data))
        head = wire.format_head(f"HTTP/1.1 {self.status} {responses.get(self.status, '')}", self.headers, defaults)
        return head if method == "HEAD" else head + data


@dataclass
class Request:
    method: str
    target: str
    version: str
    headers: wire.Headers
    socket: socket.socket
    stream: BufferedIOBase
    _body: bytes | None = None

    def __post_init__(self) -> None:
        self.pieces = wire.read_body(self.stream, self.headers, until_close=False)  # the body as it arrives

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property  # before Python 3.12, a cached_property that blocks holds up all other instances
    def body(self) -> bytes:
        """What `pieces` has not yielded yet."""
        if self._body is None:
            self._body = b"".join(self.pieces)
        return self._body

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)


# Returns the reply; or None, having used the socket itself, to close the connection.
Handler = Callable[[Request], Reply | None]


class Hold:
    """A barrier: handlers block in wait() until the test calls release()."""

    def __init__(self) -> None:
        self._arrivals = threading.Semaphore(0)
        self._released = threading.Event()

    def wait(self) -> None:
        self._arrivals.release()
        self._released.wait()

    def wait_for_arrival(self, count: int = 1, timeout: float = 20) -> None:
        for _ in range(count):
            if not self._arrivals.acquire(timeout=timeout):
                raise TimeoutError("no request reached the barrier")

    def release(self) -> None:
        self._released.set()


class Origin(Server):
    """Serves /products/ID from `database`, and 404 elsewhere, unless a handler applies.

    `requests` records what clients caused, and `probes` what the gateway asked by itself.
    """

    def __init__(
        self,
        database: Database | None = None,
        *,
        tls: ssl.SSLContext | None = None,
        address: str = LOOPBACK,
        record: bool = True,
    ) -> None:
        self.requests: list[Request] = []
        self.probes: list[Request] = []
        self._record = record
        self._handlers: list[tuple[str, Handler, bool]] = []
        self._served: dict[str, Reply] = {}  # the latest that a client got, by path
        self._database = database
        self._tls = tls
        super().__init__(address)
        self.url = f"{'https' if tls else 'http'}://{f'[{address}]' if ':' in address else address}:{self.port}"

    def handle(self, pattern: str, handler: Handler | Reply, *, probes: bool = False) -> None:
        """Answers paths that match the glob `pattern`, ahead of earlier handlers; with `probes`, for probes too."""

        def answer(request: Request) -> Reply | None:
            return handler if isinstance(handler, Reply) else handler(request)

        self._handlers.insert(0, (pattern, answer, probes))

    def barrier(self) -> Hold:
        """A barrier for a handler of your own, released at the latest when the origin closes."""
        hold = Hold()
        self.callback(hold.release)
        return hold

    def hold(self, pattern: str, handler: Handler | None = None) -> Hold:
        """Makes matching requests work out their reply, then wait for release() before sending it."""
        hold = self.barrier()

        def held(request: Request) -> Reply | None:
            reply = (handler or self.product)(request)
            hold.wait()
            return reply

        self.handle(pattern, held)
        return hold

    def count(self, pattern: str = "*") -> int:
        return sum(fnmatch.fnmatchcase(request.path, pattern) for request in self.requests)

    def product(self, request: Request, headers: wire.Fields = ()) -> Reply:
        """The default handler. Like most frameworks, it reads 007 as 7. `headers` are added to a 200."""
        key = re.fullmatch(r"/products/(-?[0-9]+)", request.path)
        try:
            found = read_product(self._database, int(key[1])) if key and self._database else None
        except psycopg2.Error:
            return Reply(500, {"error": "the database failed"})
        return Reply(200, found, headers) if found else Reply(404, {"error": "not found"})

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.ExitStack() as stack:
            if self._tls:
                # Wrapping takes a socket over, and cut() needs the original.
                connection = stack.enter_context(self._tls.wrap_socket(connection.dup(), server_side=True))
            stream = stack.enter_context(connection.makefile("rb"))
            while self._answer_one(connection, stream):
                pass

    def _answer_one(self, connection: socket.socket, stream: BufferedIOBase) -> bool:
        line, headers = wire.read_head(stream)
        method, target, version = line.split(" ")
        request = Request(method, target, version, headers, connection, stream)
        is_probe = headers.get("User-Agent") == PROBE_AGENT or "Bloomgate-Replay" in headers
        if self._record:
            (self.probes if is_probe else self.requests).append(request)
        reply = self._handler_for(request, is_probe)(request)
        if reply is None:
            return False
        if self._record and not is_probe:
            self._served[request.path] = reply
        _ = request.body  # read, so that it is on record and the next request can be
        request.send(reply.encode(method))
        return headers.get("Connection").lower() != "close"

    def _handler_for(self, request: Request, is_probe: bool) -> Handler:
        for pattern, handler, takes_probes in self._handlers:
            if not fnmatch.fnmatchcase(request.path, pattern):
                continue
            if takes_probes or not is_probe:
                return handler
            # The gateway asks again for what this handler served: let a stranger have it, and tell an audit nothing.
            if purpose := request.headers.get("Bloomgate-Replay"):
                return lambda _: self._served.get(request.path, Reply()) if purpose == "stranger" else Reply(503)
        return self.product
