"""Each neighbour fails in turn. No answer may be wrong, and protection must come back by itself."""

import pytest

from testbed import wait_until
from testbed.products import QUERY

FROM_POSTGRES = {"source": "postgres", "query": QUERY}
QUICK = {"fence": {"timeout_ms": 300}, "timeouts": {"postgres_ms": 300}}


@pytest.fixture
def postgres_link(postgres, relay):
    return relay(postgres.port)


@pytest.fixture
def start_linked(start_gateway, database, postgres_link):
    return lambda route=None, **more: start_gateway(route, postgres=database.url_for(port=postgres_link.port), **more)


def test_a_late_reply_from_redis_goes_to_no_other_request(start_gateway, redis, relay):
    link = relay(redis.port)
    through_link = {"url": f"redis://127.0.0.1:{link.port}", "timeout_ms": 200}
    gateway = start_gateway(redis=through_link, cache={"memory_mb": 0}, threads=1)
    for key in (1, 2):
        wait_until(lambda key=key: gateway.get(f"/products/{key}").detail == "redis")

    link.on_reply = lambda _: link.go_silent()
    assert (answer := gateway.get("/products/1")).json()["id"] == 1
    assert answer.detail == "origin"
    link.on_reply = lambda _: None
    link.resume()

    def read_second():
        response = gateway.get("/products/2")
        assert response.json()["id"] == 2
        return response.detail == "redis"

    wait_until(read_second)


def test_redis_down_at_start_is_reported_and_picked_up_later(start_gateway, redis, relay):
    link = relay(redis.port)
    link.stop()
    gateway = start_gateway(redis=f"redis://127.0.0.1:{link.port}", cache={"memory_mb": 0})
    assert gateway.get("/products/7").status == 200
    gateway.wait_for_log("(?i)redis")
    link.start()
    wait_until(lambda: gateway.get("/products/7").detail == "redis")


@pytest.mark.parametrize("fault", ["go_silent", "stop"])
def test_without_postgres_the_origin_decides(start_linked, postgres_link, database, fault):
    gateway = start_linked(**QUICK)
    gateway.get("/products/7")
    getattr(postgres_link, fault)()
    database.execute("INSERT INTO products (id) VALUES (500); UPDATE products SET price = 8 WHERE id = 7")

    assert gateway.get("/products/7").json()["price"] == 8
    assert [(r.status, r.detail) for r in map(gateway.get, ["/products/500", "/products/999"])] == [
        (200, "postgres_down"),
        (404, "postgres_down"),
    ]
    assert gateway.is_ready()
    assert not gateway.is_protecting()

    postgres_link.resume() if fault == "go_silent" else postgres_link.start()
    wait_until(lambda: gateway.get("/products/999").detail == "filter")
    assert gateway.get("/products/500").status == 200


def test_connections_that_stay_silent_for_ever_are_replaced(start_linked, postgres_link, database):
    gateway = start_linked(**QUICK)
    postgres_link.abandon()
    database.execute("INSERT INTO products (id) VALUES (500); DELETE FROM products WHERE id = 7")
    assert gateway.get("/products/500").status == 200
    wait_until(lambda: gateway.get("/products/999").detail == "filter")
    wait_until(lambda: gateway.get("/products/7").detail == "tombstone")


def test_postgres_down_at_start_is_no_crash(make_gateway, database, postgres_link):
    gateway = make_gateway(postgres=database.url_for(port=postgres_link.port))
    gateway.install()
    postgres_link.stop()
    gateway.start()
    assert [gateway.get("/products/7").status, gateway.get("/products/999").status] == [200, 404]
    assert not gateway.is_ready()
    postgres_link.start()
    gateway.wait_until_protecting()


def test_a_load_that_is_cut_halfway_never_makes_the_last_id_a_404(make_gateway, database, postgres_link):
    database.execute("INSERT INTO products (id) SELECT generate_series(101, 100000)")
    cuts = []

    def cut_first_two_loads(piece):
        if b"50000\n" in piece and len(cuts) < 2:
            cuts.append(piece)
            raise ConnectionError

    postgres_link.on_reply = cut_first_two_loads
    gateway = make_gateway(postgres=database.url_for(port=postgres_link.port), share_filters=False)
    gateway.install()
    gateway.start()

    def last_id_is_served_and_ready():
        assert gateway.get("/products/100000").status == 200
        return gateway.is_ready()

    wait_until(last_id_is_served_and_ready)
    assert (len(cuts), gateway.get("/products/100000").status) == (2, 200)


@pytest.mark.parametrize(("route", "status_meanwhile"), [(FROM_POSTGRES, 503), ({}, 200)])
def test_a_lookup_that_times_out_leaves_no_null_entry(start_gateway, database, route, status_meanwhile):
    route = {**route, "where": "pg_advisory_xact_lock_shared(1)::text = ''"}
    gateway = start_gateway(route, timeouts={"postgres_ms": 300})
    blocker = database.connect()
    blocker.cursor().execute("SELECT pg_advisory_lock(1)")
    assert gateway.get("/products/7").status == status_meanwhile
    blocker.close()
    assert gateway.get("/products/7").status == 200


def test_without_the_origin_entries_and_404s_go_on(gateway, origin):
    gateway.get("/products/7")
    origin.stop()
    assert [gateway.get(f"/products/{key}").status for key in (7, 999, 8)] == [200, 404, 502]
    assert gateway.get("/products/999", {"Accept-Language": "new"}).status == 404
    origin.start()
    assert gateway.get("/products/8").status == 200


@pytest.mark.parametrize(("option", "expected"), [({}, (503, "")), ({"stale_if_error_s": 60}, (200, "stale"))])
def test_an_entry_that_cannot_be_checked_is_served_only_by_choice(start_linked, postgres_link, option, expected):
    gateway = start_linked({**FROM_POSTGRES, **option}, **QUICK)
    gateway.get("/products/7")
    postgres_link.stop()
    response = gateway.get("/products/7")
    assert (response.status, response.detail) == expected
    assert gateway.get("/products/999").status == 503


@pytest.mark.parametrize(
    "migration",
    [
        "TRUNCATE products; INSERT INTO products (id) VALUES (500)",
        "ALTER TABLE products DISABLE TRIGGER USER; UPDATE products SET id = 500 WHERE id = 7",
        "ALTER TABLE products ALTER id TYPE int USING id + 493",
        """CREATE TABLE next (LIKE products INCLUDING ALL); INSERT INTO next (id) VALUES (500);
           ALTER TABLE products RENAME TO old; ALTER TABLE next RENAME TO products""",
    ],
)
def test_changes_that_skip_the_log_are_noticed_at_once(gateway, database, migration):
    assert [gateway.get(f"/products/{key}").status for key in (7, 500)] == [200, 404]
    database.execute(migration)
    assert [gateway.get(f"/products/{key}").status for key in (7, 500)] == [404, 200]
    gateway.install()
    wait_until(lambda: gateway.get("/products/999").detail == "filter")
    assert [gateway.get(f"/products/{key}").status for key in (7, 500)] == [404, 200]
