"""Enforcing, observing and explaining come to the same decision."""

import random
from urllib.parse import urlencode

import pytest

from testbed import Reply, wait_until

# What an observing replica counts for each outcome of one that enforces.
OBSERVED_AS = {
    "filter": "would_reject",
    "null": "would_reject",
    "tombstone": "would_reject",
    "postgres": "would_reject",
    "memory": "would_serve_cached",
    "narrow": "would_take_narrow_lane",
}
KEYS = ["1", "2", "3", "4", "5", "101", "102", "999", "007", "x", "search", "1/", "999/"]
HEADERS = [{}, {}, {}, {"Cookie": "session=1"}, {"Accept": "image/png"}, {"Host": "closed.test"}]


@pytest.mark.parametrize("seed", [1, 2])
def test_the_three_agree_on_random_histories(start_gateway, database, origin, seed):
    def answer(request):
        if request.headers["Host"] == "closed.test":
            return Reply(401)
        return origin.product(request, {"Cache-Control": "no-store"} if request.path.endswith("/3") else {})

    origin.handle("/products/*", answer, probes=True)
    route = {"except": ["search"]}
    enforcing = start_gateway(route, redis=None, threads=1)
    observing = start_gateway({**route, "mode": "observe"}, redis=None, threads=1)

    def explained(gateway, path, headers):
        lines = [("header", f"{name}: {value}") for name, value in {"Host": "shop.test", **headers}.items()]
        return gateway.admin("GET", "/explain?" + urlencode([("url", path), *lines])).json()

    def observe(path, headers):
        """Returns once the observing replica has come to what the enforcing one has."""
        observing.get(path, headers)
        stage = explained(enforcing, path, headers)["stage"]
        expected = "proxied" if stage == "proxied" else "postgres" if stage in ("null", "tombstone") else stage
        wait_until(
            lambda: f"would be {expected}:" in explained(observing, path, headers)["reason"] or stage == "proxied"
        )

    for headers in HEADERS:
        enforcing.get("/products/999", headers)
        observe("/products/999", headers)
    wait_until(lambda: sum(observing.events()[event] for event in set(OBSERVED_AS.values())) == len(HEADERS))

    def compare(path, headers):
        enforcing.reset_counters()
        observing.reset_counters()
        stage = explained(enforcing, path, headers)["stage"]
        enforcing.get(path, headers)
        observe(path, headers)

        assert enforcing.outcomes() == {stage: 1}, (path, headers)
        expected = {OBSERVED_AS[stage]} if stage in OBSERVED_AS else set()
        wait_until(lambda: set(observing.events()) & set(OBSERVED_AS.values()) == expected)

    choose = random.Random(seed)
    for _ in range(60):
        # The note that 3 is uncacheable expires within seconds, so each round starts without one.
        written = (3, choose.choice([1, 2, 4, 5, 0, 0, 0, 0]))
        database.execute(f"UPDATE products SET price = price + 1 WHERE id IN {written}")
        if choose.random() < 0.05:
            database.execute(f"DELETE FROM products WHERE id = {written[1]}")
        for gateway in (enforcing, observing):
            explained(gateway, "/products/3", {})
        path, headers = f"/products/{choose.choice(KEYS)}", choose.choice(HEADERS)
        compare(path, headers)
        compare(path, headers)
