"""Scenarios for how the gateway and PostgreSQL bear on each other."""

import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median
from typing import Any

from bench import traffic
from bench.comparison import describe_stages
from bench.lab import Lab
from bench.latency import repeating
from bench.load import Judge, Load, ask_for_each, put_load
from bench.results import ANSWERS, CPU, DATABASE_CPU, DATABASE_SHARE, Row, Table
from bench.shop import Bloomgate, Shop
from testbed import Database, Relay, wait_until

BULK_ROWS = 50_000
_SHAPES = {"1 table": (0, 0), "50 tables": (49, 0), "200 tables": (199, 0), "500 partitions": (0, 500)}


def _measure(
    shop: Shop, proxy: Bloomgate, targets: list[str], rate: int, connections: int = 0, seconds: int = 0
) -> tuple[Load, Row]:
    """The median round by PostgreSQL's CPU, and its figures."""
    settings = shop.lab.settings
    # wrk pauses for whole milliseconds, so a connection can keep to a few hundred requests a second at most.
    connections = connections or max(16, rate // 100)
    proxy.gateway.reset_counters()
    loads = [
        put_load(proxy, targets, seconds or settings.seconds, connections, rate=rate) for _ in range(settings.rounds)
    ]
    load = sorted(loads, key=lambda each: each.database_cpu_us)[len(loads) // 2]
    row: Row = {"req/s": load.rate, CPU: load.cpu_us, DATABASE_CPU: load.database_cpu_us}
    row[DATABASE_SHARE] = 100 * load.database_cpu_seconds / load.seconds
    row["stages"] = describe_stages(proxy)
    return load, row


def _judged(shop: Shop, proxy: Bloomgate, targets: list[str], rate: int, connections: int = 0) -> tuple[Load, Row]:
    load, row = _measure(shop, proxy, targets, rate, connections)
    return load, {**row, ANSWERS: Judge(shop).verdict(proxy, targets, load, max(connections, 16, rate // 100))}


def _warm(shop: Shop, **settings: Any) -> Bloomgate:
    proxy = shop.bloomgate(**settings)
    ask_for_each(proxy, 2 * traffic.hot_set(shop), 16)
    return proxy


def _lookup_us(shop: Shop, rate: int) -> float:
    """PostgreSQL's CPU for the query that a hit saves: a prepared lookup by primary key, at the same rate."""
    lab, database = shop.lab, shop.database
    lookup = f"\\set id random(1, {len(traffic.hot_set(shop))})\nSELECT * FROM products WHERE id = :id"
    with lab.pgbench(database, lookup, rate, clients=1):
        mine = "application_name = 'pgbench' AND datname = %s AND query ^@ 'SELECT * FROM products'"
        wait_until(lambda: bool(database.value(f"SELECT count(*) FROM pg_stat_activity WHERE {mine}", database.name)))
        clock = lab.backend_clock(mine, database.name)
        rounds = []
        for _ in range(lab.settings.rounds):
            began, before = time.monotonic(), clock()
            time.sleep(lab.settings.seconds)
            rounds.append(1e6 * (clock() - before) / (rate * (time.monotonic() - began)))
    return median(rounds)


def _add_tables(database: Database, tables: int, partitions: int) -> list[dict[str, str]]:
    """Returns them as entries of depends_on."""
    names = [f"extra_{n}" for n in range(tables)]
    for name in names:
        database.execute(f"CREATE TABLE IF NOT EXISTS {name} (product_id bigint)")
    if partitions:
        names.append("parted")
        database.execute("CREATE TABLE parted (product_id bigint) PARTITION BY LIST (product_id)")
        database.execute(
            ";".join(f"CREATE TABLE part_{n} PARTITION OF parted FOR VALUES IN ({n})" for n in range(partitions))
        )
    return [{"table": name, "column": "product_id"} for name in names]


def database_cost(lab: Lab) -> Iterator[Table]:
    """PostgreSQL's CPU for a hit at each of --rates, against the lookup that it saves, by how much is watched."""
    table = Table("PostgreSQL's CPU for a hit")
    with Shop(lab) as shop:
        targets = traffic.hot(shop, 50_000)
        # One connection cannot be relied on for more, and the rate is taken as given.
        lookups = {rate: _lookup_us(shop, rate) for rate in {min(rate, 10_000) for rate in lab.settings.rates}}
        for shape, (tables, partitions) in _SHAPES.items():
            extras = _add_tables(shop.database, tables, partitions)
            others = [
                {"path": f"/extra-{n}/{{id}}", "depends_on": extras[n : n + 10]} for n in range(0, len(extras), 10)
            ]
            proxy = _warm(shop, other_routes=others)
            for rate in lab.settings.rates:
                load, row = _judged(shop, proxy, targets, rate)
                lookup = lookups[min(rate, 10_000)]
                table.rows.append(
                    {"watched": shape, "lookup us": lookup, "ratio": load.database_cpu_us / lookup, **row}
                )
            proxy.gateway.stop()
    yield table


def watched_writes(lab: Lab) -> Iterator[Table]:
    """The feed's load at each of --rates, while watched rows are written 1,000 times a second."""
    table = Table("absent IDs beside 1,000 watched writes a second")
    with Shop(lab) as shop:
        proxy, targets = shop.bloomgate(), traffic.absent(shop, 50_000)
        update = f"\\set id random(1, {len(shop.keys)})\nUPDATE products SET price = price + 1 WHERE id = :id"
        with lab.pgbench(shop.database, update, 1000):
            table.rows += [_judged(shop, proxy, targets, rate)[1] for rate in lab.settings.rates]
    yield table


def distance(lab: Lab) -> Iterator[Table]:
    """Hits with PostgreSQL at each of --round-trips, over a long wire and as a slow server."""
    table = Table("hits with a distant or slow PostgreSQL")
    with Shop(lab) as shop, Relay(lab.postgres.port) as link:
        url = shop.database.url_for(port=link.port)
        proxy, targets = _warm(shop, postgres=url), traffic.hot(shop, 50_000)
        for milliseconds in lab.settings.round_trips:
            for cause in ("latency", "delay"):
                setattr(link, cause, milliseconds / 1000)
                with Database(url) as far:
                    far.execute("SELECT")
                    round_trip_us = min(_time_us(far) for _ in range(max(2, 100 // milliseconds)))
                seconds = max(lab.settings.seconds, milliseconds // 150)
                put_load(proxy, targets, seconds, 64, rate=2000)  # until the gateway has adapted
                load, row = _measure(shop, proxy, targets, 2000, 64, seconds)
                setattr(link, cause, 0.0)
                table.rows.append(
                    {
                        "PostgreSQL is": "distant" if cause == "latency" else "slow",
                        "round trip us": round(round_trip_us),
                        "p50 us": load.p50_us,
                        "p50 in round trips": load.p50_us / round_trip_us,
                        **row,
                        ANSWERS: Judge(shop).verdict(proxy, targets, load, 64),
                    }
                )
    yield table


def _time_us(database: Database) -> float:
    began = time.monotonic()
    database.execute("SELECT")
    return 1e6 * (time.monotonic() - began)


def repeated_updates(lab: Lab) -> Iterator[Table]:
    """Hot and absent IDs while one statement after another updates 50,000 other rows."""
    table = Table(f"while {BULK_ROWS:,} rows are updated again and again")
    with Shop(lab) as shop:
        proxy = _warm(shop)
        first = len(traffic.hot_set(shop)) + 1
        update = f"UPDATE products SET price = price + 1 WHERE id BETWEEN {first} AND {first + BULK_ROWS - 1}"
        for name, kind in (("untouched hot IDs", traffic.hot), ("absent IDs", traffic.absent)):
            targets = kind(shop, 50_000)
            with repeating(lambda: shop.database.execute(update), pause=0.2) as took:
                load, row = _judged(shop, proxy, targets, 2000)
            table.rows.append({"traffic": name, "updates": len(took), "p99 us": load.p99_us, **row})
    yield table


def locked_table(lab: Lab) -> Iterator[Table]:
    """Uncached IDs on one route, while another route's table is locked and is asked for too."""
    table = Table("uncached IDs while another route's table is locked")
    with Shop(lab) as shop:
        shop.database.execute("CREATE TABLE brands AS SELECT id FROM products LIMIT 1000")
        brands = {"path": "/brands/{id}", "table": "brands", "source": "postgres", "query": "SELECT $1 AS id"}
        proxy = shop.bloomgate(other_routes=[brands], cache={"memory_mb": 0}, redis=None)
        targets, others = traffic.hot(shop, 50_000), [f"/brands/{key}" for key in shop.keys[:1000]]
        for meanwhile in ("nothing", "LOCK brands"):
            with closing(shop.database.connect()) as locker:
                locker.cursor().execute("SELECT" if meanwhile == "nothing" else meanwhile)
                with repeating(lambda: put_load(proxy, others, 1, 64, rate=200)):
                    load, row = _judged(shop, proxy, targets, 500)
            table.rows.append({"meanwhile": meanwhile, "p50 us": load.p50_us, "p99 us": load.p99_us, **row})
    yield table
