"""Which stage answers, for each kind of route and key."""

import uuid

import pytest

from testbed import Reply, wait_until
from testbed.products import QUERY, ROUTE


def details(gateway, *paths, headers=()):
    return [gateway.get(path, headers).detail for path in paths]


def test_an_entry_goes_from_the_origin_to_memory_and_through_redis_to_another_replica(start_gateway, origin, redis):
    first, second = start_gateway(), start_gateway()
    assert [first.get("/products/7").headers["Cache-Status"] for _ in range(2)] == [
        "bloomgate; fwd=miss; detail=origin",
        "bloomgate; hit; detail=memory",
    ]
    wait_until(lambda: redis.command("KEYS", "bloomgate:entry:*"))
    assert details(second, "/products/7", "/products/7") == ["redis", "memory"]
    assert origin.count() == 1


def test_an_absent_key_reaches_nothing_behind_the_filter(gateway, origin):
    response = gateway.get("/products/999?x=1", {"Cookie": "a=b"})
    assert (response.status, response.json(), response.detail) == (404, {"error": "not found"}, "filter")
    assert gateway.events()["past_filter"] == origin.count() == 0


def test_a_deleted_key_costs_one_lookup_until_it_returns(start_gateway, database, origin):
    gateway = start_gateway({"null_ttl_s": 0.001})
    database.execute("DELETE FROM products WHERE id = 7")
    assert details(gateway, "/products/7", "/products/7?a", "/products/7") == ["postgres", "tombstone", "tombstone"]
    assert (gateway.events()["postgres_lookup"], origin.count()) == (1, 0)
    database.execute("INSERT INTO products (id) VALUES (7)")
    assert gateway.get("/products/7").status == 200


def test_a_counting_filter_rejects_a_deleted_key_at_once(start_gateway, database):
    gateway = start_gateway({"filter": "counting"})
    database.execute("DELETE FROM products WHERE id = 7")
    assert details(gateway, "/products/7", "/products/8") == ["filter", "origin"]


def test_a_soft_deleted_row_is_a_null_entry_whatever_the_request(start_gateway, database):
    gateway = start_gateway({"where": "NOT hidden"})
    database.execute("UPDATE products SET hidden = true WHERE id = 7")
    assert details(gateway, "/products/7", "/products/7?a") == ["postgres", "null"]
    assert details(gateway, "/products/7", headers={"Cookie": "a=b", "Cache-Control": "no-cache"}) == ["null"]
    database.execute("UPDATE products SET hidden = false WHERE id = 7")
    assert gateway.get("/products/7").status == 200


def test_logged_in_requests_share_one_lookup(gateway, origin):
    assert details(gateway, "/products/7", "/products/7?a", headers={"Cookie": "a=b"}) == ["cookie"] * 2
    assert (gateway.events()["postgres_lookup"], origin.count()) == (1, 2)


def test_postgres_as_the_source_needs_no_origin(start_gateway, database):
    gateway = start_gateway({"source": "postgres", "query": QUERY}, upstream=None)
    response = gateway.get("/products/7")
    assert (response.json(), response.detail) == ({"id": 7, "name": "Product 7", "price": 7}, "postgres")
    assert details(gateway, "/products/7", "/products/999", headers={"Cookie": "a=b"}) == ["memory", "filter"]
    database.execute("UPDATE products SET price = 8 WHERE id = 7")
    assert gateway.get("/products/7").json()["price"] == 8
    assert [gateway.get("/products/007").status, gateway.get("/a").status] == [404, 404]
    assert gateway.request("DELETE", "/products/7").status == 405


def test_a_dependency_invalidates_but_adds_no_key(start_gateway, database):
    database.execute("CREATE TABLE prices (product_id bigint); CREATE TABLE taxes (rate int)")
    gateway = start_gateway({"depends_on": [{"table": "prices", "column": "product_id"}, {"table": "taxes"}]})
    details(gateway, "/products/7", "/products/8")
    database.execute("INSERT INTO prices VALUES (7), (999)")
    assert details(gateway, "/products/7", "/products/8", "/products/999") == ["origin", "memory", "filter"]
    database.execute("INSERT INTO taxes VALUES (19)")
    assert details(gateway, "/products/7", "/products/8") == ["origin", "origin"]


def test_an_answer_is_not_stored_while_its_row_settles(start_gateway, database):
    gateway = start_gateway({"settle_ms": 60_000})
    database.execute("UPDATE products SET price = 1 WHERE id = 7")
    assert details(gateway, "/products/7", "/products/7", "/products/8", "/products/8") == ["origin"] * 3 + ["memory"]


def test_what_is_not_a_canonical_key_is_the_origins_to_answer(gateway, origin):
    origin.handle("*", Reply(200, "the origin's"))
    odd = ["/products/0999", "/products/+999", "/products/%39", "/products/1e1", "/products/99999999999999999999"]
    for path in [*odd, "/products/999/", "/PRODUCTS/999", "/products//999"]:
        response = gateway.get(path)
        assert (response.text, response.detail) == ("the origin's", "odd_key" if path in odd else "near_miss")


def test_odd_keys_can_be_rejected(start_gateway, origin):
    gateway = start_gateway({"odd_keys": "reject", "except": ["search"]})
    assert details(gateway, "/products/007", "/products/search") == ["odd_key", ""]
    assert [request.path for request in origin.requests] == ["/products/search"]


def key_set(database, origin, columns, rows, paths):
    database.execute(f"CREATE TABLE things ({columns}); INSERT INTO things VALUES {rows}")
    for path in paths:
        origin.handle(path, Reply(200, path), probes=True)


@pytest.mark.parametrize(
    ("column", "present", "absent", "options"),
    [
        ("uuid", uuid.UUID(int=10), uuid.UUID(int=11), {}),
        ("text", "blue-chair", "red-chair", {"pattern": "[a-z-]+", "except": []}),
        ("varchar(5)", "ALFKI", "ALFKA", {"pattern": "[A-Z]{5}", "except": []}),
        ("smallint", -5, 40_000, {}),
    ],
)
def test_key_types(start_gateway, database, origin, column, present, absent, options):
    key_set(database, origin, f"key {column}", f"('{present}')", [f"/things/{present}"])
    gateway = start_gateway(routes=[ROUTE, {"path": "/things/{key}", "table": "things", "column": "key", **options}])
    assert details(gateway, *(f"/things/{key}" for key in (present, present, absent))) == ["origin", "memory", "filter"]


def test_a_composite_key_from_two_segments(start_gateway, database, origin):
    key_set(database, origin, "a int, b int", "(1, 23)", ["/orders/1/items/23"])
    gateway = start_gateway(routes=[{"path": "/orders/{a}/items/{b}", "table": "things", "column": ["a", "b"]}])
    assert (
        details(gateway, "/orders/1/items/23", "/orders/12/items/3", "/orders/23/items/1")
        == ["origin"] + ["filter"] * 2
    )
    database.execute("INSERT INTO things VALUES (12, 3)")
    assert details(gateway, "/orders/12/items/3") == ["origin"]


def test_a_tenant_header_is_part_of_the_key(start_gateway, database, origin):
    key_set(database, origin, "tenant int, id int", "(1, 7), (2, 7), (2, 8)", [])
    for path in ("/things/7", "/things/8"):
        origin.handle(path, lambda request: Reply(200, request.headers.get("X-Tenant")), probes=True)
    route = {"path": "/things/{id}", "table": "things", "column": ["tenant", "id"], "key_from_headers": ["X-Tenant"]}
    gateway = start_gateway(routes=[route])
    assert [gateway.get("/things/7", {"X-Tenant": tenant}).text for tenant in "1212"] == list("1212")
    assert details(gateway, "/things/7", "/things/8", headers={"X-Tenant": "1"}) == ["memory", "filter"]
    assert details(gateway, "/things/8") == ["near_miss"]


def test_a_key_in_the_query_shares_the_tables_filter(start_gateway, origin):
    origin.handle("/product", lambda r: Reply(200 if len(r.target) < len("/product?id=1000") else 404), probes=True)
    gateway = start_gateway(routes=[ROUTE, {**ROUTE, "path": "/product?id={id}"}])
    assert details(gateway, "/product?id=7", "/product?id=7", "/product?x&id=9999") == ["origin", "memory", "filter"]
    assert details(gateway, "/product?id=9999&id=7", "/product") == ["near_miss", ""]
    assert len(gateway.post("/reload?wait=true")["reports"]) == 1


def test_extra_keys_reach_the_origin(start_gateway, database, origin):
    database.execute("CREATE TABLE merged (old_id int); INSERT INTO merged VALUES (500)")
    origin.handle("/products/50?", Reply(301, headers={"Location": "/products/7"}), probes=True)
    gateway = start_gateway({"extra_keys": [{"table": "merged", "column": "old_id"}]})
    assert [gateway.get(f"/products/{key}").status for key in (500, 501)] == [301, 404]
    database.execute("INSERT INTO merged VALUES (501)")
    assert gateway.get("/products/501").status == 301


def test_a_route_for_one_host_leaves_others_alone(start_gateway):
    gateway = start_gateway({"host": "shop.test"})
    assert gateway.get("/products/999", {"Host": "SHOP.test:8080"}).detail == "filter"
    assert gateway.get("/products/999", {"Host": "shop.test.example"}).detail == ""


def test_preload_fetches_the_hot_keys_even_if_they_were_just_written(make_gateway, start_gateway, database, origin):
    make_gateway().install()
    database.execute("UPDATE products SET price = 1")
    preload = {"query": "SELECT id FROM products WHERE id <= 40", "host": "shop.test", "per_second": 1000}
    origin.handle("/products/3", Reply(200, "mine", {"Cache-Control": "private"}))
    gateway = start_gateway({"preload": preload, "settle_ms": 200}, learn=False)
    gateway.wait_for_log("preloaded 40 keys")
    assert details(gateway, "/products/40", "/products/41", headers={"Accept": "*/*"}) == ["memory", "origin"]


def test_observe_mode_forwards_everything_and_reports_disagreements(start_gateway, origin):
    gateway = start_gateway({"mode": "observe"})
    origin.handle("/products/500", Reply(200, "not in the table"))
    origin.handle("/products/8", lambda _: Reply(200, str(origin.count("/products/8"))))
    assert [gateway.get(f"/products/{key}").status for key in (999, 500)] == [404, 200]
    wait_until(lambda: gateway.events()["would_reject"] == 2)
    wait_until(lambda: gateway.get("/products/7") and gateway.events()["would_serve_cached"])
    assert (gateway.events()["disagreed_on_absence"], gateway.events()["disagreed_on_content"]) == (1, 0)
    wait_until(lambda: gateway.get("/products/8") and gateway.events()["disagreed_on_content"])
    assert set(gateway.outcomes()) == {"observed"}


def test_without_a_feed_a_new_row_shows_within_the_bound(start_gateway, database):
    gateway = start_gateway({"feed": "none", "max_staleness_ms": 300}, install=False)
    assert gateway.get("/products/7").status == 200
    database.execute("INSERT INTO products (id) VALUES (500); UPDATE products SET price = 1 WHERE id = 7")
    database.execute("SELECT pg_sleep(0.3)")  # the bound is in real time
    assert (gateway.get("/products/500").status, gateway.get("/products/7").json()["price"]) == (200, 1)


def test_a_settling_row_is_looked_up_once_for_each_change(start_gateway, origin, database):
    gateway = start_gateway({"settle_ms": 600_000})
    database.execute("UPDATE products SET price = 99 WHERE id = 7")
    assert [gateway.get("/products/7").json()["price"] for _ in range(3)] == [99] * 3
    assert (origin.count("/products/7"), gateway.events()["postgres_lookup"]) == (3, 1)
    database.execute("DELETE FROM products WHERE id = 7")
    assert gateway.get("/products/7").status == 404
    assert (origin.count("/products/7"), gateway.events()["postgres_lookup"]) == (3, 2)
