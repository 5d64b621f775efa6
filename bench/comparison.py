"""Scenarios that put the same load on bloomgate and on its peers, in turn."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bench import traffic
from bench.lab import Lab
from bench.load import TARGETS_PER_SECOND, TURN_S, Judge, Load, ask_for_each, put_load, put_load_in_turns, worst
from bench.results import ANSWERS, CPU, DATABASE_CPU, DATABASE_SHARE, PROXY, Row, Table
from bench.shop import FLOOR, Bloomgate, Proxy, Shop

ABSENT = {"absent IDs": traffic.absent}
HOT = {"hot IDs": traffic.hot}
STALE_ROUTE = {"max_staleness_ms": 100}


@dataclass
class Tally:
    """One proxy's rounds."""

    proxy: Proxy
    loads: list[Load] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)

    def total(self, figure: Callable[[Load], float]) -> float:
        return sum(map(figure, self.loads))

    @property
    def cpu_us(self) -> float:
        return 1e6 * self.total(lambda load: load.cpu_seconds) / max(1, self.total(lambda load: load.requests))

    @property
    def rate(self) -> float:
        return self.total(lambda load: load.requests) / self.total(lambda load: load.seconds)

    @property
    def database_share(self) -> float:
        return self.total(lambda load: load.database_cpu_seconds) / self.total(lambda load: load.seconds)


def run_round(
    lab: Lab,
    judge: Judge,
    tallies: Sequence[Tally],
    targets: Sequence[str],
    headers: Mapping[str, str],
    turn: float = TURN_S,
    rate: float | None = None,
) -> None:
    seconds, connections = lab.settings.seconds, lab.settings.connections
    proxies = [tally.proxy for tally in tallies]
    loads = put_load_in_turns(proxies, targets, seconds, connections, headers, turn, rate)
    for tally, load in zip(tallies, loads, strict=True):
        tally.loads.append(load)
        tally.verdicts.append(judge.verdict(tally.proxy, targets, load, connections))


def describe_stages(proxy: Bloomgate) -> str:
    """Which stages have answered on the last route since its counters were reset."""
    outcomes = proxy.gateway.outcomes(-1)
    shares = [(name, count / outcomes.total()) for name, count in outcomes.most_common()]
    return ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005)


def tabulate(title: str, tallies: list[Tally]) -> Table:
    """Means of all rounds. Both ratios are to the best peer by that measure, and above 1 where bloomgate is ahead."""
    peers = [tally for tally in tallies if not isinstance(tally.proxy, Bloomgate) and tally.proxy.name != FLOOR]
    floor = next((tally for tally in tallies if tally.proxy.name == FLOOR), None)
    table = Table(title)
    for tally in tallies:
        row: Row = {PROXY: tally.proxy.name, CPU: tally.cpu_us, "req/s": tally.rate}
        if isinstance(tally.proxy, Bloomgate):
            if peers:
                row["CPU ratio"] = min(peer.cpu_us for peer in peers) / tally.cpu_us
                row["rate ratio"] = tally.rate / max(peer.rate for peer in peers)
            if floor:
                row["to floor"] = tally.cpu_us / floor.cpu_us
            row[DATABASE_CPU] = 1e6 * tally.database_share / tally.rate
            row[DATABASE_SHARE] = 100 * tally.database_share
            row["stages"] = describe_stages(tally.proxy)
        row[ANSWERS] = worst(tally.verdicts)
        table.rows.append(row)
    return table


def compare(
    shop: Shop,
    proxies: Sequence[Proxy],
    kinds: Mapping[str, traffic.Traffic],
    shape: str = "",
    headers: Mapping[str, str] = traffic.CURL_HEADERS,
    turn: float = TURN_S,
    rate: float | None = None,
) -> Iterator[Table]:
    settings, judge = shop.lab.settings, Judge(shop, headers)
    for name, kind in kinds.items():
        tallies = [Tally(proxy) for proxy in proxies]
        for tally in tallies:
            if tally.proxy.name != FLOOR:
                tally.verdicts.append(judge.sample(tally.proxy, traffic.hot_set(shop)))
            put_load(tally.proxy, kind(shop, TARGETS_PER_SECOND), 1, 16, headers=headers)  # to warm up
            if isinstance(tally.proxy, Bloomgate):
                tally.proxy.gateway.reset_counters()
        for _ in range(settings.rounds):
            targets = kind(shop, TARGETS_PER_SECOND * settings.seconds)
            run_round(shop.lab, judge, tallies, targets, headers, turn, rate)
        yield tabulate(f"{name}, {shape}" if shape else name, tallies)


def contenders(shop: Shop, without: Sequence[str] = (), **settings: Any) -> list[Proxy]:
    ours = [shop.bloomgate(**settings), shop.bloomgate("bloomgate, 100 ms stale", STALE_ROUTE, **settings)]
    return [*ours, *(shop.peer(name) for name in shop.lab.settings.peers if name not in without)]


def headline(lab: Lab) -> Iterator[Table]:
    """Absent IDs, hot IDs, a mix, and pass-through."""
    with Shop(lab) as shop:
        proxies = contenders(shop)
        proxies.insert(2, shop.bloomgate("bloomgate, no io_uring", io_uring=False))
        proxies.insert(3, shop.bloomgate("bloomgate, stale, no io_uring", STALE_ROUTE, io_uring=False))
        yield from compare(shop, [*proxies, shop.peer(FLOOR)], ABSENT)
        yield from compare(shop, proxies, {**HOT, "90 % absent": traffic.mixed, "pass-through": traffic.passing})


def redis_hits(lab: Lab) -> Iterator[Table]:
    """Hits from Redis with the memory tier off, against nginx with Lua."""
    with Shop(lab) as shop:
        proxies = contenders(shop, without=("nginx", "varnish", "haproxy"), cache={"memory_mb": 0})
        yield from compare(shop, proxies, HOT, "from Redis")


def cold_misses(lab: Lab) -> Iterator[Table]:
    """Products that nobody has asked for yet, from the origin and from PostgreSQL, against nginx's cache."""
    with Shop(lab) as shop:
        product = f"json_build_object('id', id::text, 'description', repeat('x', {shop.padding}))"
        direct = {"source": "postgres", "query": f"SELECT {product} FROM products WHERE id = $1"}
        proxies = [shop.bloomgate(), shop.bloomgate("bloomgate, source postgres", direct), shop.peer("nginx")]
        judge, tallies = Judge(shop), [Tally(proxy) for proxy in proxies]
        everything = [f"/products/{key}" for key in random.sample(shop.keys, len(shop.keys))]
        share = len(everything) // lab.settings.rounds
        for number in range(lab.settings.rounds):
            run_round(lab, judge, tallies, everything[number * share :][:share], traffic.CURL_HEADERS)
            for tally in tallies:
                if tally.loads[-1].requests > share:
                    tally.verdicts.append("not all cold: raise --products or lower --seconds")
        yield tabulate("cold misses", tallies)


def bodies(lab: Lab) -> Iterator[Table]:
    """Hot IDs with bodies of 100 bytes, 100 KB and 1 MB."""
    for size, shape in ((100, "100-byte bodies"), (100_000, "100 KB bodies"), (1_000_000, "1 MB bodies")):
        with Shop(lab, body_bytes=size) as shop:
            yield from compare(shop, contenders(shop), HOT, shape)


def browser(lab: Lab) -> Iterator[Table]:
    """A browser's full set of headers."""
    with Shop(lab) as shop:
        yield from compare(shop, contenders(shop), ABSENT | HOT, "a browser's headers", traffic.BROWSER_HEADERS)


def new_connections(lab: Lab) -> Iterator[Table]:
    """A connection for each request."""
    with Shop(lab) as shop:
        headers = {**traffic.CURL_HEADERS, "Connection": "close"}
        yield from compare(shop, contenders(shop), ABSENT | HOT, "a connection each", headers)


def part_load(lab: Lab) -> Iterator[Table]:
    """Absent IDs at equal rates, well below capacity."""
    with Shop(lab) as shop:
        proxies = contenders(shop, without=("nginx", "varnish"))
        for rate in (2_000, 10_000, 30_000):
            # One turn a round, since all connections send at once when a turn begins.
            yield from compare(shop, proxies, ABSENT, f"{rate:,} a second", turn=lab.settings.seconds, rate=rate)


def key_types(lab: Lab) -> Iterator[Table]:
    """UUID and text keys."""
    for kind in ("uuid", "text"):
        with Shop(lab, key_kind=kind) as shop:
            yield from compare(shop, contenders(shop), ABSENT | HOT, f"{kind} keys")


def routes(lab: Lab) -> Iterator[Table]:
    """The last of 50 routes. The peers keep their one."""
    with Shop(lab) as shop:
        others = [{"path": f"/products-{n}/{{id}}"} for n in range(49)]
        yield from compare(shop, contenders(shop, other_routes=others), ABSENT | HOT, "50 routes")


def tls(lab: Lab) -> Iterator[Table]:
    """TLS on the listener, which Varnish lacks."""
    with Shop(lab, tls=True) as shop:
        yield from compare(shop, contenders(shop, without=("varnish",)), ABSENT | HOT, "TLS")


def zipf_writes(lab: Lab) -> Iterator[Table]:
    """Zipf traffic, with 1,000 updates a second over the most popular tenth. The peers ignore the updates."""
    with Shop(lab) as shop:
        proxies = contenders(shop)
        everything = [f"/products/{key}" for key in shop.keys]
        for proxy in proxies:  # to fill the caches
            ask_for_each(proxy, everything, lab.settings.connections)
        update = f"\\set id random(1, {len(shop.keys) // 10})\nUPDATE products SET price = price + 1 WHERE id = :id"
        with lab.pgbench(shop.database, update, 1000, clients=4):
            # In short turns, each would meet the writes of all the others' turns too.
            turn = lab.settings.seconds
            yield from compare(shop, proxies, {"Zipf": traffic.zipf}, "1,000 writes a second", turn=turn)


def threads(lab: Lab) -> Iterator[Table]:
    """One thread and two: a lock that they shared would raise the CPU per request. Best with three cores or more."""
    with Shop(lab) as shop:
        proxies = [shop.bloomgate(), shop.bloomgate("bloomgate, 2 threads", threads=2)]
        yield from compare(shop, proxies, ABSENT | HOT, "by threads")
