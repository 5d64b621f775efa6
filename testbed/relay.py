"""A TCP relay that misbehaves on demand."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

from testbed.process import LOOPBACK
from testbed.server import Server, hang_up
from testbed.wire import PIECE_BYTES


class Relay(Server):
    """Listens on `port` and relays to `target_port`, which may be changed. cut(), stop() and start() are Server's.

    `delay` holds back each piece from the target by that many seconds. `on_request` and `on_reply` see each piece
    before it is passed on; they may block, and end that connection by raising ConnectionError.
    """

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.delay = 0.0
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

    def _pump(self, source: socket.socket, sink: socket.socket, is_reply: bool) -> None:
        client = sink if is_reply else source
        with contextlib.suppress(OSError):
            while piece := source.recv(PIECE_BYTES):
                (self.on_reply if is_reply else self.on_request)(piece)
                if is_reply and self.delay:
                    time.sleep(self.delay)
                self._flowing.wait()
                if client not in self._abandoned:
                    sink.sendall(piece)
        self._flowing.wait()
        if not (is_reply and client in self._abandoned):
            hang_up(sink)
