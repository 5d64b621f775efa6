"""Scenarios that time a light load while something else goes on."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median, quantiles

from bench import traffic
from bench.comparison import STALE_ROUTE
from bench.lab import Lab
from bench.load import TARGETS_PER_SECOND, Judge, put_load, worst
from bench.results import ANSWERS, CPU, DATABASE_CPU, Row, Table
from bench.shop import Proxy, Shop
from testbed import Gateway
from testbed.process import run

LIGHT_RATE = 2000
LIGHT_CONNECTIONS = 16
QUIET_RATE = 500
REAL_TIME = ("chrt", "--fifo", "1")


class Stopwatch:
    """Times one kind of traffic on one proxy."""

    def __init__(self, shop: Shop, proxy: Proxy, kind: traffic.Traffic, prefix: Sequence[str] = ()) -> None:
        self._settings = shop.lab.settings
        self._proxy = proxy
        self._prefix = prefix
        self._judge = Judge(shop)
        self._targets = kind(shop, 50_000)
        self._judge.sample(proxy, traffic.hot_set(shop))

    def measure(self, connections: int = LIGHT_CONNECTIONS, rate: float | None = LIGHT_RATE, rounds: int = 0) -> Row:
        seconds, rounds = self._settings.seconds, rounds or self._settings.rounds
        load_once = partial(put_load, self._proxy, self._targets, seconds, connections, rate=rate, prefix=self._prefix)
        loads = [load_once() for _ in range(rounds)]
        return {
            "req/s": median(load.rate for load in loads),
            CPU: median(load.cpu_us for load in loads),
            DATABASE_CPU: median(load.database_cpu_us for load in loads),
            "p50 us": round(median(load.p50_us for load in loads)),
            "p99 us": round(median(load.p99_us for load in loads)),
            ANSWERS: worst([self._judge.verdict(self._proxy, self._targets, load, connections) for load in loads]),
        }


@contextmanager
def repeating(action: Callable[[], object], pause: float = 0) -> Iterator[list[float]]:
    """Repeats `action` in the background, and yields the list of how long each time took."""
    finished, seconds = threading.Event(), []

    def repeat() -> None:
        while not finished.wait(pause):
            began = time.monotonic()
            action()
            seconds.append(time.monotonic() - began)

    with ThreadPoolExecutor(1) as pool:
        repeater = pool.submit(repeat)
        try:
            yield seconds
        finally:
            finished.set()
        repeater.result()


def _against(quiet: Row, busy: Row, meanwhile: str) -> list[Row]:
    ratio = float(busy["p99 us"]) / max(1, float(quiet["p99 us"]))
    return [{"meanwhile": "nothing", **quiet}, {"meanwhile": meanwhile, **busy, "p99 ratio": ratio}]


def _stopwatches(shop: Shop, proxy: Proxy, kind: traffic.Traffic) -> Iterator[tuple[str, Stopwatch]]:
    """The timed client and the polls share a core with whatever else goes on, and queue for it.

    Where real-time priority is allowed, a second stopwatch has them run first, as they would on cores of their own.
    """
    yield "on a shared core", Stopwatch(shop, proxy, kind)
    try:
        run([*REAL_TIME, "true"])
    except RuntimeError:
        return
    _schedule_polls(shop, os.SCHED_FIFO, 1)
    yield "client and polls first", Stopwatch(shop, proxy, kind, REAL_TIME)
    _schedule_polls(shop, os.SCHED_OTHER, 0)  # for the next proxy's shared core


def _schedule_polls(shop: Shop, policy: int, priority: int) -> None:
    for (pid,) in shop.database.execute("SELECT pid FROM pg_stat_activity WHERE query ~ '^PREPARE bloomgate_poll'"):
        os.sched_setscheduler(pid, policy, os.sched_param(priority))


def _poll_totals(gateway: Gateway) -> tuple[float, float]:
    """The seconds that polls have taken, and their number."""
    lines = gateway.admin("GET", "/metrics").text.splitlines()
    metrics = dict(line.rsplit(" ", 1) for line in lines if line.startswith("bloomgate_feed_poll_duration_seconds"))
    return (
        float(metrics["bloomgate_feed_poll_duration_seconds_sum"]),
        float(metrics["bloomgate_feed_poll_duration_seconds_count"]),
    )


def fence_latency(lab: Lab) -> Iterator[Table]:
    """What the fence adds on a quiet gateway: exact answers, less those of a gateway that need not wait."""
    many = lab.settings.many_connections
    table = Table("latency of absent IDs on a quiet gateway")
    with Shop(lab) as shop:
        limits = {"connections": 2 * many + 1000}
        exact = shop.bloomgate(limits=limits)
        waiting = Stopwatch(shop, exact, traffic.absent)
        unfenced = Stopwatch(shop, shop.bloomgate(route={"max_staleness_ms": 10_000}, limits=limits), traffic.absent)
        for connections in (1, 16, 256, many):
            rate = max(QUIET_RATE, connections)
            seconds_before, polls_before = _poll_totals(exact.gateway)
            row = waiting.measure(connections, rate)
            seconds, polls = _poll_totals(exact.gateway)
            base = unfenced.measure(connections, rate)
            for percentile in ("p50", "p99"):
                row[f"{percentile} added"] = int(row[f"{percentile} us"]) - int(base[f"{percentile} us"])
            row["mean poll us"] = 1e6 * (seconds - seconds_before) / (polls - polls_before)
            row[ANSWERS] = worst([str(row.pop(ANSWERS)), str(base[ANSWERS])])
            table.rows.append({"connections": connections, **row})
    yield table


def flood_latency(lab: Lab) -> Iterator[Table]:
    """Hot IDs during a flood of absent ones, paced towards half of the gateway's capacity. HAProxy gets the same."""
    seconds, connections = lab.settings.seconds, lab.settings.connections
    with Shop(lab) as shop:
        proxies: list[Proxy] = [shop.bloomgate(), shop.bloomgate("bloomgate, 100 ms stale", STALE_ROUTE)]
        proxies += [shop.peer(name) for name in lab.settings.peers if name == "haproxy"]
        flood = traffic.absent(shop, TARGETS_PER_SECOND)
        capacity = put_load(proxies[0], flood, seconds, connections).rate
        for proxy in proxies:
            for priority, stopwatch in _stopwatches(shop, proxy, traffic.hot):
                quiet = stopwatch.measure()
                # The pauses come on top of the latency, so aiming at three fifths lands near a half.
                with ThreadPoolExecutor(1) as pool:
                    length = (seconds + 1) * lab.settings.rounds
                    flooding = pool.submit(put_load, proxy, flood, length, connections, rate=capacity * 0.6)
                    busy = stopwatch.measure()
                rate = flooding.result().rate
                # A request's own CPU cannot be told from the flood's.
                for row, total_rate in ((quiet, float(quiet["req/s"])), (busy, float(busy["req/s"]) + rate)):
                    for name in (CPU, DATABASE_CPU):
                        row[name] = float(row[name]) * float(row["req/s"]) / total_rate
                meanwhile = f"{rate:,.0f} absent IDs a second, {rate / capacity:.0%} of capacity"
                yield Table(f"hot IDs during a flood: {proxy.name}, {priority}", _against(quiet, busy, meanwhile))


def rebuild(lab: Lab) -> Iterator[Table]:
    """Mixed traffic while the filter is rebuilt again and again."""
    with Shop(lab) as shop:
        proxy = shop.bloomgate()
        for priority, stopwatch in _stopwatches(shop, proxy, traffic.mixed):
            quiet = stopwatch.measure()
            with repeating(lambda: proxy.gateway.post("/reload?wait=true", timeout=600)) as took:
                busy = stopwatch.measure()
            meanwhile = f"{len(took)} of {median(took):.2f} s each"
            yield Table(f"90 % absent during rebuilds, {priority}", _against(quiet, busy, meanwhile))


def bulk_update(lab: Lab) -> Iterator[Table]:
    """Mixed traffic while one statement updates every product, and until the gateway has recovered from it."""
    with Shop(lab) as shop:
        proxy = shop.bloomgate()
        gateway = proxy.gateway

        def update_and_recover() -> float:
            time.sleep(0.5)  # until wrk is sending
            shop.database.execute("UPDATE products SET price = price + 1")
            committed = time.monotonic()
            gateway.get("/products/1")  # its fence makes the gateway notice
            gateway.wait_until_protecting(600)
            return time.monotonic() - committed

        for priority, stopwatch in _stopwatches(shop, proxy, traffic.mixed):
            quiet = stopwatch.measure()
            during: list[Row] = []
            with ThreadPoolExecutor(1) as pool:
                recovery = pool.submit(update_and_recover)
                while not during or not recovery.done():
                    during.append(stopwatch.measure(rounds=1))
            busy = max(during, key=lambda row: float(row["p99 us"]))
            busy[ANSWERS] = worst([str(row[ANSWERS]) for row in during])
            meanwhile = f"{len(shop.keys):,} rows updated; protecting {recovery.result():.2f} s after the commit"
            title = f"90 % absent during a bulk update (the worst round), {priority}"
            yield Table(title, _against(quiet, busy, meanwhile))


def admin(lab: Lab) -> Iterator[Table]:
    """A full mixed load while the admin endpoints are called up to 50 times a second."""
    with Shop(lab) as shop:
        proxy = shop.bloomgate()
        stopwatch, gateway = Stopwatch(shop, proxy, traffic.mixed), proxy.gateway
        targets = itertools.cycle(("/status", "/metrics", "/readyz", "/explain?url=/products/1"))

        def call() -> None:
            if (status := gateway.admin("GET", target := next(targets)).status) != 200:
                raise RuntimeError(f"{target} answered {status}")

        quiet = stopwatch.measure(lab.settings.connections, None)
        with repeating(call, pause=0.02) as took:
            busy = stopwatch.measure(lab.settings.connections, None)
        meanwhile = f"admin calls: p50 {1000 * median(took):.1f} ms, p99 {1000 * quantiles(took, n=100)[98]:.1f} ms"
        yield Table("90 % absent beside the admin API", _against(quiet, busy, meanwhile))
