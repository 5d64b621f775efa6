"""What answers that join tables cost: hits beside unrelated writes, fills, and lists."""

import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from bench import traffic
from bench.comparison import HOT, Tally, compare, run_round, tabulate
from bench.lab import Lab
from bench.load import TARGETS_PER_SECOND, Judge
from bench.results import CPU, Table
from bench.shop import Bloomgate, Shop
from testbed.client import get_many

WRITES_PER_SECOND = 1000
READ_PRODUCTS = 2000  # the first half are hot, and the second half rest in the cache
UNRELATED_FROM, UNRELATED_ROWS = 1_000_000, 100_000
# A product has the tags of its family. By the number of tags: how many families there are.
FAMILIES = {5: READ_PRODUCTS, 200: READ_PRODUCTS, 5000: 50}
HIT_SIZES = (5, 200)
LIST_ROUTE = {"path": traffic.OTHER, "table": None, "column": None, "depends_on": [{"table": "tags"}]}


def _create_tags(shop: Shop) -> None:
    unrelated = f"generate_series({UNRELATED_FROM}, {UNRELATED_FROM + UNRELATED_ROWS})"
    columns = [f"ADD family_{size} int GENERATED ALWAYS AS (id % {count}) STORED" for size, count in FAMILIES.items()]
    shop.database.execute(f"ALTER TABLE products {', '.join(columns)}")
    related = f"generate_series(0, {max(size * count for size, count in FAMILIES.items())})"
    shop.database.execute(
        f"CREATE TABLE tags AS SELECT n AS id, 0 AS edits FROM (SELECT {related} UNION ALL SELECT {unrelated}) s(n);"
        "ALTER TABLE tags ADD PRIMARY KEY (id)"
    )
    for size, count in FAMILIES.items():
        shop.database.execute(
            f"CREATE TABLE links_{size} AS"
            f" SELECT n / {size} AS family, n AS tag_id, 0 AS edits FROM generate_series(0, {size * count - 1}) n"
            f" UNION ALL SELECT n, n, 0 FROM {unrelated} n;"
            f"CREATE INDEX ON links_{size} (family)"
        )
    shop.database.execute("VACUUM ANALYZE")


def _joined_route(size: int) -> dict[str, Any]:
    links = {"table": f"links_{size}", "column": "family", "from": f"products.family_{size}"}
    return {"depends_on": [links, {"table": "tags", "column": "id", "from": f"links_{size}.tag_id"}]}


def _unrelated_write(shop: Shop) -> str:
    """A pgbench script after which each gateway has seen one row change, in one of its three tables."""
    links = [f"UPDATE links_{size} SET edits = edits + 1 WHERE family = :row" for size in HIT_SIZES]
    return f"""\\set table random(1, 3)
\\set product random({READ_PRODUCTS + 1}, {len(shop.keys)})
\\set row {UNRELATED_FROM} + random(0, {UNRELATED_ROWS})
\\if :table = 1
UPDATE products SET price = price + 1 WHERE id = :product;
\\elif :table = 2
UPDATE tags SET edits = edits + 1 WHERE id = :row;
\\else
WITH other AS ({links[0]}) {links[1]};
\\endif
"""


def _count_writes(shop: Shop) -> int:
    sums = ["sum(price - id) FROM products", "sum(edits) FROM tags", f"sum(edits) FROM links_{HIT_SIZES[0]}"]
    return sum(int(shop.database.value(f"SELECT {each}")) for each in sums)


def _hit_percentage(proxy: Bloomgate, targets: Sequence[str]) -> float:
    responses = get_many(proxy.port, targets, traffic.CURL_HEADERS, connections=16)
    return 100 * sum(response.detail in ("memory", "redis") for response in responses) / len(targets)


def _hits(shop: Shop, proxies: Sequence[Bloomgate]) -> Table:
    """Under load an outdated entry is soon filled again, so the share kept is that of entries that nobody asks for."""
    resting = [f"/products/{key}" for key in shop.keys[READ_PRODUCTS // 2 : READ_PRODUCTS]]
    for proxy in proxies:
        _hit_percentage(proxy, resting)
    began = time.monotonic()
    with shop.lab.pgbench(shop.database, _unrelated_write(shop), WRITES_PER_SECOND, clients=4):
        (table,) = compare(shop, proxies, HOT)
    seconds = time.monotonic() - began
    table.title = f"joined hits, beside {_count_writes(shop):,} writes to unrelated rows in {seconds:.0f} s"
    for row, proxy in zip(table.rows, proxies, strict=True):
        row["CPU to none"] = float(row[CPU]) / float(table.rows[0][CPU])
        row["% of entries kept"] = _hit_percentage(proxy, resting)
    return table


def _fills(shop: Shop, proxies: Sequence[Bloomgate]) -> Table:
    cold = [f"/products/{key}" for key in shop.keys[READ_PRODUCTS:]]
    random.shuffle(cold)
    judge, tallies = Judge(shop), [Tally(proxy) for proxy in proxies]
    for tally, proxy in zip(tallies, proxies, strict=True):
        tally.verdicts.append(judge.sample(proxy, traffic.hot_set(shop)[:100]))  # opens its connections for lookups
        proxy.gateway.reset_counters()
    # One turn, since PostgreSQL would go on with one gateway's lookups during the next one's short turn.
    run_round(shop.lab, judge, tallies, cold, traffic.CURL_HEADERS, turn=shop.lab.settings.seconds)
    for tally in tallies:
        if tally.loads[0].requests > len(cold):
            tally.verdicts.append("not all cold: raise --products or lower --seconds")
    table = tabulate("joined fills", tallies)
    for row in table.rows:
        del row["stages"]  # they would count the judge's second look at each product
    return table


def _list_hits(shop: Shop) -> Table:
    proxy = shop.bloomgate("a list", {"depends_on": []}, [LIST_ROUTE])
    tally, targets = Tally(proxy), traffic.passing(shop, TARGETS_PER_SECOND)
    run_round(shop.lab, Judge(shop), [tally], targets, traffic.CURL_HEADERS)
    table, outcomes = tabulate("hits of a list", [tally]), proxy.gateway.outcomes(0)
    table.rows[0]["stages"] = f"memory {outcomes['memory'] / outcomes.total():.0%}"
    return table


def joins(lab: Lab) -> Iterator[Table]:
    """Hits and fills of answers that read 5, 200 and 5,000 rows of another table, and hits of a list."""
    if lab.settings.products < 2 * READ_PRODUCTS:
        raise SystemExit(f"joins needs --products of {2 * READ_PRODUCTS} or more.")
    with Shop(lab) as shop:
        _create_tags(shop)
        proxies = [shop.bloomgate("no joined rows", {"depends_on": []})]
        proxies += [shop.bloomgate(f"{size:,} joined rows", _joined_route(size)) for size in HIT_SIZES]
        yield _hits(shop, proxies)
        yield _fills(shop, [*proxies, shop.bloomgate("5,000 joined rows", _joined_route(5000))])
        yield _list_hits(shop)
