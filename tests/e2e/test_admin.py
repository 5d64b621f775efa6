"""The admin API. Every answer that call() sees is held to the OpenAPI document."""

import json
import re
import subprocess
import uuid

import jsonschema
import pytest

from testbed.process import ROOT, run, wait_until
from testbed.products import ROUTE

OPENAPI = json.loads((ROOT / "config/openapi.json").read_text())
OPERATIONS = [
    (method.upper(), path, rules) for path, item in OPENAPI["paths"].items() for method, rules in item.items()
]
NAMED = {"name": "products"}
IDS = {"name": "ids", "table": "products", "column": "id"}


def call(gateway, method, target, body=None, **headers):
    answer = gateway.admin(method, target, body, headers)
    responses = OPENAPI["paths"][target.partition("?")[0]][method.lower()]["responses"]
    described = responses.get(str(answer.status), OPENAPI["components"]["responses"]["Refusal"])
    kind = answer.headers.get("Content-Type").partition(";")[0]
    schema = {**described["content"][kind]["schema"], "components": OPENAPI["components"]}
    jsonschema.validate(answer.json() if kind == "application/json" else answer.text, schema)
    return answer


def check(gateway, keys, query="", **fields):
    return call(gateway, "POST", f"/keys/check{query}", {"keys": keys, **fields}).json()["results"]


def test_the_openapi_document_names_the_servers_methods_parameters_and_guards(start_gateway):
    gateway = start_gateway(admin={"token": "s3cret"}, key_sets=[IDS])
    assert call(gateway, "GET", "/openapi.json").json() == OPENAPI
    assert call(gateway, "GET", "/status").json()["version"] == OPENAPI["info"]["version"]
    for method, path, rules in OPERATIONS:
        is_open = rules.get("security") == []
        for credentials in (None, "Bearer s3cre", "Basic s3cret"):
            assert call(gateway, method, path, Authorization=credentials).status == (200 if is_open else 401)
        assert call(gateway, method, path).status in (200, 202, 400)
        assert gateway.admin("PUT", path).status == 405
        if not is_open:
            names = ", ".join(parameter["name"] for parameter in rules.get("parameters", [])) or "none"
            assert call(gateway, method, f"{path}?typo=1").json()["error"].endswith(f"takes {names}")
    assert "s3cret" not in gateway.log + gateway.admin("GET", "/status").text


def test_without_a_token_only_local_callers_are_served(gateway):
    port = gateway.admin_port
    for host in ("localhost", f"[::1]:{port}", f"127.0.0.1:{port}"):
        assert call(gateway, "POST", "/purge", Host=host, Origin=f"http://{host}").status == 200
    for host in ("shop.test", "localhost.shop.test", f"127.0.0.1.shop.test:{port}"):
        assert call(gateway, "GET", "/status", Host=host).status == 403
    for page in ("http://shop.test", "null", f"http://127.0.0.1:{gateway.port}"):
        assert call(gateway, "POST", "/purge", Origin=page).status == 403


def test_an_unclear_purge_drops_nothing(gateway):
    gateway.get("/products/7")
    for query, status in (
        ("route=", 404),
        ("route=x", 404),
        ("key=7", 400),
        ("route=%", 400),
        ("route=a&route=b", 400),
    ):
        assert call(gateway, "POST", f"/purge?{query}").status == status
    assert call(gateway, "POST", "/purge?route=/products/{id}&key=seven").status == 400
    assert call(gateway, "POST", "/purge", b"route=x").status == 400
    assert gateway.get("/products/7").detail == "memory"


def test_commands_reach_every_replica(start_gateway):
    first, second = start_gateway(NAMED), start_gateway(NAMED)
    second.get("/products/7"), second.get("/products/8")
    assert call(first, "POST", "/purge?route=products&key=007").json()["everywhere"]
    assert [second.get(f"/products/{key}").detail for key in (7, 8)] == ["origin", "memory"]

    [report] = call(first, "POST", "/reload?wait=true&route=products").json()["reports"]
    assert (report["passed"], report["rows_counted"]) == (True, 100)
    wait_until(lambda: second.route_status()["filter"]["builds_passed"] == 2)

    call(first, "POST", "/mode?mode=off")
    assert "off" in first.route_status()["why_not"]
    wait_until(lambda: second.route_status()["mode"] == "off")


def test_a_failed_rebuild_is_reported(gateway, database):
    database.execute("ALTER TABLE products RENAME TO elsewhere")
    answer = call(gateway, "POST", "/reload?wait=true")
    assert answer.status == 500
    assert "products" in answer.json()["reports"][0]["failure"]


def test_explain_names_the_stage_and_troubles_no_origin(gateway, origin):
    gateway.get("/products/7")
    site = "/explain?url=http://shop.test"
    stages = [call(gateway, "GET", f"{site}/products/{key}").json()["stage"] for key in (7, 8, 1000)]
    assert stages == ["memory", "origin", "filter"]
    assert call(gateway, "GET", f"{site}/products/7&header=Cookie:+a").json()["stage"] == "bypass"
    assert call(gateway, "GET", "/explain?url=/products/8").json()["key"] == ["8"]
    assert call(gateway, "GET", "/explain?url=/about").json()["stage"] == "proxied"
    assert call(gateway, "GET", "/explain?url=/a+HTTP/1.1%0d%0aX:").status == 400
    assert origin.count() == 1


def test_a_key_check_sees_each_commit_at_once(gateway, database):
    for key in range(1000, 1200):
        database.execute("INSERT INTO products (id) VALUES (%s)", key)
        assert check(gateway, [key]) == ["maybe"]
    database.execute("DELETE FROM products WHERE id = 7")
    assert check(gateway, [7, 8, 5000], "?confirm=true") == ["absent", "present", "absent"]


def test_no_spelling_of_a_key_is_falsely_absent(gateway):
    assert check(gateway, ["007", "+7", " 7", 7.0, "1e1", "0x7"]) == ["maybe"] * 6
    assert check(gateway, ["007", 7.0, "05000", 2**64], "?confirm=true") == ["present"] * 2 + ["absent"] * 2
    assert "keys[1]" in call(gateway, "POST", "/keys/check?confirm=true", {"keys": [7, "1e1"]}).json()["error"]


def test_a_key_set_needs_no_route_and_takes_any_text(start_gateway, database):
    owner, urls = uuid.uuid4(), ["https://a.test/é?x='\"\\", "", "tab\tand\nline", "{a,b}", "NULL"]
    database.execute(
        "CREATE TABLE seen (owner uuid, url text); INSERT INTO seen SELECT %s, unnest(%s)", str(owner), urls
    )
    gateway = start_gateway(key_sets=[{"name": "seen", "table": "seen", "column": ["owner", "url"]}])
    keys = [[owner.hex.upper(), url] for url in [*urls, "other", "a\0b"]]
    assert check(gateway, keys, key_set="seen") == ["maybe"] * 5 + ["absent"] * 2
    assert check(gateway, keys, "?confirm=true", key_set="seen") == ["present"] * 5 + ["absent"] * 2
    for body, status in (
        ({"keys": []}, 400),
        ({"key_set": "x", "keys": []}, 404),
        ({"key_set": "seen", "keys": [1]}, 400),
    ):
        assert call(gateway, "POST", "/keys/check", body).status == status


def test_a_key_check_takes_ten_thousand_keys(start_gateway):
    gateway = start_gateway(routes=[], upstream=None, key_sets=[IDS])
    assert check(gateway, list(range(1, 10_001)), "?confirm=true") == ["present"] * 100 + ["absent"] * 9900
    assert check(gateway, []) == []
    assert call(gateway, "POST", "/keys/check", {"keys": [1] * 10_001}).status == 413


def test_without_postgres_nothing_is_absent_and_the_kill_switch_works(start_gateway, database, postgres, relay):
    link = relay(postgres.port)
    gateway = start_gateway(postgres=database.url_for(port=link.port))
    link.stop()
    assert check(gateway, [5000]) == ["maybe"]
    assert call(gateway, "POST", "/keys/check?confirm=true", {"keys": [5000]}).status == 503
    assert not call(gateway, "POST", "/mode?mode=off").json()["everywhere"]
    assert call(gateway, "GET", "/status").json()["routes"][0]["mode"] == "off"
    assert call(gateway, "POST", "/config/reload").status == 200


@pytest.fixture
def metrics(start_gateway):
    gateway = start_gateway(routes=[{**ROUTE, "name": 'a "b"\\\n'}])
    gateway.get("/products/7", {"X-Api-Key": "k"})
    return call(gateway, "GET", "/metrics").text


def test_metrics_pass_promtool(metrics):
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    assert r'bloomgate_requests_total{route="a \"b\"\\\n",outcome="bypass"} 1' in metrics.splitlines()


def test_the_alerts_and_the_dashboard_use_real_metrics(metrics, tmp_path):
    run(["promtool", "test", "rules", "alerts_test.yml"], cwd=ROOT / "config")
    panels = json.loads((ROOT / "config/grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    run(["promtool", "check", "rules", tmp_path / "rules.yml"])
    used = re.findall(r"bloomgate_\w+", (ROOT / "config/alerts.yml").read_text() + " ".join(queries))
    assert set(used) <= set(re.findall(r"^bloomgate_\w+", metrics, re.MULTILINE))


def test_every_kind_of_problem_has_an_alert(metrics):
    kinds = re.compile(r'bloomgate_problem\{.*kind="(\w+)"')
    assert set(kinds.findall(metrics)) == set(kinds.findall((ROOT / "config/alerts.yml").read_text()))
