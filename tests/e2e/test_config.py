"""Starting, reloading and stopping, and the files in config/."""

import json
import os
import re
import signal
from pathlib import Path

import jsonschema
import pytest

from testbed import Postgres
from testbed.gateway import run_bloomgate
from testbed.process import ROOT, free_port, wait_until
from testbed.products import ROUTE, create_products

SCHEMA = json.loads((ROOT / "config/bloomgate.schema.json").read_text())
TEXT_ROUTE = {"path": "/names/{name}", "table": "products", "column": "name"}


def described_fields(node):
    if isinstance(node, dict):
        yield from node.get("properties", {}).items()
        for child in node.values():
            yield from described_fields(child)


def test_the_schema_is_valid_and_the_manual_lists_its_fields():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    manual = (ROOT / "docs/configuration.md").read_text()
    assert [name for name, _ in described_fields(SCHEMA) if not re.search(rf"[`.]{re.escape(name)}[`.]", manual)] == []


@pytest.mark.parametrize("value", [None, True, 0, 2, 2.5, 10**9, "", "off", [], ["X-A"], [1], {}])
def test_an_editor_and_the_loader_agree(tmp_path, value):
    path = tmp_path / "config.json"
    for field in ("ttl_s", "settle_ms", "mode", "where", "key_headers", "not_found", "reveal_existence"):
        config = {"upstream": "http://shop", "postgres": "dbname=shop", "routes": [{**ROUTE, field: value}]}
        path.write_text(json.dumps(config))
        is_loaded = run_bloomgate("check", "--offline", "--config", path).returncode == 0
        assert is_loaded == jsonschema.Draft202012Validator(SCHEMA).is_valid(config), field


def test_the_example_is_valid():
    done = run_bloomgate("check", "--offline", "-c", ROOT / "config/example.json", env={"BLOOMGATE_ADMIN_TOKEN": "t"})
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("route", "message"),
    [({"tll_s": 1}, 'routes[0].tll_s: unknown field; did you mean "ttl_s"?'), (TEXT_ROUTE, "pattern: is required")],
)
def test_a_bad_config_at_start_gives_one_message(make_gateway, route, message):
    done = make_gateway(route).command("serve")
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("mode", ["enforce", "off"])
@pytest.mark.parametrize(
    ("damage", "mend", "message"),
    [
        ("DROP SCHEMA bloomgate CASCADE", None, "bloomgate install --config "),
        ("ALTER TABLE products DISABLE TRIGGER ALL; ALTER TABLE products ENABLE TRIGGER ALL", None, "trigger"),
        ("ALTER TABLE rates RENAME TO old_rates", "ALTER TABLE old_rates RENAME TO rates", "rates"),
        ("ALTER TABLE products RENAME flag TO other", "ALTER TABLE products RENAME other TO flag", "flag"),
    ],
)
def test_a_route_that_cannot_be_protected_is_proxied_until_it_can(make_gateway, database, damage, mend, message, mode):
    database.execute("CREATE TABLE rates (rate int); ALTER TABLE products ADD flag bool")
    gateway = make_gateway({"depends_on": [{"table": "rates"}], "where": "flag IS NULL", "mode": mode})
    gateway.install()
    database.execute(damage)
    gateway.start()
    gateway.wait_until_ready()

    assert [gateway.get(f"/products/{key}").status for key in (7, 7, 999)] == [200, 200, 404]
    assert gateway.outcomes() == {"proxied": 3}
    assert message in gateway.route_status()["why_not"]
    gateway.wait_for_log("is not protected until this is mended")

    database.execute(mend) if mend else gateway.install()
    gateway.post("/mode?mode=enforce")
    gateway.wait_until_protecting()
    gateway.learn_404()


def test_one_broken_route_leaves_the_others_protected(make_gateway, database):
    gateway = make_gateway()
    gateway.install()
    gateway.write_config(routes=[ROUTE, {**ROUTE, "path": "/typos/{id}", "table": "prodcts"}])
    gateway.start()
    gateway.wait_until_ready()
    gateway.learn_404()
    assert "prodcts" in gateway.route_status(1)["why_not"]


def test_a_route_served_by_its_query_answers_without_the_feed(make_gateway):
    gateway = make_gateway({"source": "postgres", "query": "SELECT price FROM products WHERE id = $1"})
    gateway.start()
    gateway.wait_until_ready()
    assert [gateway.get(f"/products/{key}").status for key in (7, 999)] == [200, 404]


def test_a_route_that_is_switched_to_enforce_by_a_reload_preloads(start_gateway):
    route = {**ROUTE, "settle_ms": 0, "preload": {"query": "SELECT 7", "host": "shop.test"}}
    gateway = start_gateway(routes=[{**route, "mode": "observe"}])
    gateway.write_config(routes=[route])
    gateway.post("/config/reload")
    gateway.wait_for_log("preloaded 1 keys")
    assert gateway.get("/products/7", {"Accept": "*/*"}).detail == "memory"


def test_a_taken_admin_port_is_named(make_gateway, origin):
    gateway = make_gateway(admin={"listen": f"127.0.0.1:{origin.port}"})
    gateway.install()
    done = gateway.command("serve")
    assert done.returncode == 1
    assert str(origin.port) in done.stderr


@pytest.mark.parametrize("installed", [True, False])
def test_it_waits_for_postgres_and_then_judges_it(make_gateway, own, installed):
    server = own(Postgres())
    database = server.create_database()
    create_products(database, 10)
    gateway = make_gateway(postgres=database.url, redis=f"redis://127.0.0.1:{free_port()}")
    if installed:
        gateway.install()
    server.stop()
    gateway.start()
    gateway.wait_for_log("PostgreSQL does not answer")
    assert gateway.get("/products/7").status == 200
    assert not gateway.is_ready()
    server.start()
    gateway.wait_until_ready()
    assert gateway.route_status()["protecting"] == installed
    if not installed:
        gateway.wait_for_log("bloomgate install")


def test_once_ready_it_outlives_its_table(gateway, database):
    database.execute("DROP TABLE products")
    wait_until(lambda: gateway.route_status()["filter"]["setup_fault"])
    assert gateway.is_ready()
    assert not gateway.route_status()["protecting"]


def test_a_reload_applies_routes_and_the_token(gateway):
    gateway.write_config(
        routes=[ROUTE, {**ROUTE, "path": "/items/{id}"}], admin={**gateway.config["admin"], "token": "new"}
    )
    gateway.send_signal(signal.SIGHUP)
    wait_until(lambda: gateway.admin("GET", "/status", headers={"Authorization": None}).status == 401)
    assert [route["name"] for route in gateway.status()["routes"]] == ["/products/{id}", "/items/{id}"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"routs": []}, 'did you mean "routes"'),
        ({"threads": 3}, "changing threads needs a restart"),
        ({"routes": [{**ROUTE, "table": "missing"}]}, "missing"),
        ({"routes": [TEXT_ROUTE]}, "pattern: is required"),
        ({"tls": {"certificate": "no.pem", "key": "no.pem"}}, "no.pem"),
    ],
)
def test_a_bad_config_is_refused_and_the_old_one_stays(gateway, change, message):
    gateway.write_config(**change)
    answer = gateway.admin("POST", "/config/reload")
    assert answer.status == 400
    assert message in answer.json()["error"]
    assert message in gateway.status()["refused_config"]
    assert gateway.get("/products/1000").detail == "filter"


def test_a_signal_drains_requests_in_flight(gateway, origin, background):
    hold = origin.hold("/products/7")
    answer = background(gateway.get, "/products/7")
    hold.wait_for_arrival()
    gateway.send_signal(signal.SIGINT)
    wait_until(lambda: not gateway.is_ready())
    assert gateway.admin("GET", "/healthz").status == 200
    hold.release()
    assert answer.result().status == 200
    assert gateway.wait_for_exit() == 0


def test_draining_has_a_deadline(start_gateway, origin, background):
    gateway = start_gateway(timeouts={"drain_ms": 50})
    hold = origin.hold("/products/7")
    background(gateway.get, "/products/7")
    hold.wait_for_arrival()
    gateway.stop()
    assert "drain_ms" in gateway.log


def test_it_fits_itself_to_its_cores_and_file_limit(start_gateway):
    core = min(os.sched_getaffinity(0))
    gateway = start_gateway(threads=None, wrapper=["taskset", "-c", str(core), "prlimit", "--nofile=256:1000"])
    gateway.wait_for_log("threads: 1")
    limits = Path(f"/proc/{gateway.process.pid}/limits").read_text()
    assert limits.partition("Max open files")[2].split()[:2] == ["1000", "1000"]
