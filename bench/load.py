"""Puts load on a proxy with wrk, and checks its answers."""

import json
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench.results import RIGHT
from bench.shop import Bloomgate, Proxy, Shop
from bench.traffic import CURL_HEADERS, OTHER
from testbed import HOST, Process, Response, scratch_directory, wire
from testbed.client import get_many
from testbed.process import LOOPBACK, Resource

SCRIPT = Path(__file__).parent / "replay.lua"
TARGETS_PER_SECOND = 150_000  # about as many as wrk sends
SAMPLE_SIZE = 512
LONGEST_LAP_S = 600
TURN_S = 0.1
QUIET_S = 0.008  # two ticks of the kernel, which books a running process's time only at those
LONGEST_OVERRUN_S = 0.5  # a gateway that follows a stream of writes is never quiet
FAILED_OUTCOMES = ("shed", "limited", "error")


@dataclass
class Load:
    requests: int
    seconds: float
    not_2xx: int
    lost: int
    p50_us: int
    p99_us: int
    cpu_seconds: float
    database_cpu_seconds: float = 0

    @property
    def rate(self) -> float:
        return self.requests / self.seconds

    @property
    def cpu_us(self) -> float:
        return self.cpu_seconds / max(1, self.requests) * 1e6

    @property
    def database_cpu_us(self) -> float:
        return self.database_cpu_seconds / max(1, self.requests) * 1e6


class _Wrk(Resource):
    """One run of wrk, which ends by itself after `most_seconds`."""

    def __init__(
        self,
        proxy: Proxy,
        targets: Sequence[str],
        most_seconds: int,
        connections: int,
        headers: Mapping[str, str],
        rate: float | None = None,
        body: bytes | None = None,
        prefix: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._turn_seconds = self._database_cpu_seconds = 0.0
        with self._closing_on_error():
            directory = self.enter_context(scratch_directory())
            framing = {"Host": HOST, "Content-Length": str(len(body)) if body else None}
            (directory / "targets").write_text("\n".join(targets))
            (directory / "rest").write_bytes(wire.format_head(" HTTP/1.1", headers, framing) + (body or b""))
            os.mkfifo(directory / "gate")
            self._gate = self.enter_context((directory / "gate").open("r+b", buffering=0))
            url = f"{'https' if proxy.tls else 'http'}://{LOOPBACK}:{proxy.port}"
            options = ["-t1", f"-c{connections}", f"-d{most_seconds}s", "--timeout=30s", f"--script={SCRIPT}"]
            arguments = ["targets", "rest", "POST" if body else "GET", 1000 * connections / rate if rate else 0]
            self._proxy_clock = proxy.process.cpu_clock()
            self._cpu_before = self._proxy_clock()
            self._proxy = proxy
            command = [*prefix, "wrk", *options, url, "--", *map(str, arguments)]
            # Between its turns wrk is stopped, and no other signal would end it if this program died.
            self._process = self.enter_context(Process(command, directory / "log", stop_signal=signal.SIGKILL))

    def let_connect(self) -> None:
        self._database_clock = self._proxy.database_clock()
        self._database_before = self._database_clock()
        self._gate.write(b"go")

    def result(self) -> Load:
        if self._process.wait(None) != 0:
            raise RuntimeError(f"wrk failed:\n{self._process.log}")
        cpu_seconds = self._proxy_clock() - self._cpu_before
        database_cpu_seconds = self._database_clock() - self._database_before
        figures = json.loads(self._process.log.splitlines()[-1])
        return Load(**figures, cpu_seconds=cpu_seconds, database_cpu_seconds=database_cpu_seconds)

    def await_word(self, word: str) -> None:
        self._process.wait_until(lambda: word in self._process.log, f"it said {word}", LONGEST_LAP_S)

    def take_turn(self, seconds: float) -> None:
        database_clock = self._proxy.database_clock()
        began, database_before = time.monotonic(), database_clock()
        self._process.send_signal(signal.SIGCONT)
        time.sleep(seconds)
        self._process.send_signal(signal.SIGSTOP)
        self._turn_seconds += time.monotonic() - began
        self._database_cpu_seconds += database_clock() - database_before
        # The requests that were already sent belong to this turn.
        busy, deadline = QUIET_S, time.monotonic() + LONGEST_OVERRUN_S
        while busy > QUIET_S / 10 and time.monotonic() < deadline:
            before = self._proxy_clock()
            time.sleep(QUIET_S)
            busy = self._proxy_clock() - before
            self._turn_seconds += busy

    def end_turns(self) -> Load:
        self._process.send_signal(signal.SIGINT)
        self._process.send_signal(signal.SIGCONT)
        # If the thread that sends took the signal, the main thread sleeps on to the end of `most_seconds`.
        while self._process.exit_code is None:
            time.sleep(QUIET_S)
            self._process.send_signal(signal.SIGINT)
        return replace(self.result(), seconds=self._turn_seconds, database_cpu_seconds=self._database_cpu_seconds)


def put_load(
    proxy: Proxy,
    targets: Sequence[str],
    seconds: int,
    connections: int,
    *,
    headers: Mapping[str, str] = CURL_HEADERS,
    rate: float | None = None,
    body: bytes | None = None,
    prefix: Sequence[str] = (),
) -> Load:
    """As fast as the proxy answers, or with pauses that aim at `rate` requests a second. A `body` makes it POST."""
    with _Wrk(proxy, targets, seconds, connections, headers, rate, body, prefix) as wrk:
        wrk.let_connect()
        return wrk.result()


def ask_for_each(proxy: Proxy, targets: Sequence[str], connections: int) -> None:
    with _Wrk(proxy, targets, LONGEST_LAP_S, connections, CURL_HEADERS) as wrk:
        wrk.let_connect()
        wrk.await_word("lapped")


def put_load_in_turns(
    proxies: Sequence[Proxy],
    targets: Sequence[str],
    seconds: int,
    connections: int,
    headers: Mapping[str, str] = CURL_HEADERS,
    turn: float = TURN_S,
    rate: float | None = None,
) -> list[Load]:
    """The same load on each proxy for `seconds` in all, in turns so short that a drift of the machine hits all alike.

    Each proxy's wrk is stopped between its turns, so the latencies mean nothing.
    """
    with Resource() as stack:
        most_seconds = 60 + 3 * seconds * len(proxies)
        runs = [
            stack.enter_context(_Wrk(proxy, targets, most_seconds, connections, headers, rate)) for proxy in proxies
        ]
        for run in runs:
            run.await_word("ready")
        turns, loads = round(seconds / turn), {}
        for number in range(1, turns + 1):
            for run in random.sample(runs, len(runs)):  # so that none always follows the same one
                if number == 1:
                    run.let_connect()
                run.take_turn(turn)
                if number == turns:
                    loads[run] = run.end_turns()
        return [loads[run] for run in runs]


class Judge:
    """Finds wrong answers: in wrk's counts, in the gateway's, and in a sample whose bodies are read."""

    def __init__(self, shop: Shop, headers: Mapping[str, str] = CURL_HEADERS) -> None:
        self._existing = {OTHER, *(f"/products/{key}" for key in shop.keys)}
        self._description = "x" * shop.padding
        self._headers = headers

    def verdict(self, proxy: Proxy, targets: Sequence[str], load: Load, connections: int) -> str:
        """RIGHT, or what was wrong."""
        laps, rest = divmod(load.requests, len(targets))
        is_absent = [target not in self._existing for target in targets]
        expected = laps * sum(is_absent) + sum(is_absent[:rest])
        # Requests in flight at the end blur the count, unless all are of one kind.
        slack = connections if 0 < expected < load.requests else 0
        outcomes = proxy.gateway.outcomes(-1) if isinstance(proxy, Bloomgate) else Counter()
        if load.lost or not load.requests:
            return f"{load.lost:,} lost, {load.requests:,} answered"
        if abs(load.not_2xx - expected) > slack:
            return f"{load.not_2xx:,} were not 2xx, for {expected:,} absent keys"
        if failed := {name: outcomes[name] for name in FAILED_OUTCOMES if outcomes[name]}:
            return f"the gateway counted {failed}"
        return self.sample(proxy, random.choices(targets[: load.requests], k=SAMPLE_SIZE))

    def sample(self, proxy: Proxy, targets: Sequence[str]) -> str:
        responses = get_many(proxy.port, targets, self._headers, connections=16, tls=proxy.tls)
        for target, response in zip(targets, responses, strict=True):
            if not self._is_right(target, response):
                return f"{target} got {response.status} {response.body[:60]!r}"
        return RIGHT

    def _is_right(self, target: str, response: Response) -> bool:
        if target not in self._existing:
            return response.status == 404 and b"not found" in response.body.lower()
        product = {"id": target.rpartition("/")[2], "description": self._description}
        return response.status == 200 and bool(response.json() == ({"ok": True} if target == OTHER else product))


def worst(verdicts: Sequence[str]) -> str:
    return next((verdict for verdict in verdicts if verdict != RIGHT), RIGHT)
