"""A TCP relay that misbehaves on demand."""

import contextlib
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from testbed.process import LOOPBACK
from testbed.server import Server, hang_up
from testbed.wire import PIECE_BYTES


class Relay(Server):
    """Listens on `port` and relays to `target_port`, which may be changed. cut(), stop() and start() are Server's.

    `delay` holds back each piece from the target by that many seconds, one after another, as a slow server would.
    `latency` does so without holding up the next piece, as a long wire would. `on_request` and `on_reply` see each
    piece before it is passed on; they may block, and end that connection by raising ConnectionError.
    """

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.delay = 0.0
        self.latency = 0.0
        self.on_request: Callable[[bytes], object] = lambda _: None
        self.on_reply: Callable[[bytes], object] = lambda _: None
        self._flowing = threading.Event()
        self._flowing.set()
        self._abandoned: set[socket.socket] = set()
        super().__init__()
        self.callback(self.resume)

    def go_silent(self) -> None:
        """Holds all data, on old and new connections, until resume() delivers it late."""
        self._flowing.clear()

    def resume(self) -> None:
        self._flowing.set()

    def abandon(self) -> None:
        """Drops all further data on the connections now open, without closing them. New ones work."""
        self._abandoned |= self._connections.copy()

    def _serve(self, connection: socket.socket) -> None:
        with socket.create_connection((LOOPBACK, self.target_port)) as target:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pump, args=(target, connection, True), daemon=True)
            replies.start()
            self._pump(connection, target, False)
            replies.join()
        self._abandoned.discard(connection)

    def _late_pieces(self, source: socket.socket) -> Iterator[bytes]:
        """What `source` sends, each piece `latency` after it came."""
        on_the_wire: deque[tuple[float, bytes]] = deque()
        is_open = True
        while is_open or on_the_wire:
            wait = on_the_wire[0][0] - time.monotonic() if on_the_wire else None
            if wait is not None and wait <= 0:
                yield on_the_wire.popleft()[1]
            elif wait is None or select.select([source] if is_open else [], [], [], wait)[0]:
                piece = source.recv(PIECE_BYTES)
                if is_open := bool(piece):
                    on_the_wire.append((time.monotonic() + self.latency, piece))

    def _pump(self, source: socket.socket, sink: socket.socket, is_reply: bool) -> None:
        client = sink if is_reply else source
        with contextlib.suppress(OSError):
            for piece in self._late_pieces(source) if is_reply else iter(lambda: source.recv(PIECE_BYTES), b""):
                (self.on_reply if is_reply else self.on_request)(piece)
                if is_reply and self.delay:
                    time.sleep(self.delay)
                self._flowing.wait()
                if client not in self._abandoned:
                    sink.sendall(piece)
        self._flowing.wait()
        if not (is_reply and client in self._abandoned):
            hang_up(sink)
