"""The same client, on HTTP/2. It needs python3-h2, which checks every frame that the gateway sends."""

import importlib
import ssl
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

from testbed import wire
from testbed.client import HOST, Client, Response
from testbed.process import LOOPBACK


class StreamResetError(ConnectionError):
    def __init__(self, code: int) -> None:
        super().__init__(f"the stream was reset with code {code}")
        self.code = code


class Http2Client(Client):
    """Calls apply to the stream `current`, which is the latest request's unless you set it.

    A request's stream stays open until its Content-Length has been sent or, with Transfer-Encoding, until end().
    Only what read_body() yields opens a stream's window again. `goaways` lists (code, last stream).
    """

    def __init__(
        self, port: int, *, address: str = LOOPBACK, tls: ssl.SSLContext | None = None, timeout: float = 20
    ) -> None:
        if tls:
            tls.set_alpn_protocols(["h2"])
        super().__init__(port, address=address, tls=tls, timeout=timeout)
        self.current = 0
        self.goaways: list[tuple[int, int]] = []
        self._scheme = "https" if tls else "http"
        self._events: dict[int, deque[Any]] = defaultdict(deque)
        self._unsent: dict[int, int | None] = {}
        self._kinds = importlib.import_module("h2.events")
        config = importlib.import_module("h2.config").H2Configuration(
            header_encoding="latin-1", validate_outbound_headers=False, normalize_outbound_headers=False
        )
        self.h2 = importlib.import_module("h2.connection").H2Connection(config)
        self.h2._frame_dispatch_table[importlib.import_module("hyperframe.frame").GoAwayFrame] = self._on_goaway
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.sync()

    def send_request(self, method: str, target: str, headers: wire.Fields = (), body: bytes | None = None) -> None:
        given = [
            (name.lower(), value) for name, value in (headers.items() if isinstance(headers, Mapping) else headers)
        ]
        fields = {":method": method, ":scheme": self._scheme, ":path": target, ":authority": HOST}
        named = dict(given)
        if "host" in named:
            named[":authority"] = named["host"]
        pseudo = [(name, named.get(name, value)) for name, value in fields.items()]
        rest = [field for field in given if field[0] not in (*fields, "host", "transfer-encoding")]
        if body is not None and not {"content-length", "transfer-encoding"} & named.keys():
            named["content-length"] = str(len(body))
            rest.append(("content-length", str(len(body))))
        length = None if "transfer-encoding" in named else int(named.get("content-length") or 0)
        self.current = self.h2.get_next_available_stream_id()
        self._unsent[self.current] = length
        self.h2.send_headers(self.current, [each for each in pseudo + rest if each[1] is not None], length == 0)
        self.send(body or b"")

    def send(self, data: bytes) -> None:
        """Sends a part of the body, waiting for the window."""
        stream, rest = self.current, memoryview(data)
        while rest:
            while not (room := min(self.h2.local_flow_control_window(stream), self.h2.max_outbound_frame_size)):
                self._receive()
            part, rest = rest[:room], rest[room:]
            if (unsent := self._unsent[stream]) is not None:
                self._unsent[stream] = unsent - len(part)
            self.h2.send_data(stream, bytes(part), self._unsent[stream] == 0)
        self.flush()

    def end(self, trailers: Mapping[str, str] | None = None) -> None:
        if trailers:
            self.h2.send_headers(self.current, list(trailers.items()), True)
        else:
            self.h2.end_stream(self.current)
        self.flush()

    def reset(self) -> None:
        self.h2.reset_stream(self.current, 8)  # CANCEL
        self.flush()

    def flush(self) -> None:
        self.socket.sendall(self.h2.data_to_send())

    def sync(self) -> None:
        """Returns once the gateway has read all that was sent."""
        self.h2.ping(bytes(8))
        while not isinstance(self._next_event(0), self._kinds.PingAckReceived):
            pass

    def read_head(self) -> Response:
        (_, status), *fields = self._next_event(self.current).headers
        return Response("HTTP/2", int(status), "", wire.Headers(fields))

    def read_body(self, head: Response) -> Iterator[bytes]:
        return self._read_body(self.current, head)

    def is_closed_by_peer(self) -> bool:
        """Waits for the connection's end (True) or more of the current answer (False)."""
        try:
            while not any(hasattr(each, "headers") or hasattr(each, "data") for each in self._events[self.current]):
                self._receive()
        except ConnectionError:
            return True
        return False

    def _read_body(self, stream: int, head: Response) -> Iterator[bytes]:
        while not isinstance(event := self._next_event(stream), self._kinds.StreamEnded):
            if isinstance(event, self._kinds.TrailersReceived):
                head.headers.fields += event.headers
            elif event.data:
                self.h2.acknowledge_received_data(event.flow_controlled_length, stream)
                yield event.data
        del self._events[stream]
        if self._unsent[stream] == 0:
            del self._unsent[stream]

    def _next_event(self, stream: int) -> Any:
        while not self._events[stream]:
            self._receive()
        event = self._events[stream].popleft()
        if isinstance(event, self._kinds.StreamReset):
            raise StreamResetError(event.error_code)
        return event

    def _receive(self) -> None:
        self.flush()
        if not (data := self.socket.recv(wire.PIECE_BYTES)):
            raise wire.CutOffError("the connection was closed")
        for event in self.h2.receive_data(data):
            if isinstance(event, self._kinds.PingAckReceived):
                self._events[0].append(event)
            elif getattr(event, "stream_id", 0) and not isinstance(event, self._kinds.WindowUpdated):
                self._events[event.stream_id].append(event)

    # The library would take any GOAWAY for the end of all streams.
    def _on_goaway(self, frame: Any) -> tuple[list[Any], list[Any]]:
        self.goaways.append((frame.error_code, frame.last_stream_id))
        return [], []
