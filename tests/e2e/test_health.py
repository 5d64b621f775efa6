"""One judgement of health, which /status, the metrics and `bloomgate status` must all give."""

import re

from testbed import Reply, wait_until
from testbed.products import ROUTE

LIST = {"path": "/products", "depends_on": [{"table": "products"}]}


def wait_for_problem(gateway, kind, level):
    """Returns the first route's problem, once every report has it."""
    wait_until(lambda: any(each["kind"] == kind for each in gateway.route_status()["health"]["problems"]), kind)
    status = gateway.status()
    [problem] = [each for each in status["routes"][0]["health"]["problems"] if each["kind"] == kind]
    assert (problem["level"], status["health"]["level"]) == (level, level)
    assert re.search(f'^bloomgate_problem{{route=".+",kind="{kind}"}} 1$', gateway.admin("GET", "/metrics").text, re.M)
    assert problem["text"] in gateway.command("status").stdout
    return problem["text"]


def test_a_sound_gateway_has_no_problem(start_gateway, origin):
    origin.handle("/products", Reply(200, "all"))
    gateway = start_gateway(routes=[ROUTE, LIST])
    for target in ("/products/7", "/products/700", "/products", "/about") * 10:
        gateway.get(target)
    status = gateway.status()
    assert status["health"] == {"level": "ok", "summary": "protecting", "problems": []}
    assert [route["health"]["summary"] for route in status["routes"]] == ["protecting", "caching"]
    assert not re.search(r"^bloomgate_problem.* 1$", gateway.admin("GET", "/metrics").text, re.M)
    assert "filter" not in gateway.command("status").stdout.partition("/products: caching")[2]


def test_a_dead_origin_is_critical_even_under_a_flood(gateway, origin):
    origin.close()
    with gateway.connect() as client:
        for key in [*range(1000, 1300), *range(1, 7)]:
            client.request("GET", f"/products/{key}")
    assert "6 of the " in wait_for_problem(gateway, "failing", "critical")


def test_a_dependency_that_is_gone_is_critical(start_gateway, database):
    database.execute("CREATE TABLE rates (rate int)")
    gateway = start_gateway({"depends_on": [{"table": "rates"}]})
    database.execute("DROP TABLE rates")
    gateway.get("/products/7")
    assert "rates" in wait_for_problem(gateway, "setup_fault", "critical")
    assert gateway.route_status()["health"]["summary"] != "protecting"


def test_a_route_that_stores_nothing_gives_the_lines_to_paste(start_gateway, database):
    database.execute("CREATE TABLE reviews (product_id bigint REFERENCES products)")
    text = wait_for_problem(start_gateway(), "not_storing", "warning")
    assert '"depends_on": [{"table": "reviews", "column": "product_id"}]' in text


def test_the_audits_finding_is_a_problem(start_gateway, origin):
    gateway = start_gateway({"ttl_s": 60})
    origin.handle("/products/7", Reply(200, {"tax": 1}), probes=True)
    gateway.get("/products/7")
    origin.handle("/products/7", Reply(200, {"tax": 2}), probes=True)
    wait_until(lambda: gateway.get("/products/7") and gateway.events()["hit_outdated"])
    assert "/products/7 outdated in /tax" in wait_for_problem(gateway, "outdated_hits", "warning")


def test_an_origin_that_answers_with_errors_is_critical(gateway, origin):
    origin.handle("/products/*", Reply(502, "bad gateway"))
    for key in range(1, 7):
        gateway.get(f"/products/{key}")
    wait_for_problem(gateway, "failing", "critical")


def test_failures_outside_the_routes_count_too(gateway, origin):
    origin.close()
    for _ in range(5):
        gateway.get("/about")
    wait_until(lambda: gateway.status()["health"]["level"] == "critical")
    problem = gateway.status()["health"]["problems"][0]
    assert (problem["kind"], problem["level"]) == ("failing", "critical")


def test_a_route_whose_keys_cannot_be_filtered_says_so(start_gateway):
    route = {"path": "/names/{name}", "table": "products", "column": "name", "pattern": ".+", "except": []}
    assert "16 of 16 sampled keys" in wait_for_problem(start_gateway(routes=[route]), "odd_keys", "warning")
