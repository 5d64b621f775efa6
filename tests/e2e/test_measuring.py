"""What init and check find out by watching PostgreSQL's statistics while they send requests."""

import json
import os
import pty
import re
import subprocess
import threading
from contextlib import closing

import pytest
import yaml

from testbed import Database, Origin, Reply, run_bloomgate
from testbed.gateway import binary

SHOP = """
    CREATE TABLE makers AS SELECT n AS id, 'Maker ' || n AS name FROM generate_series(1, 3) n;
    CREATE TABLE brands AS SELECT n AS id, n % 3 + 1 AS maker_id, 'brand-' || n AS slug FROM generate_series(1, 7) n;
    CREATE TABLE tags AS SELECT n AS id FROM generate_series(1, 5) n;
    ALTER TABLE makers ADD PRIMARY KEY (id);
    ALTER TABLE tags ADD PRIMARY KEY (id);
    ALTER TABLE brands ADD PRIMARY KEY (id), ADD UNIQUE (slug), ADD FOREIGN KEY (maker_id) REFERENCES makers;
    ALTER TABLE products ADD brand_id int REFERENCES brands;
    UPDATE products SET brand_id = id % 7 + 1;
    CREATE TABLE product_tags (product_id bigint REFERENCES products, tag_id int REFERENCES tags,
                               PRIMARY KEY (product_id, tag_id));
    INSERT INTO product_tags VALUES (57, 1), (57, 2);
    CREATE TABLE reviews (id int PRIMARY KEY, product_id bigint REFERENCES products);
    INSERT INTO reviews VALUES (1, 30);
    CREATE TABLE rates AS SELECT 1 AS rate
"""
PRODUCT = "SELECT id FROM products WHERE id = %s"
BRAND_OF_PRODUCT = "SELECT slug FROM products JOIN brands ON brands.id = brand_id WHERE products.id = %s"
MAKER_OF_PRODUCT = BRAND_OF_PRODUCT.replace("slug", "makers.name").replace(
    "WHERE", "JOIN makers ON makers.id = maker_id WHERE"
)
TAGS_OF_PRODUCT = "SELECT (SELECT id FROM tags WHERE id = tag_id) FROM product_tags WHERE product_id = %s"
BRANDS = {"table": "brands", "column": "id", "from": "products.brand_id"}
MAKERS = {"table": "makers", "column": "id", "from": "brands.maker_id"}


class Api:
    """Unless it is given a `pool`, its sessions report at once and pass for bloomgate's, which spares the pauses."""

    def __init__(self, origin, database, prompt_pool):
        self.origin = origin
        self.database = database
        self.pool = None
        self.prompt_pool = prompt_pool
        self.admits = lambda request: True

    def serve(self, path, *queries):
        """Answers with the queries' rows. In `path`, # is a number and @ is text; the first query must find it."""
        pattern = re.escape(path).replace(r"\#", "([0-9]+)").replace("@", "([^/]+)")

        def answer(request):
            if not self.admits(request):
                return Reply(403)
            if not (asked := re.fullmatch(pattern, request.path)):
                return Reply(404)
            rows = self.read(queries, asked.groups())
            return Reply(200, rows) if rows[0] or not asked.groups() else Reply(404)

        self.origin.handle(re.sub("[#@]", "*", path), answer, probes=True)

    def read(self, queries, key):
        pool, start = (self.pool, "") if self.pool else (self.prompt_pool, "SELECT pg_stat_force_next_flush();")
        return [pool.execute(start + query, *key[: query.count("%s")]) for query in queries]

    def run_init(self, *arguments):
        self.database.close()
        return run_bloomgate("init", "--postgres", self.database.url, "--upstream", self.origin.url, *arguments)

    def init(self, *paths, options=()):
        """Returns the routes by path, and keeps what was printed."""
        self.printed = self.run_init(*(word for path in paths for word in ("--path", path)), *options)
        assert self.printed.returncode == 0, self.printed.stderr
        print(self.printed.stdout)
        bare = re.sub(r"(^|  )// .*", "", self.printed.stdout, flags=re.MULTILINE)
        self.config = json.loads(re.sub(r",(\s*[]}])", r"\1", bare))
        return {route["path"]: route for route in self.config["routes"]}


@pytest.fixture
def api(origin, database, own):
    database.execute(SHOP)
    return Api(origin, database, own(Database(f"{database.url}?application_name=bloomgate")))


@pytest.fixture
def check(make_gateway, database):
    def run(route=None, *options, **settings):
        gateway = make_gateway(route, **settings)
        gateway.install()
        database.close()
        done = gateway.command("check", *options)
        print(done.stdout)
        return done

    return run


@pytest.fixture
def other_traffic(database, background):
    """other_traffic(sql) repeats it about 100 times a second until the test ends."""
    ended = threading.Event()
    running = []

    def repeat(sql):
        with closing(database.connect(autocommit=True)) as connection, connection.cursor() as cursor:
            while not ended.wait(0.01):
                cursor.execute(sql)

    yield lambda sql: running.append(background(repeat, sql))
    ended.set()
    for each in running:
        each.result()


def test_init_joins_what_each_path_reads_and_check_agrees(api, check):
    api.serve("/products/#", MAKER_OF_PRODUCT, TAGS_OF_PRODUCT, "SELECT rate FROM rates")
    api.serve("/products/#/reviews", PRODUCT, "SELECT id FROM reviews WHERE product_id = %s")
    api.serve("/products/#/tags/#", "SELECT 1 FROM product_tags WHERE product_id = %s AND tag_id = %s")
    api.serve("/products", "SELECT slug FROM products JOIN brands ON brands.id = brand_id")
    api.serve("/brands/@/", "SELECT id FROM brands WHERE slug = %s")
    api.origin.handle("/health", Reply(200, "ok"), probes=True)

    routes = api.init(
        "/products/{id}", "/products/{id}/reviews", "/products/{p}/tags/{t}", "/products", "/brands/{x}", "/health"
    )

    assert {path: (route.get("table"), route.get("column")) for path, route in routes.items()} == {
        "/products": (None, None),
        "/products/{id}": ("products", "id"),
        "/products/{id}/reviews": ("products", "id"),
        "/products/{p}/tags/{t}": ("product_tags", ["product_id", "tag_id"]),
        "/brands/{x}/": ("brands", "slug"),
    }
    assert sorted(routes["/products/{id}"]["depends_on"], key=lambda entry: entry["table"]) == [
        BRANDS,
        MAKERS,
        {"table": "product_tags", "column": "product_id"},
        {"table": "rates"},
        {"table": "tags", "column": "id", "from": "product_tags.tag_id"},  # which only product 57 reads
    ]
    assert routes["/products/{id}/reviews"]["depends_on"] == [{"table": "reviews", "column": "product_id"}]
    assert routes["/products"]["depends_on"] == [{"table": "brands"}, {"table": "products"}]
    assert routes["/brands/{x}/"]["depends_on"] == []
    assert {route["settle_ms"] for route in routes.values()} == {0}
    assert "/health: left out" in api.printed.stderr
    assert check(routes=list(routes.values())).returncode == 0


def test_init_takes_the_table_whose_keys_are_served_and_not_the_one_with_the_name(api):
    api.database.execute(
        "CREATE TABLE items AS SELECT generate_series(1, 5) id; ALTER TABLE items ADD PRIMARY KEY (id)"
    )
    api.serve("/items/#", BRAND_OF_PRODUCT)
    api.serve("/p/#", BRAND_OF_PRODUCT)
    api.serve("/makers/#/brands", "SELECT 1", "SELECT id FROM brands WHERE maker_id = %s")

    routes = api.init("/items/{id}", "/p/{id}", "/makers/{id}/brands")

    assert [routes[path]["table"] for path in ("/items/{id}", "/p/{id}")] == ["products", "products"]
    assert "table" not in routes["/makers/{id}/brands"], "it never answers 404, so no key may be rejected"
    assert routes["/makers/{id}/brands"]["depends_on"] == [{"table": "brands"}]


def test_init_follows_trees_partitions_and_views(api):
    api.database.execute("""
        CREATE TABLE folders (id int PRIMARY KEY, parent_id int REFERENCES folders);
        INSERT INTO folders SELECT n, nullif(n / 2, 0) FROM generate_series(1, 9) n;
        CREATE TABLE files (id int PRIMARY KEY, folder_id int REFERENCES folders) PARTITION BY HASH (id);
        CREATE TABLE files_0 PARTITION OF files FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE files_1 PARTITION OF files FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO files SELECT n, n % 9 + 1 FROM generate_series(1, 20) n;
        CREATE VIEW offers AS SELECT products.id, slug FROM products JOIN brands ON brands.id = brand_id;
        CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM products""")
    children = "SELECT id FROM folders WHERE parent_id = %s"
    api.serve(
        "/folders/#", "SELECT 1 FROM folders WHERE id = %s", children, "SELECT id FROM files WHERE folder_id = %s"
    )
    api.serve("/files/#", "SELECT 1 FROM files WHERE id = %s", "TABLE totals")
    api.serve("/offers/#", "SELECT slug FROM offers WHERE id = %s")

    routes = api.init("/folders/{id}", "/files/{id}", "/offers/{id}")

    assert {(entry["table"], entry["column"], entry["from"]) for entry in routes["/folders/{id}"]["depends_on"]} == {
        ("files", "folder_id", "folders.id"),
        ("folders", "id", "folders.parent_id"),
        ("folders", "parent_id", "folders.id"),
    }
    assert (routes["/files/{id}"]["table"], routes["/files/{id}"]["ttl_s"]) == ("files", 0)
    assert routes["/offers/{id}"]["depends_on"] == [{"table": "brands"}, {"table": "products"}]


def test_other_rows_of_the_routes_table_make_it_a_whole_dependency(api):
    related = "SELECT count(*) FROM products WHERE brand_id = (SELECT brand_id FROM products WHERE id = %s)"
    api.serve("/products/#", BRAND_OF_PRODUCT, related)

    assert api.init("/products/{id}")["/products/{id}"]["depends_on"] == [{"table": "brands"}, {"table": "products"}]


def test_an_origin_with_a_cache_gets_a_guess_and_keeps_the_settle_time(api, check):
    api.origin.handle(
        "/products/*", lambda r: Reply(200 if re.fullmatch(r"/products/(\d\d?|100)", r.path) else 404, {}), probes=True
    )

    route = api.init("/products/{id}")["/products/{id}"]

    assert "settle_ms" not in route
    assert {entry["table"] for entry in route["depends_on"]} == {"brands", "makers", "product_tags", "tags", "reviews"}
    assert "a replica or a cache" in api.printed.stderr
    assert re.search(r"WARN .*set \"settle_ms\"", check(route).stdout)


def test_other_traffic_misleads_neither_command(api, check, other_traffic, own):
    api.pool = own(Database(api.database.url))
    api.serve("/products/#", BRAND_OF_PRODUCT)
    other_traffic("TABLE rates; TABLE brands; SELECT FROM products WHERE id = 1")

    route = api.init("/products/{id}")["/products/{id}"]

    # A slow machine may not send enough requests to clear a table, and then init must say so.
    assert route["depends_on"] == [BRANDS] or "other traffic hid" in api.printed.stderr
    assert BRANDS in route["depends_on"]
    assert check({"depends_on": [BRANDS]}).returncode == 0


def test_a_pool_does_not_carry_one_routes_scans_over_to_the_next(api, own):
    api.pool = own(Database(api.database.url))
    api.serve("/products", "SELECT (SELECT slug FROM brands WHERE id = brand_id) FROM products")
    api.serve("/products/#", PRODUCT, "TABLE rates")

    routes = api.init("/products", "/products/{id}")

    assert routes["/products"]["depends_on"] == [{"table": "brands"}, {"table": "products"}]
    assert (routes["/products/{id}"]["depends_on"], routes["/products/{id}"]["settle_ms"]) == ([{"table": "rates"}], 0)


DESCRIPTION = {
    "openapi": "3.0.3",
    "servers": [{"url": "https://shop.test/{base}", "variables": {"base": {"default": "v1"}}}],
    "components": {"parameters": {"with": {"name": "with", "in": "query", "schema": {"enum": ["rates"]}}}},
    "paths": {
        "/brands/{brandSlug}": {"get": {"parameters": [{"$ref": "#/components/parameters/with"}]}},
        "/brands/import": {"post": {}},
        "/missing": {"get": {}},
        "/odd/{a}{b}": {"get": {}},
    },
}


@pytest.mark.parametrize("form", ["json file", "yaml url"])
def test_init_takes_its_paths_from_openapi(api, tmp_path, form):
    def brand(request):
        queries = ["SELECT id FROM brands WHERE slug = %s"] + ["TABLE rates"] * ("with=rates" in request.target)
        return Reply(200 if api.read(queries, [request.path.rpartition("/")[2]])[0] else 404, {})

    api.origin.handle("/v1/brands/*", brand, probes=True)
    api.origin.handle("/openapi", Reply(200, yaml.safe_dump(DESCRIPTION)), probes=True)
    (tmp_path / "api.json").write_text(json.dumps(DESCRIPTION))

    place = tmp_path / "api.json" if form == "json file" else f"{api.origin.url}/openapi"
    [route] = api.init(options=["--openapi", place]).values()

    assert (route["path"], route["column"], route["except"]) == ("/v1/brands/{brandSlug}", "slug", ["import"])
    assert route["depends_on"] == [{"table": "rates"}]
    assert "/v1/missing: left out: the origin answers 404" in api.printed.stderr
    assert {request.method for request in api.origin.probes} == {"GET"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [", "neither JSON nor YAML"),
        ("{}", 'no "paths"'),
        ("a: &a [*a]", "nested too deeply"),
        (None, "cannot be read"),
    ],
)
def test_a_bad_description_is_named(api, tmp_path, text, message):
    if text:
        (tmp_path / "api").write_text(text)
    done = api.run_init("--openapi", tmp_path / "api")
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_a_login_and_a_host_reach_the_origin_and_no_secret_is_printed(api, own, tmp_path):
    api.database.execute(
        "CREATE TABLE users (id int PRIMARY KEY); ALTER TABLE products ADD seller int REFERENCES users"
    )
    api.admits = lambda r: (r.headers.get("Authorization"), r.headers.get("Host")) == ("Bearer hunter2", "shop.test")
    api.serve("/products/#", PRODUCT, "TABLE users")
    elsewhere = own(Origin())
    elsewhere.handle("*", Reply(200, {"paths": {"/products/{id}": {"get": {}}}}), probes=True)
    assert "--header" in api.run_init("--path", "/products/{id}").stderr

    options = ["--host", "shop.test", "-H", "Authorization: Bearer hunter2", "--redis", "redis://:hunter2@cache:6380/1"]
    route = api.init(options=[*options, "--openapi", elsewhere.url])["/products/{id}"]

    assert (route["host"], route["depends_on"]) == ("shop.test", [{"table": "users"}])
    assert api.config["redis"] == "redis://:${REDIS_PASSWORD}@cache:6380/1"
    assert "hunter2" not in api.printed.stdout + api.printed.stderr
    assert [request.headers.get("Authorization") for request in elsewhere.probes] == [""]
    assert "hunter2" not in api.run_init("--path", "/products", "-H", "hunter2").stderr
    (tmp_path / "config").write_text(api.printed.stdout)
    assert run_bloomgate("check", "--offline", "-c", tmp_path / "config", env={"REDIS_PASSWORD": "x"}).returncode == 0


def test_init_shows_a_bar_on_a_terminal(api):
    screen, terminal = pty.openpty()
    command = ["init", "--postgres", api.database.url, "--upstream", api.origin.url, "--path", "/products"]
    subprocess.run([binary(), *command], stderr=terminal, stdout=subprocess.DEVNULL)
    assert re.search(rb"\[[#.]{30}\] +\d+% /products", os.read(screen, 4096))
    os.close(screen), os.close(terminal)


@pytest.mark.parametrize(
    "source", [{}, {"source": "postgres", "query": f"SELECT to_json(({MAKER_OF_PRODUCT % '$1'}))"}]
)
def test_check_fails_on_a_table_that_is_not_listed_and_its_lines_mend_that(api, check, source):
    api.serve("/products/#", MAKER_OF_PRODUCT)

    done = check({**source, "depends_on": [BRANDS]})

    assert done.returncode == 1
    assert re.search("FAIL .* reads makers,", done.stdout)
    pasted = [json.loads(line) for line in re.findall(r"^ +(\{.*\}),$", done.stdout, re.MULTILINE)]
    assert pasted == [MAKERS]
    assert check({**source, "depends_on": [BRANDS, *pasted]}).returncode == 0


def test_check_warns_of_foreign_keys_without_depends_on(api, check):
    api.serve("/products/#", PRODUCT)
    assert re.search('WARN .*has foreign keys and the route has no "depends_on"', check().stdout)
    assert check({"depends_on": []}).stdout.endswith("Warnings: 0. Faults: 0.\n")


def test_check_warns_of_a_join_without_an_index(api, check):
    api.serve("/products/#", PRODUCT)
    done = check({"depends_on": [BRANDS, {"table": "reviews", "column": "product_id", "from": "products.id"}]})
    assert re.findall("WARN .*CREATE INDEX CONCURRENTLY ON (.*)", done.stdout) == ["reviews (product_id)"]


@pytest.mark.parametrize("refusal", [Reply(403), Reply(301, headers={"Location": "https://www.shop.test/"})])
def test_check_fails_on_a_host_that_the_origin_does_not_serve(origin, check, refusal):
    origin.handle("*", lambda r: refusal if r.headers.get("Host") == "typo.test" else origin.product(r), probes=True)
    assert re.search("FAIL .*does not serve the Host typo.test", check({"host": "typo.test"}).stdout)


def test_check_asks_for_a_host_if_the_origin_refuses_its_own_address(origin, check):
    blocked = Reply(403, "Blocked hosts: 127.0.0.1")
    origin.handle("*", lambda r: origin.product(r) if r.headers.get("Host") == "shop.test" else blocked, probes=True)
    assert re.search("FAIL .*--host", check().stdout)
    assert check(None, "--host", "shop.test").returncode == 0


def test_check_fails_on_a_read_only_database(make_gateway, database):
    gateway = make_gateway()
    gateway.install()
    database.execute(f"ALTER DATABASE {database.name} SET default_transaction_read_only = on")
    assert re.search("FAIL .*read-only", gateway.command("check").stdout)


def test_check_speaks_up_when_a_login_is_in_the_key_and_its_table_is_not_watched(api, check):
    api.database.execute("CREATE TABLE auth_user (id int PRIMARY KEY)")
    api.serve("/products/#", PRODUCT)
    route = {"key_headers": ["authorization"], "depends_on": []}
    assert re.search(r'WARN .*deactivated.*\n +\{"table": "auth_user"\},', check(route).stdout)
    assert "deactivated" not in check({**route, "depends_on": [{"table": "auth_user"}]}).stdout


def test_init_keeps_a_tracking_name_that_is_a_column_or_in_an_example(api, database):
    database.execute("ALTER TABLE rates ADD utm_source text")
    api.serve("/rates", "SELECT rate FROM rates")
    route = api.init("/rates?gclid=a")["/rates"]
    assert (route["ignore_params"], route["example_queries"]) == (["!gclid", "!utm_source"], ["gclid=a"])


def test_init_sees_a_second_row_of_a_large_table_and_what_is_behind_an_empty_one(api, database):
    database.execute("INSERT INTO products (id) SELECT generate_series(2000, 7000); TRUNCATE product_tags; ANALYZE")
    api.serve("/products/#", PRODUCT, "SELECT id FROM products WHERE id = %s::int + 1")
    api.serve("/products/#/tags", PRODUCT, TAGS_OF_PRODUCT)
    routes = api.init("/products/{id}", "/products/{id}/tags")
    assert routes["/products/{id}"]["depends_on"] == [{"table": "products"}]
    assert [entry["table"] for entry in routes["/products/{id}/tags"]["depends_on"]] == ["product_tags", "tags"]


def test_check_sends_the_example_queries(api, check):
    api.serve("/products/#", PRODUCT, BRAND_OF_PRODUCT)
    api.admits = lambda request: "lang=en" in request.target
    done = check({"depends_on": [], "example_queries": ["lang=en"]})
    assert "as it needs a query" in done.stdout
    assert "the origin reads brands" in done.stdout


def test_check_names_a_dead_backend_and_a_wrong_health_path(api, check, tmp_path):
    api.origin.handle("/nope", Reply(404), probes=True)
    dead = {"search": {"url": f"unix:{tmp_path}/none", "prefix": "/search/"}}
    done = check(upstream={"url": api.origin.url, "health_path": "/nope"}, upstreams=dead)
    assert f"FAIL  upstream: {api.origin.url} answers 404 for /nope" in done.stdout
    assert f"FAIL  upstreams.search: unix:{tmp_path}/none does not answer" in done.stdout
