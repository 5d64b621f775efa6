"""Scenarios for what bloomgate costs: time to start, memory, and work for PostgreSQL and its writers."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from bench import traffic
from bench.lab import Lab
from bench.load import Judge, put_load, worst
from bench.results import ANSWERS, DATABASE_CPU, RIGHT, Row, Table
from bench.shop import Bloomgate, Shop
from testbed import Database, Gateway, Postgres, scratch_directory, wait_until
from testbed.postgres import postgres_program
from testbed.process import Resource, run

MB = 1 << 20
LONG_S = 3600
KEYS_PER_CHECK = 10_000


def _timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def _psql(lab: Lab, database: Database, *statements: str) -> None:
    commands = [f"--command={statement}" for statement in statements]
    run([*lab.pinned, postgres_program("psql"), "-X", "-vON_ERROR_STOP=1", "-o/dev/null", *commands, database.url])


def _ended_backends_cpu(lab: Lab) -> float:
    """A load's connections are gone by the time it is over."""
    fields = Path(f"/proc/{lab.postgres.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def _start_until_ready(gateway: Gateway) -> None:
    gateway.start()
    gateway.wait_until_ready(LONG_S)


def start(lab: Lab) -> Iterator[Table]:
    """Time to verified and ready at each of --keys, from the table and from a filter shared through Redis."""
    yield Table("start to ready", [_start_with(lab, count) for count in lab.settings.keys])


def _start_with(lab: Lab, count: int) -> Row:
    with Resource() as stack:
        database = stack.enter_context(lab.database())
        database.execute("CREATE TABLE products AS SELECT generate_series(1, %s::bigint) AS id", count)
        database.execute("ALTER TABLE products ADD PRIMARY KEY (id)")
        database.execute("VACUUM (FREEZE, ANALYZE) products")
        database.execute("CHECKPOINT")
        config = {"key_sets": [{"name": "ids", "table": "products", "column": "id"}], "routes": []}
        scan = partial(_psql, lab, database, "SELECT count(*) FROM products", "COPY products (id) TO STDOUT")

        def time_start(gateway: Gateway) -> float:
            gateway.stop()
            return _timed(partial(_start_until_ready, gateway))

        rounds = range(lab.settings.rounds)
        psql_s = median(_timed(scan) for _ in rounds)
        alone = stack.enter_context(lab.gateway(database, {**config, "redis": None}))
        database_before = _ended_backends_cpu(lab)
        cold_s = median(time_start(alone) for _ in rounds)
        peak, size = alone.process.memory_bytes(peak=True), alone.status()["key_sets"][0]["filter"]["bytes"]
        alone.stop()
        database_s = (_ended_backends_cpu(lab) - database_before) / len(rounds)

        sharer = stack.enter_context(lab.gateway(database, config))
        _start_until_ready(sharer)
        wait_until(lambda: bool(lab.redis.command("KEYS", "*manifest")), "the filter to be shared", 600)
        joiner = stack.enter_context(lab.gateway(database, config))
        warm_s = median(time_start(joiner) for _ in rounds)
        was_warm = joiner.status()["key_sets"][0]["filter"]["last_verification"]["from_shared"]
        found = joiner.post("/keys/check", {"keys": [1, count // 2, count]})["results"] == ["maybe"] * 3
        return {
            "keys": count,
            "ready s": cold_s,
            "PostgreSQL CPU s": database_s,
            "psql s": psql_s,
            "to psql": cold_s / psql_s,
            "filter MB": size / MB,
            "peak MB": peak / MB,
            "warm s": warm_s,
            "warm speed-up": cold_s / warm_s,
            "warm peak MB": joiner.process.memory_bytes(peak=True) / MB,
            ANSWERS: "a key is missing" if not found else RIGHT if was_warm else "the shared filter was not used",
        }


def idle_connections(lab: Lab) -> Iterator[Table]:
    """Resident memory for each connection that has made a request and stays open."""
    count = lab.settings.many_connections
    with Shop(lab) as shop, ExitStack() as clients:
        gateway = shop.bloomgate(limits={"connections": count + 1000}).gateway
        gateway.get("/products/1")
        before = gateway.process.memory_bytes()
        statuses = {clients.enter_context(gateway.connect()).get("/products/1").status for _ in range(count)}
        each = (gateway.process.memory_bytes() - before) / count / 1024
        verdict = RIGHT if statuses == {200} else f"statuses {statuses}"
        yield Table("idle connections", [{"connections": count, "KB each": each, ANSWERS: verdict}])


def trigger(lab: Lab) -> Iterator[Table]:
    """The feed's cost to writers: with fsync off, where nothing hides it, and with durable commits."""
    with lab.database() as database:
        yield _trigger_cost(lab, database, "the trigger's cost, fsync off")
    with Postgres({"fsync": "on", "wal_level": "replica"}) as durable, durable.create_database() as database:
        yield _trigger_cost(lab, database, "the trigger's cost, fsync on")


def _trigger_cost(lab: Lab, database: Database, title: str) -> Table:
    rows, tables = lab.settings.products, ("bare", "one_key", "three_keys")
    keys = [("one_key", "id"), ("three_keys", "id"), ("three_keys", "brand"), ("three_keys", "name")]
    with scratch_directory() as directory:
        for table in tables:
            database.execute(
                f"CREATE TABLE {table} (id bigserial PRIMARY KEY, name text, price integer, brand integer)"
            )
            (directory / f"{table}.sql").write_text(f"INSERT INTO {table} VALUES (DEFAULT, 'Teapot', 25, 7)")
        (directory / "rows").write_text("".join(f"{-n}\tTeapot\t25\t7\n" for n in range(rows, 0, -1)))
        key_sets = [{"name": f"{table}-{column}", "table": table, "column": column} for table, column in keys]
        lab.gateway(database, {"key_sets": key_sets, "routes": []}).close()

        def insert_us(table: str) -> float:
            options = ["-n", "-Mprepared", f"-f{table}.sql", f"--time={lab.settings.seconds}", database.url]
            output = run([postgres_program("pgbench"), *options], cwd=directory)
            return 1e6 / float(re.findall(r"tps = ([\d.]+)", output)[0])

        def copy_us(table: str) -> float:
            database.execute(f"TRUNCATE {table}, bloomgate.change_log")
            return _timed(partial(_psql, lab, database, f"\\copy {table} FROM '{directory}/rows'")) / rows * 1e6

        def update_us(table: str) -> float:
            database.execute(f"VACUUM {table}")
            return _timed(partial(database.execute, f"UPDATE {table} SET price = price + 1")) / rows * 1e6

        result = Table(title)
        for name, measure in (("single-row INSERT", insert_us), ("COPY", copy_us), ("bulk UPDATE", update_us)):
            rounds = [[measure(table) for table in tables] for _ in range(lab.settings.rounds)]
            bare, one, three = (median(each[side] for each in rounds) for side in range(len(tables)))
            row: Row = {"write": name, "us/row without": bare, "with one key": one, "ratio": one / bare}
            result.rows.append({**row, "with three keys": three, "three to one": three / one})
        return result


def poll_load(lab: Lab) -> Iterator[Table]:
    """PostgreSQL's load at each of --replicas: idle, and with each replica asked for 4,000 absent IDs a second."""
    seconds, table = lab.settings.seconds * lab.settings.rounds, Table("PostgreSQL's load from polls")
    with Shop(lab) as shop:
        judge, targets = Judge(shop), traffic.absent(shop, 50_000)
        proxies: list[Bloomgate] = []

        def totals() -> tuple[float, int, float]:
            polls = sum(proxy.gateway.status()["feed"]["polls"] for proxy in proxies)
            return time.monotonic(), polls, sum(proxy.database_clock()() for proxy in proxies)

        def rates_since(before: tuple[float, int, float], state: str) -> Row:
            elapsed, polls, cpu = (now - then for now, then in zip(totals(), before, strict=True))
            return {f"{state} polls/s": polls / elapsed, f"{state} % of a core": 100 * cpu / elapsed}

        for count in sorted(lab.settings.replicas):
            proxies += [shop.bloomgate() for _ in range(count - len(proxies))]
            before = totals()
            time.sleep(seconds)
            row: Row = {"replicas": count, **rates_since(before, "idle")}
            before = totals()
            with ThreadPoolExecutor(count) as pool:
                loads = list(pool.map(lambda proxy: put_load(proxy, targets, seconds, 32, rate=4000), proxies))
            row.update(rates_since(before, "busy"))
            row["req/s"] = sum(load.rate for load in loads)
            row[ANSWERS] = worst([judge.verdict(p, targets, load, 32) for p, load in zip(proxies, loads, strict=True)])
            table.rows.append(row)
    yield table


def key_checks(lab: Lab) -> Iterator[Table]:
    """POST /keys/check with 10,000 keys a request, half of which exist."""
    table = Table("POST /keys/check")
    for kind in ("integer", "uuid", "text"):
        with Shop(lab, key_kind=kind) as shop:
            proxy = shop.bloomgate()
            gateway = proxy.gateway
            present = shop.keys[: KEYS_PER_CHECK // 2]
            body = {"keys": present + [shop.kind.absent() for _ in range(KEYS_PER_CHECK - len(present))]}
            results = gateway.post("/keys/check", body)["results"]
            admin = replace(proxy, name="admin", port=gateway.admin_port)
            headers = {"Host": gateway.config["admin"]["listen"], "Content-Type": "application/json"}
            post = partial(put_load, headers=headers, body=json.dumps(body).encode())
            loads = [post(admin, ["/keys/check"], lab.settings.seconds, 4) for _ in range(lab.settings.rounds)]
            right = "absent" not in results[: len(present)] and results.count("maybe") <= len(present) + 20
            right = right and not any(load.not_2xx or load.lost for load in loads)
            rate = median(load.rate for load in loads) * KEYS_PER_CHECK
            row: Row = {"keys": kind, "keys/s": rate, DATABASE_CPU: median(load.database_cpu_us for load in loads)}
            table.rows.append({**row, ANSWERS: RIGHT if right else "wrong or refused"})
    yield table
