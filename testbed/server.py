"""A TCP server with a thread for each connection."""

import contextlib
import socket
import struct
import threading

from testbed.process import LOOPBACK, Resource, free_port


def reset_on_close(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def hang_up(connection: socket.socket) -> None:
    """Ends a connection, waking any thread that is blocked on it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Server(Resource):
    """Listens from construction on. A subclass implements _serve()."""

    def __init__(self, address: str = LOOPBACK, port: int | None = None) -> None:
        super().__init__()
        self.address = address
        self.port = port or free_port()
        self.connections_accepted = 0
        self._connections: set[socket.socket] = set()
        self.start()
        self.callback(self.stop)

    @property
    def connections_open(self) -> int:
        return len(self._connections)

    def start(self) -> None:
        """Listens again, on the same port, after stop()."""
        family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        self._listener = socket.create_server((self.address, self.port), family=family, backlog=1024)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def stop(self) -> None:
        """Refuses new connections and ends the open ones."""
        hang_up(self._listener)
        self._acceptor.join()
        self.cut()

    def cut(self) -> None:
        """Ends the open connections."""
        for connection in self._connections.copy():
            hang_up(connection)

    def _serve(self, connection: socket.socket) -> None:
        raise NotImplementedError

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections_accepted += 1
                self._connections.add(connection)
                threading.Thread(target=self._run, args=(connection,), daemon=True).start()

    def _run(self, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._serve(connection)
        finally:
            self._connections.discard(connection)
