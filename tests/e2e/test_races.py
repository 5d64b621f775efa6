"""Fills that race clients, writers and failures."""

import itertools
import socket

import pytest

from testbed import Reply, wait_until
from testbed.server import reset_on_close

PATH = "/products/7"


def join(gateway, background, count, path=PATH):
    """Starts requests, and returns once all have joined the fill in flight."""
    before = gateway.events()["fill_joined"]
    pending = [background(gateway.get, path) for _ in range(count)]
    wait_until(lambda: gateway.events()["fill_joined"] == before + count)
    return pending


def test_clients_that_miss_together_share_one_fill_even_if_the_first_leaves(gateway, origin, background):
    hold = origin.hold(PATH)
    with gateway.connect() as first:
        first.send_request("GET", PATH)
        hold.wait_for_arrival()
        joined = join(gateway, background, 20)
        reset_on_close(first.socket)
    hold.release()
    assert [each.result().json()["id"] for each in joined] == [7] * 20
    assert origin.count() == 1


def test_neither_of_two_clients_gets_the_others_cookie(gateway, origin, background):
    sessions = itertools.count()
    hold = origin.hold(PATH, lambda request: origin.product(request, {"Set-Cookie": f"session={next(sessions)}"}))
    first = background(gateway.get, PATH)
    hold.wait_for_arrival()
    (second,) = join(gateway, background, 1)
    hold.release()
    assert [each.result().headers["Set-Cookie"] for each in (first, second)] == ["session=0", "session=1"]


@pytest.mark.parametrize("framing", [b"Content-Length: 99\r\n\r\n{", b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"])
def test_when_the_origin_dies_mid_body_nothing_is_stored_and_all_finish(gateway, origin, background, framing):
    hold = origin.barrier()

    def die_once(request):
        if origin.count() > 1:
            return origin.product(request)
        request.send(b"HTTP/1.1 200 OK\r\n" + framing)
        hold.wait()
        return request.socket.shutdown(socket.SHUT_RDWR)

    origin.handle(PATH, die_once)
    first = background(gateway.get, PATH)
    hold.wait_for_arrival()
    joined = join(gateway, background, 20)
    hold.release()
    assert first.result().status == 502
    assert [each.result().json()["id"] for each in joined] == [7] * 20
    assert origin.count() == 2


@pytest.mark.parametrize(
    ("write", "expected"), [("DELETE FROM products", (404, None)), ("UPDATE products SET price = 8", (200, 8))]
)
def test_a_fill_that_a_write_overtook_serves_no_later_request(
    start_gateway, origin, database, background, write, expected
):
    gateway, replica = start_gateway(), start_gateway()
    hold = origin.hold(PATH)
    first = background(gateway.get, PATH)
    hold.wait_for_arrival()
    database.execute(f"{write} WHERE id = 7")
    (late,) = join(gateway, background, 1)
    hold.release()
    assert first.result().json()["price"] == 7
    for response in (late.result(), replica.get(PATH), gateway.get(PATH)):
        assert (response.status, response.json().get("price")) == expected


def test_a_null_that_an_insert_overtook_serves_no_later_request(start_gateway, database, origin, background):
    # The lookup has its snapshot, in which the row is hidden, and then waits for a lock that the test holds.
    database.execute("UPDATE products SET hidden = true WHERE id = 7")
    waits = "set_config('lock_timeout', '0', true) || pg_advisory_xact_lock_shared(1)::text = '0'"
    gateway = start_gateway({"where": f"(id <> 7 OR {waits}) IS DISTINCT FROM hidden"})
    blocker = database.connect()
    blocker.cursor().execute("SELECT pg_advisory_lock(1)")
    first = background(gateway.get, PATH)
    wait_until(lambda: database.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    database.execute("DELETE FROM products WHERE id = 7; INSERT INTO products (id) VALUES (7)")
    (late,) = join(gateway, background, 1)
    blocker.close()
    assert [first.result().status, late.result().status, gateway.get(PATH).status] == [404, 200, 200]


def test_joiners_of_another_variant_fetch_their_own(gateway, origin, background):
    hold = origin.hold(PATH, lambda r: Reply(200, r.headers.get("User-Agent", "none"), {"Vary": "User-Agent"}))
    first = background(gateway.get, PATH, {"User-Agent": "phone"})
    hold.wait_for_arrival()
    (second,) = join(gateway, background, 1)
    hold.release()
    assert [first.result().text, second.result().text] == ["phone", "none"]
