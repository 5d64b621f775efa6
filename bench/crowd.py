"""Clients that send at a set rate, however slowly they are answered. wrk would wait, and so let a flood ebb."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from testbed import HOST, wire
from testbed.process import LOOPBACK

LOST = 0  # the status of a request whose connection failed or stayed silent
TIMEOUT_S = 20


@dataclass(frozen=True)
class Ask:
    method: str
    target: str
    headers: Mapping[str, str]


@dataclass
class Crowd:
    """`ask` makes the nth request. One that finds no idle connection opens another."""

    ask: Callable[[int], Ask]
    per_second: float
    sent: int = 0
    seconds: float = 0  # that the sending took
    statuses: list[int] = field(default_factory=list)
    latencies_ms: list[float] = field(default_factory=list)
    _idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = field(default_factory=list)
    _tasks: list[asyncio.Task[None]] = field(default_factory=list)

    async def send(self, port: int, seconds: float) -> None:
        began = time.monotonic()
        for number in range(round(seconds * self.per_second)):
            await asyncio.sleep(began + number / self.per_second - time.monotonic())
            self._tasks.append(asyncio.create_task(self._time(port, self.ask(number))))
            self.sent += 1
            self.seconds = time.monotonic() - began + 1 / self.per_second

    async def finish(self, *, waits: bool) -> None:
        for task in () if waits else self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        for task in self._tasks:
            if not task.cancelled():
                task.result()
        for _, writer in self._idle:
            writer.close()

    async def _time(self, port: int, ask: Ask) -> None:
        began = time.monotonic()
        try:
            status = await asyncio.wait_for(self._exchange(port, ask), TIMEOUT_S)
        except (OSError, EOFError):
            status = LOST
        self.statuses.append(status)
        self.latencies_ms.append(1000 * (time.monotonic() - began))

    async def _exchange(self, port: int, ask: Ask) -> int:
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection(LOOPBACK, port)
        is_reusable = False
        try:
            writer.write(wire.format_head(f"{ask.method} {ask.target} HTTP/1.1", ask.headers, {"Host": HOST}))
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = re.search(rb"\ncontent-length: *([0-9]+)", head)
            await reader.readexactly(int(length[1]) if length else 0)
            is_reusable = b"\nconnection: close" not in head
            return int(head.split(b" ", 2)[1])
        finally:
            if is_reusable:
                self._idle.append((reader, writer))
            else:
                writer.close()


def send(port: int, seconds: float, patient: Sequence[Crowd], impatient: Sequence[Crowd] = ()) -> None:
    """The patient send for `seconds`. The impatient go on until those have all their answers, and then hang up."""

    async def run() -> None:
        sending = [asyncio.create_task(crowd.send(port, seconds + TIMEOUT_S)) for crowd in impatient]
        await asyncio.gather(*(crowd.send(port, seconds) for crowd in patient))
        for crowd in patient:
            await crowd.finish(waits=True)
        for task in sending:
            task.cancel()
        for crowd in impatient:
            await crowd.finish(waits=False)

    asyncio.run(run())
