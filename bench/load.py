"""Puts load on a proxy with wrk, and checks its answers."""

import json
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.results import RIGHT
from bench.shop import Bloomgate, Proxy, Shop
from bench.traffic import CURL_HEADERS, OTHER
from testbed import HOST, Response, scratch_directory, wire
from testbed.client import get_many
from testbed.process import LOOPBACK, run

SCRIPT = Path(__file__).parent / "replay.lua"
TARGETS_PER_SECOND = 150_000  # about as many as wrk sends
SAMPLE_SIZE = 512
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

    @property
    def rate(self) -> float:
        return self.requests / self.seconds

    @property
    def cpu_us(self) -> float:
        return self.cpu_seconds / max(1, self.requests) * 1e6


def put_load(
    proxy: Proxy,
    targets: Sequence[str],
    seconds: int,
    connections: int,
    *,
    headers: Mapping[str, str] = CURL_HEADERS,
    rate: float | None = None,
    body: bytes | None = None,
) -> Load:
    """As fast as the proxy answers, or with pauses that aim at `rate` requests a second. A `body` makes it POST."""
    framing = {"Host": HOST, "Content-Length": str(len(body)) if body else None}
    with scratch_directory() as directory:
        (directory / "targets").write_text("\n".join(targets))
        (directory / "rest").write_bytes(wire.format_head(" HTTP/1.1", headers, framing) + (body or b""))
        url = f"{'https' if proxy.tls else 'http'}://{LOOPBACK}:{proxy.port}"
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"--script={SCRIPT}"]
        arguments = ["targets", "rest", "POST" if body else "GET", str(1000 * connections / rate if rate else 0)]
        before = proxy.process.cpu_seconds()
        output = run(["wrk", *options, url, "--", *arguments], cwd=directory)
        return Load(**json.loads(output.splitlines()[-1]), cpu_seconds=proxy.process.cpu_seconds() - before)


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
