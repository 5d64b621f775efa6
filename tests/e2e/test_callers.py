"""An answer is shared only among callers that the origin treats alike."""

import ipaddress
import itertools
from urllib.parse import urlencode

import pytest

from testbed import Postgres, Reply, wait_until
from testbed.products import create_products

PROXIES = {"trusted_proxies": ["127.0.0.1"]}
OFFICE, VISITOR, COLLEAGUE = ({"X-Forwarded-For": address} for address in ("8.8.4.4", "9.9.9.9", "10.1.2.3"))


def caller_of(request):
    return ipaddress.ip_address(request.headers["X-Forwarded-For"].split(",")[0])


def show_local_callers_more(origin):
    def answer(request):
        return Reply(origin.product(request).status, "public" if caller_of(request).is_global else "backtrace")

    origin.handle("/products/*", answer, probes=True)


@pytest.mark.parametrize("path", ["/products/999", "/products/7"])
def test_what_local_callers_see_does_not_reach_visitors(start_gateway, origin, path):
    show_local_callers_more(origin)
    gateway = start_gateway(**PROXIES)
    for _ in range(2):
        assert [gateway.get(path, who).text for who in ({}, COLLEAGUE, VISITOR)] == ["backtrace", "backtrace", "public"]
    assert gateway.get(path, OFFICE).detail in ("filter", "memory")


def test_a_preload_fetches_what_visitors_would_get(start_gateway, origin):
    show_local_callers_more(origin)
    gateway = start_gateway({"preload": {"query": "SELECT 7", "host": "shop.test"}}, **PROXIES)
    gateway.wait_for_log("preloaded")
    answer = gateway.get("/products/7", {**VISITOR, "Accept": "*/*"})
    assert (answer.text, answer.detail) == ("public", "memory")


def serve_only_the_office(origin):
    def answer(request):
        return origin.product(request) if str(caller_of(request)) == "8.8.4.4" else Reply(403)

    origin.handle("/products/*", answer, probes=True)
    return answer


@pytest.mark.parametrize("route", [{}, {"reveal_existence": True}, {"ttl_s": 60}])
def test_an_answer_for_one_address_is_not_stored(start_gateway, origin, route):
    serve_only_the_office(origin)
    gateway = start_gateway(route, learn=False, **PROXIES)
    assert [gateway.get("/products/7", who).status for who in (OFFICE, VISITOR, OFFICE, VISITOR)] == [200, 403] * 2
    assert "X-Forwarded-For in key_headers" in gateway.route_status()["why_not_storing"]


def test_nor_is_it_given_to_a_visitor_who_joined_its_fill(start_gateway, origin, background):
    hold = origin.barrier()
    answer = serve_only_the_office(origin)
    origin.handle("/products/7", lambda request: hold.wait() or answer(request), probes=True)
    gateway = start_gateway(learn=False, **PROXIES)
    office = background(gateway.get, "/products/7", OFFICE)
    hold.wait_for_arrival()
    visitor = background(gateway.get, "/products/7", VISITOR)
    wait_until(lambda: gateway.events()["fill_joined"])
    hold.release()
    assert (office.result().status, visitor.result().status) == (200, 403)


def test_nor_is_it_kept_from_observe_mode(start_gateway, origin):
    serve_only_the_office(origin)
    gateway = start_gateway({"mode": "observe"}, **PROXIES)
    gateway.get("/products/7", OFFICE)
    wait_until(lambda: gateway.route_status()["why_not_storing"])
    gateway.post("/mode?mode=enforce")
    assert gateway.get("/products/7", VISITOR).status == 403


def test_with_the_address_in_the_key_it_is_stored_for_that_address(start_gateway, origin):
    serve_only_the_office(origin)
    gateway = start_gateway({"key_headers": ["X-Forwarded-For"]}, learn=False, **PROXIES)
    answers = [gateway.get("/products/7", who) for who in (OFFICE, OFFICE, VISITOR)]
    assert [(answer.status, answer.detail) for answer in answers[1:]] == [(200, "memory"), (403, "origin")]


def test_a_row_known_to_be_deleted_never_stands_in_for_an_error(start_gateway, origin, own):
    server = own(Postgres())
    database = server.create_database()
    create_products(database, 10)
    gateway = start_gateway({"stale_if_error_s": 600}, postgres=database.url)
    assert [gateway.get(f"/products/{key}").status for key in (7, 8)] == [200, 200]
    database.execute("DELETE FROM products WHERE id = 7")
    gateway.get("/products/999")
    server.stop()
    origin.handle("/products/*", Reply(500))
    assert [gateway.get(f"/products/{key}").status for key in (7, 8)] == [500, 200]


@pytest.mark.parametrize("knows_404", [False, True])
def test_an_answer_that_shows_one_address_more_is_not_stored(start_gateway, origin, knows_404):
    origin.handle(
        "/products/7", lambda request: Reply(200, {"cost": str(caller_of(request)) == "8.8.4.4"}), probes=True
    )
    gateway = start_gateway(learn=False, **PROXIES)
    if knows_404:
        gateway.learn_404(headers=VISITOR)
    assert [gateway.get("/products/7", who).json()["cost"] for who in (OFFICE, VISITOR)] == [True, False]
    assert "/cost" in gateway.route_status()["why_not_storing"]


@pytest.mark.parametrize("page", ['{{"at": {count}, "role": "{role}"}}', "one\ntwo\nrequest {count} by {role}\n"])
def test_if_a_visitor_came_first_the_audit_ends_it_even_with_a_lifetime_set(start_gateway, origin, page):
    counter = itertools.count()

    def answer(request):
        role = "staff" if str(caller_of(request)) == "8.8.4.4" else "guest"
        return Reply(200, page.format(count=next(counter), role=role))

    def is_cached():
        """A request that is only explained is no hit, so the audit never meets this entry."""
        query = urlencode({"url": "http://shop.test/products/8", "header": "X-Forwarded-For: 9.9.9.9"})
        return gateway.admin("GET", f"/explain?{query}").json()["stage"] in ("memory", "redis")

    origin.handle("/products/?", answer, probes=True)
    gateway = start_gateway({"ttl_s": 3600}, learn=False, **PROXIES)
    gateway.get("/products/1", VISITOR)
    gateway.get("/products/8", OFFICE)
    assert is_cached()
    wait_until(lambda: gateway.get("/products/7", OFFICE) and gateway.route_status()["why_not_storing"])
    wait_until(lambda: not is_cached())
    assert not any("staff" in gateway.get(f"/products/{key}", VISITOR).text for key in (7, 8))


@pytest.mark.parametrize("line", ["<p><i>{count}</i><b>{secret}</b></p>", "request {count} by {secret}"])
def test_a_counter_on_the_same_line_does_not_hide_that(start_gateway, origin, line):
    counter = itertools.count()

    def answer(request):
        secret = "staff" if str(caller_of(request)) == "8.8.4.4" else "anybody"
        return Reply(200, f"one\ntwo\n{line.format(count=next(counter), secret=secret)}\n")

    origin.handle("/products/7", answer, probes=True)
    gateway = start_gateway(learn=False, **PROXIES)
    assert ["staff" in gateway.get("/products/7", who).text for who in (OFFICE, VISITOR)] == [True, False]


def test_an_answer_that_repeats_a_requests_id_is_not_stored_and_the_header_is_named(start_gateway, origin):
    origin.handle("/products/7", lambda request: Reply(200, {"id": request.headers.get("X-Request-Id")}), probes=True)
    gateway = start_gateway(learn=False)
    ids = ["first-request", "second-request"]
    assert [gateway.get("/products/7", {"X-Request-Id": each}).json()["id"] for each in ids] == ids
    assert "repeats the request's X-Request-Id" in gateway.route_status()["why_not_storing"]


def test_an_address_that_an_untrusted_proxy_passes_on_counts_too(start_gateway, origin):
    def answer(request):
        is_allowed = request.headers["X-Real-IP"].startswith(("127.", "8.8.4.4"))
        return origin.product(request) if is_allowed else Reply(403)

    origin.handle("/products/*", answer, probes=True)
    gateway = start_gateway()
    callers = ["127.0.0.1", "8.8.4.4", "9.9.9.9"]
    assert [gateway.get("/products/7", {"X-Real-IP": each}).status for each in callers] == [200, 200, 403]


def test_a_login_that_ends_drops_its_entry_and_does_not_stop_the_route(start_gateway, origin):
    valid = {"ann", "bob"}
    origin.handle(
        "/products/7", lambda request: Reply(200 if request.headers["Authorization"] in valid else 401), probes=True
    )
    gateway = start_gateway({"key_headers": ["Authorization"]}, learn=False)
    assert gateway.get("/products/7", {"Authorization": "ann"}).status == 200
    valid.remove("ann")
    wait_until(lambda: gateway.get("/products/7", {"Authorization": "ann"}).status == 401)
    assert (gateway.events()["hit_outdated"], gateway.route_status()["why_not_storing"]) == (0, "")
