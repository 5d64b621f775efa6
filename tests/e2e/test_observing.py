"""What observe mode finds, and its verdict."""

import itertools

from testbed import Reply, wait_until

OBSERVE = {"mode": "observe"}


def verdict(gateway):
    return gateway.route_status()["readiness"]["verdict"]


def first_disagreement(gateway):
    found = wait_until(lambda: gateway.route_status()["disagreements"])[-1]
    return found["path"], found["field"]


def repeat_until(gateway, target, event):
    wait_until(lambda: gateway.get(target) and gateway.events()[event])


def test_it_is_ready_only_after_enough_comparisons_and_a_write(start_gateway, database):
    gateway = start_gateway(OBSERVE)
    assert verdict(gateway) == "too_little"
    with gateway.connect() as client:
        wait_until(
            lambda: [client.get("/products/7") for _ in range(20)] and gateway.events()["compared_content"] >= 100
        )
    assert verdict(gateway) == "too_little"
    database.execute("UPDATE products SET price = 1 WHERE id = 7")
    repeat_until(gateway, "/products/7", "would_refetch")
    assert verdict(gateway) == "ready"
    assert "Ready to enforce" in gateway.command("status").stdout


def test_another_404_body_is_a_disagreement_until_the_config_changes(start_gateway, origin):
    gateway = start_gateway(OBSERVE)
    origin.handle("/products/500", Reply(404, {"error": "withdrawn"}), probes=True)
    gateway.get("/products/500")
    assert first_disagreement(gateway) == ("/products/500", "/error")
    assert (verdict(gateway), gateway.status()["health"]["level"]) == ("disagrees", "warning")
    gateway.post("/config/reload")
    assert (verdict(gateway), gateway.status()["health"]["level"]) == ("too_little", "passive")


def test_it_names_the_outdated_field_and_passes_over_one_that_always_varies(start_gateway, origin):
    serial, brand = itertools.count(), {"name": "old"}
    origin.handle("/products/7", lambda _: Reply(200, {"at": next(serial), "brand": dict(brand)}), probes=True)
    gateway = start_gateway(OBSERVE)
    repeat_until(gateway, "/products/7", "would_serve_cached")
    wait_until(lambda: (events := gateway.events())["varied"] == events["would_serve_cached"])
    assert gateway.route_status()["disagreements"] == []
    brand["name"] = "new"
    gateway.get("/products/7")
    assert first_disagreement(gateway) == ("/products/7", "/brand/name")


def test_it_counts_whom_the_rate_limit_would_refuse_and_refuses_nobody(start_gateway):
    gateway = start_gateway(OBSERVE, rate_limit={"per_second": 0.001, "burst": 5, "charge": "misses"})
    assert {gateway.get(f"/products/{key}").status for key in range(1, 11)} == {200}
    wait_until(lambda: gateway.events()["would_limit"] == 5)
    assert verdict(gateway) == "would_refuse"


def test_it_counts_what_would_take_the_narrow_lane(start_gateway, origin):
    origin.handle("/products/featured", Reply(200, "a sibling path"))
    gateway = start_gateway(OBSERVE)
    gateway.get("/products/featured")
    gateway.get("/products/999/reviews")
    gateway.request("DELETE", "/products/999")
    wait_until(lambda: gateway.events()["would_take_narrow_lane"] == 3)
    assert (gateway.events()["served_in_narrow_lane"], verdict(gateway)) == (1, "would_refuse")
