"""HTTP/2 under h2load, beside HAProxy and nginx."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench import traffic
from bench.comparison import Tally, tabulate
from bench.lab import Lab
from bench.load import Judge, Load
from bench.results import RIGHT, Table
from bench.shop import Bloomgate, Proxy, Shop
from testbed import HOST, scratch_directory
from testbed.process import LOOPBACK, run

CONNECTIONS = 64
TARGETS = 20_000


@dataclass(frozen=True)
class Case:
    name: str
    kind: traffic.Traffic
    requests: int  # in a round
    streams: int = 16

    @property
    def peers(self) -> tuple[str, str]:
        """Of the two set-ups of nginx, only the better for this traffic takes part."""
        return "haproxy", "nginx-lua" if self.kind is traffic.absent else "nginx"


CASES = (
    Case("absent IDs", traffic.absent, 200_000),
    Case("hot IDs", traffic.hot, 200_000),
    Case("pass-through", traffic.passing, 20_000),
    Case("absent IDs, one stream", traffic.absent, 30_000, streams=1),
    Case("hot IDs, one stream", traffic.hot, 30_000, streams=1),
)


def put_load(proxy: Proxy, targets: Sequence[str], case: Case) -> Load:
    base = f"{'https' if proxy.tls else 'http'}://{LOOPBACK}:{proxy.http2_port or proxy.port}"
    clock, database_clock = proxy.process.cpu_clock(), proxy.database_clock()
    with scratch_directory() as directory:
        (directory / "urls").write_text("".join(f"{base}{target}\n" for target in targets))
        options = [f"-n{case.requests}", f"-c{CONNECTIONS}", f"-m{case.streams}", "--connection-active-timeout=60"]
        before, database_before = clock(), database_clock()
        report = run(["h2load", *options, f"-H:authority: {HOST}", "-Haccept: */*", "-i", directory / "urls"])
        cpu_seconds, database_seconds = clock() - before, database_clock() - database_before
    counts = re.search(r"finished in \S+, ([\d.]+) req/s.*status codes: (\d+) 2xx, \d+ 3xx, (\d+) 4xx", report, re.S)
    if not counts or not re.search(r"Application protocol: h2c?\n", report):
        raise RuntimeError(f"h2load failed:\n{report}")
    found, absent = int(counts[2]), int(counts[3])
    seconds = case.requests / float(counts[1])
    return Load(found + absent, seconds, absent, case.requests - found - absent, 0, 0, cpu_seconds, database_seconds)


def compare(lab: Lab, *, tls: bool) -> Iterator[Table]:
    with Shop(lab, tls=tls) as shop:
        ours, judge = shop.bloomgate(), Judge(shop)
        peers = [shop.peer(name) for name in lab.settings.peers if name != "varnish"]
        for case in CASES:
            tallies = [Tally(ours), *(Tally(peer) for peer in peers if peer.name in case.peers)]
            targets = case.kind(shop, TARGETS)
            for tally in tallies:
                tally.verdicts.append(judge.sample(tally.proxy, traffic.hot_set(shop)))  # which also warms it
                if isinstance(tally.proxy, Bloomgate):
                    tally.proxy.gateway.reset_counters()
            for _ in range(lab.settings.rounds):
                for tally in random.sample(tallies, len(tallies)):
                    load = put_load(tally.proxy, targets, case)
                    is_right = not load.lost and load.not_2xx == (load.requests if case.kind is traffic.absent else 0)
                    tally.loads.append(load)
                    tally.verdicts.append(RIGHT if is_right else f"{load.lost:,} lost, {load.not_2xx:,} were 4xx")
            yield tabulate(f"{case.name}, HTTP/2{' with TLS' if tls else ''}", tallies)


def http2(lab: Lab) -> Iterator[Table]:
    """HTTP/2 by prior knowledge: 64 connections of 16 streams, and of one."""
    return compare(lab, tls=False)


def http2_tls(lab: Lab) -> Iterator[Table]:
    """The same by ALPN."""
    return compare(lab, tls=True)
