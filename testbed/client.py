"""An HTTP client that sends exactly what it is told to."""

import json
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from testbed import wire
from testbed.process import LOOPBACK, Resource

HOST = "shop.test"  # one name for all replicas, since Host is part of what an entry is stored under


@dataclass
class Response:
    version: str
    status: int
    reason: str
    headers: wire.Headers
    body: bytes = b""

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def detail(self) -> str:
        """The stage or reason that Cache-Status names, such as "filter"; empty if there is none."""
        return self.headers.get("Cache-Status").partition("detail=")[2].partition(";")[0]

    def json(self) -> Any:
        return json.loads(self.body)


class Client(Resource):
    """One connection. For raw bytes there are `socket`, send() and the buffered `stream`."""

    def __init__(
        self, port: int, *, address: str = LOOPBACK, tls: ssl.SSLContext | None = None, timeout: float = 20
    ) -> None:
        super().__init__()
        self.socket = socket.create_connection((address, port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.enter_context(self.socket)
        self.stream = self.enter_context(self.socket.makefile("rb"))

    def get(self, target: str, headers: wire.Fields = ()) -> Response:
        return self.request("GET", target, headers)

    def request(self, method: str, target: str, headers: wire.Fields = (), body: bytes | None = None) -> Response:
        """Returns the final response, skipping interim ones."""
        self.send_request(method, target, headers, body)
        while (response := self.read_response(method)).status in (100, 102, 103):
            pass
        return response

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def send_request(self, method: str, target: str, headers: wire.Fields = (), body: bytes | None = None) -> None:
        """Adds only Host and Content-Length, which `headers` can replace or, with None, remove."""
        defaults = {"Host": HOST, "Content-Length": None if body is None else str(len(body))}
        self.send(wire.format_head(f"{method} {target} HTTP/1.1", headers, defaults) + (body or b""))

    def read_head(self) -> Response:
        line, headers = wire.read_head(self.stream)
        version, status, reason = [*line.split(" ", 2), ""][:3]
        return Response(version, int(status), reason, headers)

    def read_body(self, head: Response) -> Iterator[bytes]:
        """Yields pieces as they arrive, and raises ConnectionError if the body is cut off."""
        return wire.read_body(self.stream, head.headers, until_close=True)

    def read_response(self, method: str = "GET") -> Response:
        response = self.read_head()
        if method != "HEAD" and response.status >= 200 and response.status not in (204, 304):
            response.body = b"".join(self.read_body(response))
        return response

    def is_closed_by_peer(self) -> bool:
        """Waits for the end of the stream (True) or more data (False)."""
        try:
            return not self.stream.peek(1)
        except ConnectionError:
            return True


def fetch(
    port: int, target: str, headers: wire.Fields = (), method: str = "GET", body: bytes | None = None
) -> Response:
    """One request on a connection of its own."""
    with Client(port) as client:
        return client.request(method, target, headers, body)


def get_many(
    port: int,
    targets: Sequence[str],
    headers: wire.Fields = (),
    connections: int = 128,
    tls: ssl.SSLContext | None = None,
) -> Iterator[Response]:
    """Yields the responses in order, keeping up to `connections` requests in flight."""
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(port, tls=tls)) for _ in targets[:connections]]
        for at in range(0, len(targets), connections):
            batch = list(zip(clients, targets[at : at + connections], strict=False))
            for client, target in batch:
                client.send_request("GET", target, headers)
            for place, (client, _) in enumerate(batch):
                response = client.read_response()
                if response.headers.get("Connection") == "close":
                    client.close()
                    clients[place] = stack.enter_context(Client(port, tls=tls))
                yield response
