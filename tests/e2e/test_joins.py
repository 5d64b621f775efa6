"""Answers that read other tables: depends_on with from, lists, the safe default and the audit."""

import pytest

from testbed import Database, Reply, wait_until
from testbed.client import get_many

SCHEMA = """
CREATE TABLE makers (id uuid PRIMARY KEY, name text);
CREATE TABLE brands (id int PRIMARY KEY, name text, maker_id uuid REFERENCES makers);
CREATE TABLE shelves (id int PRIMARY KEY, name text, parent_id int);
CREATE TABLE tags (id text PRIMARY KEY, name text);
CREATE TABLE product_tags (product_id bigint, tag_id text);
CREATE TABLE stock (site text, brand int, units int);
ALTER TABLE products ADD brand_id int REFERENCES brands, ADD shelf_id int, ADD site text DEFAULT E'a\\tb';
INSERT INTO makers SELECT md5(n::text)::uuid, 'maker' FROM generate_series(1, 2) n;
INSERT INTO brands SELECT n, 'brand', md5(n::text)::uuid FROM generate_series(1, 2) n;
INSERT INTO shelves VALUES (1, 'top', NULL), (2, 'middle', 1), (3, 'low', 2), (4, 'loop', 4);
INSERT INTO tags VALUES (E'new\\nline\\\\', 'tag'), ('', 'tag');
INSERT INTO product_tags VALUES (1, E'new\\nline\\\\'), (2, '');
UPDATE products SET brand_id = id, shelf_id = id + 2 WHERE id <= 2;
"""
DEPENDS_ON = [
    {"table": "makers", "column": "id", "from": "brands.maker_id"},
    {"table": "brands", "column": "id", "from": "products.brand_id"},
    {"table": "product_tags", "column": "product_id"},
    {"table": "tags", "column": "id", "from": "product_tags.tag_id"},
    {"table": "shelves", "column": "id", "from": "products.shelf_id"},
    {"table": "shelves", "column": "id", "from": "shelves.parent_id"},
    {"table": "stock", "column": ["site", "brand"], "from": ["products.site", "products.brand_id"]},
]
QUERY = "SELECT p.price, b.name FROM products p LEFT JOIN brands b ON b.id = p.brand_id WHERE p.id = $1"
LIST = {"path": "/products", "depends_on": [{"table": "products"}]}


@pytest.fixture
def shop(database):
    database.execute(SCHEMA)
    return database


def refetched(gateway, keys=(1, 2, 3)):
    return {key for key in keys if gateway.get(f"/products/{key}").detail not in ("memory", "redis")}


@pytest.mark.parametrize("tier", ["memory", "redis"])
@pytest.mark.parametrize("source", [{}, {"source": "postgres", "query": QUERY}])
def test_a_write_outdates_exactly_the_answers_that_read_its_row(start_gateway, shop, source, tier):
    gateway = start_gateway(
        {"depends_on": DEPENDS_ON, **source}, cache={"memory_mb": 64 * (tier == "memory")}, threads=1
    )
    assert refetched(gateway) == {1, 2, 3}
    for write, expected in [
        ("SELECT 1", set()),
        ("UPDATE brands SET name = 'x' WHERE id = 1", {1}),
        ("UPDATE makers SET name = 'x' WHERE id = md5('2')::uuid", {2}),
        ("UPDATE tags SET name = 'x' WHERE id <> ''", {1}),
        ("UPDATE tags SET name = 'x' WHERE id = ''", {2}),
        ("UPDATE shelves SET name = 'x' WHERE id = 1", {1}),
        ("UPDATE shelves SET name = 'x' WHERE id = 4", {2}),
        ("INSERT INTO stock VALUES (E'a\\tb', 2, 5), ('other', 1, 5)", {2}),
        ("INSERT INTO product_tags VALUES (3, 'later')", {3}),
        ("INSERT INTO tags VALUES ('later', 'x')", {3}),
        ("INSERT INTO brands VALUES (9, 'unused')", set()),
        ("UPDATE brands SET maker_id = md5('2')::uuid WHERE id = 1", {1}),
        ("UPDATE makers SET name = 'y' WHERE id = md5('2')::uuid", {1, 2}),
        ("UPDATE makers SET name = 'y' WHERE id = md5('1')::uuid", set()),
        ("TRUNCATE stock", {1, 2, 3}),
    ]:
        shop.execute(write)
        assert refetched(gateway) == expected, write


def test_past_the_limit_an_answer_depends_on_whole_tables(start_gateway, shop):
    shop.execute("INSERT INTO product_tags SELECT 1, n FROM generate_series(1, 600) n")
    shop.execute("INSERT INTO shelves SELECT n, 'deep', n + 1 FROM generate_series(5, 9000) n")
    shop.execute("CREATE INDEX ON product_tags (product_id); UPDATE products SET shelf_id = 5 WHERE id = 3")
    gateway = start_gateway({"depends_on": DEPENDS_ON})
    refetched(gateway)
    for write, expected in [
        ("INSERT INTO tags VALUES ('unrelated', 'x')", {1}),
        ("UPDATE shelves SET name = 'x' WHERE id = 9000", {3}),
        ("UPDATE brands SET name = 'x' WHERE id = 2", {2}),
    ]:
        shop.execute(write)
        assert refetched(gateway) == expected, write


def test_a_null_entry_is_outdated_by_the_joined_row_that_hid_it(start_gateway, shop):
    where = "EXISTS (SELECT FROM brands WHERE id = brand_id AND name = 'shown')"
    gateway = start_gateway({"depends_on": DEPENDS_ON, "source": "postgres", "query": QUERY, "where": where})
    assert [gateway.get("/products/1").detail for _ in range(2)] == ["postgres", "null"]
    shop.execute("UPDATE brands SET name = 'shown' WHERE id = 1")
    assert gateway.get("/products/1").json()["name"] == "shown"


def test_a_joined_row_that_changes_during_a_fill_outdates_it(start_gateway, shop, origin, background):
    gateway = start_gateway({"depends_on": DEPENDS_ON})
    hold = origin.hold("/products/1")
    first = background(gateway.get, "/products/1")
    hold.wait_for_arrival()
    shop.execute("UPDATE brands SET name = 'x' WHERE id = 1")
    hold.release()
    first.result()
    assert refetched(gateway, [1]) == {1}


def test_unrelated_writes_to_the_same_tables_leave_entries_alone(start_gateway, shop):
    shop.execute(
        "INSERT INTO product_tags SELECT p, p || '-' || n FROM generate_series(1, 50) p, generate_series(1, 200) n"
    )
    gateway = start_gateway({"depends_on": DEPENDS_ON})
    refetched(gateway, range(1, 51))
    for batch in range(12):
        shop.execute(f"INSERT INTO tags SELECT 'other {batch} ' || n FROM generate_series(1, 5000) n")
        gateway.get("/products/999")
    assert len(refetched(gateway, range(1, 51))) <= 1


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"table": "brands", "column": "id", "from": "products.brnad_id"}, "no column brnad_id"),
        ({"table": "brands", "column": "di", "from": "products.brand_id"}, "no column di"),
        ({"table": "makers", "column": "id", "from": "products.brand_id"}, '("id") of public.makers differs in type'),
        ({"table": "makers", "column": "id", "from": "brands.maker_id"}, "a table that no other entry reaches"),
        (
            {"table": "brands", "column": "id", "from": "brand_id"},
            "depends_on[0].from: must be written as table.column",
        ),
        ({"table": "brands", "from": "products.brand_id"}, "depends_on[0].column: must name as many columns"),
    ],
)
def test_a_wrong_join_is_named(make_gateway, shop, entry, message):
    done = make_gateway({"depends_on": [entry]}).command("check")
    assert done.returncode == 1
    assert message in done.stdout


def test_with_foreign_keys_and_no_depends_on_only_the_origins_lifetime_counts(start_gateway, shop, origin):
    origin.handle("/products/2", lambda request: origin.product(request, {"Cache-Control": "max-age=60"}))
    gateway = start_gateway()
    refetched(gateway)
    assert refetched(gateway) == {1, 3}
    assert gateway.get("/products/999").detail == "filter"
    lines = '[{"table": "brands", "column": "id", "from": "products.brand_id"}]'
    assert lines in gateway.route_status()["why_not_storing"]
    assert lines in gateway.log
    assert lines in gateway.command("check").stdout

    gateway.write_config(routes=[{**gateway.config["routes"][0], "depends_on": []}])
    gateway.post("/config/reload")
    refetched(gateway)
    assert (refetched(gateway), gateway.route_status()["why_not_storing"]) == (set(), "")


def test_a_foreign_key_that_is_added_later_stops_the_storing(gateway, database):
    refetched(gateway)
    database.execute("CREATE TABLE reviews (product_id bigint REFERENCES products)")
    wait_until(lambda: gateway.route_status()["why_not_storing"])
    assert refetched(gateway) == refetched(gateway) == {1, 2, 3}


def test_a_list_is_cached_by_query_until_its_table_changes(start_gateway, database, origin, background):
    origin.handle("/products", lambda request: Reply(200, request.target))
    gateway = start_gateway(routes=[LIST])
    assert [gateway.get(f"/products?page={n}").detail for n in (1, 2, 1, 2)] == ["origin"] * 2 + ["memory"] * 2
    assert gateway.get("/products?page=2").text == "/products?page=2"
    database.execute("DELETE FROM products WHERE id = 50")
    hold = origin.hold("/products", lambda _: Reply(200, "new"))
    answers = [background(gateway.get, "/products?page=1") for _ in range(5)]
    wait_until(lambda: gateway.events()["fill_joined"] == 4)
    hold.release()
    assert ({answer.result().text for answer in answers}, origin.count("/products")) == ({"new"}, 3)
    gateway.post("/purge?route=/products")
    assert gateway.get("/products?page=1").detail == "origin"


def test_a_list_comes_before_a_text_key_that_its_path_would_be(start_gateway, origin):
    origin.handle("/names/*", Reply(200, "found"))
    names = {"path": "/names/{name}", "table": "products", "column": "name", "pattern": "[a-z]+", "except": []}
    gateway = start_gateway(routes=[names, {**LIST, "path": "/names/search"}])
    assert [gateway.get("/names/search?q=a").detail for _ in range(2)] == ["origin", "memory"]


def test_endless_queries_do_not_evict_the_rows(start_gateway, origin):
    origin.handle("/products", Reply(200, "x" * 20_000))
    row_route = {"path": "/products/{id}", "table": "products", "column": "id"}
    gateway = start_gateway(routes=[row_route, LIST], cache={"memory_mb": 4, "max_entry_kb": 64}, redis=None)
    refetched(gateway, range(1, 101))
    get_many(gateway.port, [f"/products?q={n // 3}" for n in range(1500)], (), 1)
    assert refetched(gateway, range(1, 101)) == set()
    assert gateway.status()["memory"]["bytes"] < 2 << 20


@pytest.mark.parametrize("ttl", [{}, {"ttl_s": 60}])
def test_the_audit_finds_an_answer_that_reads_an_unlisted_table(start_gateway, database, origin, own, ttl):
    database.execute("CREATE TABLE rates AS SELECT 1 AS rate")
    rates = own(Database(database.url))

    def answer(request):
        return Reply(200, {"serial": len(origin.probes), "tax": {"rate": rates.value("SELECT rate FROM rates")}})

    gateway = start_gateway(ttl)
    origin.handle("/products/7", answer, probes=True)
    gateway.get("/products/7?token=secret")
    database.execute("UPDATE rates SET rate = 2")

    wait_until(lambda: gateway.get("/products/7?token=secret") and gateway.events()["hit_outdated"])

    found = gateway.route_status()["outdated_hits"][0]
    assert (found["path"], found["field"]) == ("/products/7", "/tax/rate")
    wait_until(lambda: bool(gateway.route_status()["why_not_storing"]) != bool(ttl))
    gateway.post("/config/reload")
    answers = [gateway.get("/products/7?token=secret") for _ in range(2)]
    assert [each.json()["tax"]["rate"] for each in answers] == [2, 2]
    assert (answers[1].detail == "memory") == bool(ttl)
    assert "secret" not in gateway.log


def test_the_audit_passes_an_answer_whose_row_changed_meanwhile(gateway, database, origin):
    audits = []

    def answer(request):
        if "Bloomgate-Replay" in request.headers:
            if not audits:
                database.execute("UPDATE products SET price = 1234 WHERE id = 7")
            audits.append(request)
        return origin.product(request)

    origin.handle("/products/7", answer, probes=True)
    wait_until(lambda: gateway.get("/products/7") and len(audits) >= 4)
    assert (gateway.events()["hit_outdated"], gateway.route_status()["why_not_storing"]) == (0, "")
