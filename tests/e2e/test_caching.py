"""The cache on a guarded route, seen from outside."""

import random

import pytest

from testbed import HOST, Reply

PATH = "/products/7"


def answer_with(origin, headers):
    origin.handle(PATH, lambda request: origin.product(request, headers))


@pytest.mark.parametrize("name", ["Authorization", "Cookie", "X-Api-Key", "X-Forwarded-User"])
def test_a_private_price_reaches_no_later_client(gateway, origin, name):
    origin.handle(PATH, lambda request: Reply(200, "private" if name in request.headers else "public"))
    asked = [{name: "secret"}, {}, {name: "secret"}, {}]
    assert [gateway.get(PATH, headers).text for headers in asked] == ["private", "public"] * 2
    assert origin.count() == 3


def test_key_headers_and_vary_keep_variants_apart(start_gateway, origin):
    gateway = start_gateway({"key_headers": ["X-Currency"], "ignore_headers": ["X-Theme"]})
    origin.handle(PATH, lambda r: Reply(200, r.headers["X-Currency"] + r.headers["X-Theme"], {"Vary": "X-Theme"}))
    for _ in range(2):
        for currency, theme in ["a1", "a2", "b1"]:
            assert gateway.get(PATH, {"X-Currency": currency, "X-Theme": theme}).text == currency + theme
    assert origin.count() == 3


@pytest.mark.parametrize(
    "headers", [{"Cache-Control": "no-store"}, {"Cache-Control": "private"}, {"Set-Cookie": "a=b"}, {"Vary": "*"}]
)
def test_what_may_not_be_stored_is_not(gateway, origin, redis, headers):
    answer_with(origin, headers)
    assert [gateway.get(PATH).detail for _ in range(3)] == ["origin", "uncacheable", "uncacheable"]
    assert (origin.count(), redis.command("KEYS", "bloomgate:entry:*")) == (3, [])


def test_conditionals_and_ranges_are_answered_from_one_plain_fill(gateway, origin):
    origin.handle(PATH, Reply(200, "0123456789", {"ETag": '"v1"', "Cache-Control": "max-age=100", "Age": "10"}))
    part = gateway.get(PATH, {"Range": "bytes=2-4"})
    assert (part.status, part.text, part.headers["Content-Range"]) == (206, "234", "bytes 2-4/10")
    assert gateway.get(PATH, {"If-None-Match": '"v1"'}).status == 304
    assert int(gateway.get(PATH).headers["Age"]) >= 10
    assert ["Range" in request.headers for request in origin.requests] == [False]


def test_an_expired_entry_is_revalidated_unless_its_row_changed(gateway, origin, database):
    fields = {"ETag": '"v1"', "Cache-Control": "no-cache"}
    origin.handle(
        PATH, lambda r: Reply(304, headers=fields) if "If-None-Match" in r.headers else origin.product(r, fields)
    )
    assert [gateway.get(PATH).json()["price"] for _ in range(2)] == [7, 7]
    database.execute("UPDATE products SET price = 8 WHERE id = 7")
    assert gateway.get(PATH).json()["price"] == 8
    assert [request.headers.get("If-None-Match") for request in origin.requests] == ["", '"v1"', ""]


def test_a_successful_write_invalidates_its_target_and_its_location(gateway, origin):
    origin.handle(
        "/products/*",
        lambda r: origin.product(r) if r.method == "GET" else Reply(int(r.body), headers={"Location": "8"}),
    )

    def details_after(status):
        gateway.request("POST", PATH, body=status)
        return [gateway.get(f"/products/{key}").detail for key in (7, 8, 9)]

    details_after(b"400")
    assert details_after(b"400") == ["memory"] * 3
    assert details_after(b"200") == ["origin", "origin", "memory"]


@pytest.mark.parametrize("failure", [Reply(503), lambda _: None])
def test_stale_if_error_never_covers_a_row_that_changed(gateway, origin, database, failure):
    answer_with(origin, {"Cache-Control": "max-age=0, stale-if-error=100"})
    gateway.get(PATH)
    origin.handle(PATH, failure)
    assert (gateway.get(PATH).status, gateway.get(PATH).detail) == (200, "stale")
    database.execute("UPDATE products SET price = 8 WHERE id = 7")
    assert gateway.get(PATH).status in (502, 503)


def test_an_answer_too_large_to_store_is_streamed(start_gateway, origin):
    gateway = start_gateway(cache={"max_entry_kb": 16})
    body = bytes(range(256)) * 4096
    origin.handle(PATH, lambda request: request.send(b"HTTP/1.1 200 OK\r\n\r\n" + body))
    assert [gateway.get(PATH).body == body for _ in range(2)] == [True, True]
    assert origin.count() == 2


@pytest.mark.parametrize("tls", [False, True])
def test_a_large_entry_is_served_whole_in_part_and_after_a_client_left(start_gateway, origin, authority, tls):
    secure = {"tls": authority.issue().config, "client_tls": authority.client_context()} if tls else {}
    gateway = start_gateway(**secure)
    body = random.Random(1).randbytes(7 << 20)
    origin.handle(PATH, Reply(200, body))
    gateway.get(PATH)
    with gateway.connect() as leaver:
        leaver.send(f"GET {PATH} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode() * 3)
    with gateway.connect() as client:
        whole = client.get(PATH)
        assert (whole.detail, whole.body == body) == ("memory", True)
        assert client.get(PATH, {"Range": "bytes=100001-900000"}).body == body[100_001:900_001]
        assert client.get(PATH, {"Range": "bytes=-5"}).body == body[-5:]


def test_only_if_cached_never_reaches_the_origin(gateway, origin):
    assert (gateway.get(PATH, {"Cache-Control": "only-if-cached"}).status, origin.count()) == (504, 0)


def test_a_slow_stream_of_any_type_is_passed_on_and_not_stored(gateway, origin):
    hold = origin.barrier()
    origin.handle(PATH, lambda request: request.send(b"HTTP/1.1 200 OK\r\n\r\nfirst") or hold.wait())
    with gateway.connect() as client:
        client.send_request("GET", PATH)
        assert next(client.read_body(client.read_head())) == b"first"
        hold.release()
    assert gateway.get(PATH).detail == "uncacheable"
