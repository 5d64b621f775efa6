"""A throwaway Redis or Valkey server."""

import os
import socket
from typing import IO, Any

from testbed.process import LOOPBACK, Process, Resource, free_port, program, scratch_directory

# All that an ACL must allow on a single server. SELECT is for a database other than 0.
GATEWAY_COMMANDS = (
    "PING",
    "SELECT",
    "GET",
    "SET",
    "DEL",
    "UNLINK",
    "EVAL",
    "HMGET",
    "HSET",
    "HKEYS",
    "HDEL",
    "PTTL",
    "PEXPIRE",
)


class RedisError(Exception):
    """An error reply."""


class Redis(Resource):
    """A running server. `settings` are lines of redis.conf. $REDIS_SERVER names another program, such as Valkey."""

    def __init__(self, *settings: str, password: str | None = None, sentinel: bool = False) -> None:
        super().__init__()
        self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}{LOOPBACK}:{self.port}"
        self._password = password
        self._options = ["--sentinel"] if sentinel else []
        lines = [f"bind {LOOPBACK}", f"port {self.port}", *([] if sentinel else ['save ""']), *settings]
        if password:
            lines.append(f"requirepass {password}")
        with self._closing_on_error():
            self.directory = self.enter_context(scratch_directory())
            (self.directory / "redis.conf").write_text("\n".join(lines) + "\n")
            self.start()

    def start(self) -> None:
        """Starts the server again, on the same port, after stop() or crash()."""
        command = [program(os.environ.get("REDIS_SERVER", "redis-server")), "./redis.conf", *self._options]
        self.process = self.enter_context(Process(command, self.directory / "redis.log"))
        self.process.wait_for_port(self.port)

    def stop(self) -> None:
        self.process.stop()

    def crash(self) -> None:
        self.process.kill()

    def command(self, *words: str | bytes | int) -> Any:
        """Returns bytes, an int, None or a list of those."""
        with socket.create_connection((LOOPBACK, self.port), 10) as connection, connection.makefile("rb") as replies:
            if self._password:
                connection.sendall(_encode("AUTH", self._password))
                _read_reply(replies)
            connection.sendall(_encode(*words))
            return _read_reply(replies)

    def info(self) -> dict[str, str]:
        lines = self.command("INFO").decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)


def _encode(*words: str | bytes | int) -> bytes:
    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts)


def _read_reply(replies: IO[bytes]) -> Any:
    line = replies.readline()
    kind, rest = line[:1], line[1:-2]
    match kind:
        case b"+":
            return rest
        case b"-":
            raise RedisError(rest.decode())
        case b":":
            return int(rest)
        case b"$":
            return None if int(rest) < 0 else replies.read(int(rest) + 2)[:-2]
        case b"*":
            return None if int(rest) < 0 else [_read_reply(replies) for _ in range(int(rest))]
    raise ConnectionError("Redis closed the connection")
