"""The two headline claims, at full size."""

import itertools
import random
import threading
from collections import Counter

from testbed.client import get_many

ROUNDS = 10_000
AT_ONCE = 20  # rounds, each on its own key, that share the waits at the fence


def test_two_replicas_show_every_write_at_once_while_rebuilding(start_gateway, database, background, own):
    replicas = [start_gateway(), start_gateway()]
    lanes = [[own(replica.connect()) for replica in replicas] for _ in range(AT_ONCE)]
    prices = itertools.count(1)
    finished = threading.Event()

    def write_then_read(sql, keys, *, exists=True):
        price = next(prices)
        database.execute(sql, *([price] if exists else []), keys)
        reads = [(client, key) for key, lane in zip(keys, lanes, strict=True) for client in lane]
        for client, key in reads:
            client.send_request("GET", f"/products/{key}")
        for client, key in reads:
            response = client.read_response()
            assert (response.status, response.json().get("price")) == ((200, price) if exists else (404, None)), key

    def rebuild_in_turn():
        for count, replica in enumerate(itertools.cycle(replicas)):
            if finished.wait(0.2):
                return count
            replica.post("/reload?wait=true")

    rebuilds = background(rebuild_in_turn)
    try:
        for first in range(1000, 1000 + ROUNDS, AT_ONCE):
            keys = list(range(first, first + AT_ONCE))
            write_then_read("INSERT INTO products (price, id) SELECT %s, unnest(%s)", keys)
            write_then_read("UPDATE products SET price = %s WHERE id = ANY (%s)", keys)
            write_then_read("DELETE FROM products WHERE id = ANY (%s)", keys, exists=False)
            write_then_read("INSERT INTO products (price, id) SELECT %s, unnest(%s)", keys)
    finally:
        finished.set()

    assert rebuilds.result() >= 2
    assert all(replica.outcomes()["bypass"] + replica.outcomes()["narrow"] == 0 for replica in replicas)


def test_at_most_20_of_100_000_absent_ids_pass_a_filter_of_a_million(start_gateway, database, origin):
    database.execute("INSERT INTO products (id) SELECT generate_series(101, 1000000)")
    gateway = start_gateway()
    absent = random.Random(1).sample(range(1_000_001, 10**10), 100_000)

    statuses = Counter(response.status for response in get_many(gateway.port, [f"/products/{key}" for key in absent]))

    assert statuses == {404: 100_000}
    assert gateway.outcomes()["filter"] >= 100_000 - 20
    assert origin.requests == []
