"""Cookies, click IDs and the headers of browsers, CDNs and meshes cost no hits."""

import gzip

import pytest

from testbed import Reply, wait_until
from testbed.products import ROUTE

TRACKED = [
    ("", {"Cookie": "_ga=GA1.1.1; _ga_X=2; __cf_bm=3"}),
    ("?utm_source=mail&gclid=1", {}),
    ("", {"baggage": "a=1", "X-Envoy-Peer-Metadata": "x", "X-Original-Forwarded-For": "9.9.9.9"}),
    ("", {"Connection": "upgrade"}),
    ("", {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}),
    ("", {"Accept-Encoding": "gzip, deflate, br, zstd", "Accept": "application/json, text/plain, */*"}),
]


def test_what_only_tracks_a_client_shares_one_entry(gateway, origin):
    origin.handle("/products/7", lambda request: origin.product(request, {"Vary": "Cookie, Accept, Accept-Encoding"}))
    gateway.get("/products/7?fbclid=1", {"Cookie": "_fbp=1"})
    assert (origin.requests[0].target, "Cookie" in origin.requests[0].headers) == ("/products/7", False)
    for query, headers in TRACKED:
        assert gateway.get("/products/7" + query, headers).detail == "memory", (query, headers)

    assert gateway.get("/products/7?utm_source=a", {"Cookie": "_ga=1; session=s"}).detail == "cookie"
    assert (origin.requests[1].target, origin.requests[1].headers["Cookie"]) == (
        "/products/7?utm_source=a",
        "_ga=1; session=s",
    )
    assert [gateway.get("/products/7", {"CF-IPCountry": c}).detail for c in ("DE", "FR", "DE")] == [
        "origin",
        "origin",
        "memory",
    ]


def test_a_client_without_a_preference_gets_the_type_that_such_clients_got(start_gateway):
    gateway = start_gateway(threads=1)
    details = []
    for key in (1, 2):
        gateway.get(f"/products/{key}", {"Accept": "application/json"})
        details.append(gateway.get(f"/products/{key}").detail)
    assert details == ["origin", "memory"]


def test_defaults_apply_unless_a_route_has_its_own(start_gateway, origin):
    defaults = {"ignore_headers": ["X-App-*", "Accept-Language"], "ignore_cookies": ["ab_*"], "ignore_params": ["*"]}
    by_query = {**ROUTE, "path": "/product?id={id}", "ignore_cookies": []}
    origin.handle("/product", lambda request: Reply(200, request.target))
    gateway = start_gateway(routes=[ROUTE, by_query], defaults=defaults)
    answers = [
        gateway.get(f"/products/7?ref={n}", {"X-App-Build": str(n), "Accept-Language": f"x{n}", "Cookie": f"ab_1={n}"})
        for n in range(2)
    ]
    assert [answer.detail for answer in answers] == ["origin", "memory"]
    assert "Accept-Language" not in origin.requests[0].headers
    assert gateway.get("/product?ref=1&id=7").text == "/product?id=7"
    assert gateway.get("/product?id=7", {"Cookie": "ab_1=1"}).detail == "cookie"


@pytest.mark.parametrize("lifetime", [{}, {"Cache-Control": "max-age=60"}])
def test_a_redirect_keeps_the_clients_parameters(gateway, origin, lifetime):
    origin.handle("/products/7", lambda request: Reply(301, headers={"Location": "/new" + request.target, **lifetime}))
    for query in ("?utm_source=a", "", "?utm_source=b"):
        assert gateway.get("/products/7" + query).headers["Location"] == "/new/products/7" + query


def test_where_nothing_can_be_shared_tracked_requests_are_not_sent_twice(start_gateway, origin):
    origin.handle(
        "/products/*", lambda request: Reply(200, request.headers.get("Cookie"), {"Cache-Control": "private"})
    )
    gateway = start_gateway(threads=1)
    assert {gateway.get(f"/products/{key}", {"Cookie": "_ga=1"}).text for key in range(1, 101)} == {"_ga=1"}
    assert origin.count() < 115


@pytest.mark.parametrize("memory_mb", [64, 0])
def test_each_type_and_encoding_is_kept_beside_the_others(start_gateway, origin, database, memory_mb):
    def answer(request):
        price = str(origin.product(request).body["price"]).encode()
        if "html" in request.headers.get("Accept"):
            return Reply(200, "page", {"Content-Type": "text/html", "Set-Cookie": "csrf=1"})
        if "gzip" in request.headers.get("Accept-Encoding"):
            return Reply(200, gzip.compress(price), {"Content-Encoding": "gzip"})
        return Reply(200, price)

    origin.handle("/products/7", answer)
    gateway = start_gateway(cache={"memory_mb": memory_mb}, threads=1)
    for price in (b"11", b"12"):
        database.execute(f"UPDATE products SET price = {price.decode()} WHERE id = 7")
        origin.requests.clear()
        for _ in range(3):
            assert gzip.decompress(gateway.get("/products/7", {"Accept-Encoding": "br, gzip"}).body) == price
            assert gateway.get("/products/7").body == price
            assert gateway.get("/products/7", {"Accept": "text/html"}).text == "page"
        assert origin.count() == 2 + 3


def test_the_audit_asks_for_an_entry_in_its_own_encoding(gateway, origin):
    def answer(request):
        if "gzip" in request.headers.get("Accept-Encoding"):
            return Reply(200, gzip.compress(b"plain", mtime=0), {"Content-Encoding": "gzip"})
        return Reply(200, "plain")

    origin.handle("/products/7", answer, probes=True)
    gateway.get("/products/7")
    wait_until(lambda: gateway.get("/products/7", {"Accept-Encoding": "gzip"}) and gateway.events()["hit_audited"])
    audits = [probe for probe in origin.probes if probe.headers.get("Bloomgate-Replay") == "audit"]
    assert [audit.headers["Accept-Encoding"] for audit in audits[:1]] == ["identity"]


def test_an_expired_entry_is_served_while_it_is_refetched_unless_its_row_changed(gateway, origin, database):
    expired = {"Cache-Control": "max-age=1, stale-while-revalidate=600", "Age": "5"}
    origin.handle("/products/7", lambda request: origin.product(request, expired))
    gateway.get("/products/7")
    hold = origin.hold("/products/7", lambda request: origin.product(request, expired))
    assert gateway.get("/products/7").detail == "memory"
    hold.wait_for_arrival()
    hold.release()
    database.execute("UPDATE products SET price = 99 WHERE id = 7")
    assert gateway.get("/products/7").json()["price"] == 99


def test_early_hints_reach_the_client_during_a_fill(gateway, origin):
    hold = origin.barrier()

    def answer(request):
        request.send(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n")
        hold.wait()
        return origin.product(request)

    origin.handle("/products/7", answer)
    with gateway.connect() as client:
        client.send_request("GET", "/products/7")
        hint = client.read_head()
        hold.release()
        assert (hint.status, hint.headers["Link"], client.read_response().status) == (103, "</a.css>; rel=preload", 200)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_the_status_says_what_costs_hits_and_how_to_mend_it(start_gateway, origin, mode):
    origin.handle("/products/*", lambda request: Reply(200, request.headers.get("X-Currency", "EUR")))
    gateway = start_gateway({"mode": mode}, threads=1)
    for n in range(12):
        gateway.get("/products/1", {"X-App-Build": str(n)})
        gateway.get("/products/2", {"X-Currency": str(n)})
        gateway.get("/products/3", {"Cookie": f"sessionid={n}"})
        gateway.get(f"/products/4?ref={n}")

    def advice():
        fields = ("effect", "lost_hits", "same_answers", "different_answers", "mend")
        return {each["name"]: tuple(each[field] for field in fields) for each in gateway.route_status()["cache_advice"]}

    wait_until(lambda: sum(each[1] for each in advice().values()) == 44)
    assert advice() == {
        "x-app-build": ("bypass", 11, 11, 0, '"ignore_headers": ["x-app-build"]'),
        "x-currency": ("bypass", 11, 0, 11, '"key_headers": ["x-currency"]'),
        "sessionid": ("bypass", 11, 11, 0, ""),
        "ref": ("split", 11, 11, 0, '"ignore_params": ["ref"]'),
    }
