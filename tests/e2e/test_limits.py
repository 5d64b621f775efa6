"""Overload, slow peers, and stopping or reconfiguring under traffic."""

import signal
import threading
from collections import Counter

from testbed import Reply, wait_until
from testbed.client import get_many
from testbed.process import is_listening
from testbed.products import ABSENT_PATH, QUERY, ROUTE

# Within a second of rejecting a key, the gateway asks the origin about it, which takes a place there or in the queue.
# Tests that count places reject no key, wait for that audit, or use this route, which has none.
FROM_POSTGRES = {"source": "postgres", "query": QUERY}


def test_past_the_origins_cap_requests_queue_and_past_the_queue_they_get_503(start_gateway, origin, own):
    gateway = start_gateway(threads=1, limits={"origin_concurrency": 2, "origin_queue": 1})
    wait_until(lambda: any(probe.path == ABSENT_PATH for probe in origin.probes), "the audit")
    hold = origin.hold("/slow", lambda _: Reply())
    clients = [own(gateway.connect()) for _ in range(3)]
    for client in clients[:2]:
        client.send_request("GET", "/slow")
    hold.wait_for_arrival(2)
    clients[2].send_request("GET", "/slow")

    shed = gateway.get("/slow")

    assert (shed.status, shed.headers["Retry-After"], origin.count("/slow")) == (503, "1", 2)
    assert gateway.get("/products/999").detail == "filter"
    hold.release()
    assert [client.read_response().status for client in clients] == [200] * 3


def test_a_crowd_on_one_slow_url_leaves_room_for_others(start_gateway, origin, own):
    gateway = start_gateway(threads=1, limits={"origin_concurrency": 16})
    hold = origin.hold("/slow", lambda _: Reply())
    crowd = [own(gateway.connect()) for _ in range(40)]
    for client in crowd:
        client.send_request("GET", "/slow")
    hold.wait_for_arrival(14)

    assert (gateway.get("/products/7").status, origin.count("/slow")) == (200, 14)
    hold.release()
    assert [client.read_response().status for client in crowd] == [200] * 40


def test_a_stalled_upload_takes_no_place_from_others(start_gateway, origin, own):
    gateway = start_gateway(threads=1, limits={"origin_concurrency": 1, "origin_queue": 0}, learn=False)
    own(gateway.connect()).send_request("POST", "/upload", {"Content-Length": "10"})
    wait_until(lambda: origin.count("/upload"))
    assert gateway.get("/products/7").status == 200


def test_a_silent_origin_is_a_504_and_a_long_wait_in_the_queue_a_503(start_gateway, origin, background):
    timeouts = {"origin_stall_ms": 1000, "origin_queue_ms": 50}
    gateway = start_gateway(threads=1, limits={"origin_concurrency": 1}, timeouts=timeouts, learn=False)
    hold = origin.hold("/slow")
    first = background(gateway.get, "/slow")
    hold.wait_for_arrival()
    assert (gateway.get("/slow").status, first.result().status) == (503, 504)


def test_a_flood_of_odd_keys_is_shed_while_real_traffic_passes(start_gateway, origin):
    gateway = start_gateway({"except": ["search"]}, limits={"narrow_errors_per_second": 1})
    origin.handle("/products/top", Reply())
    origin.handle("/products/search", Reply())
    origin.handle("/products/7-*", Reply())
    assert gateway.get("/products/top").status == 200

    flood = Counter(answer.status for answer in get_many(gateway.port, [f"/products/x{n}" for n in range(500)], (), 4))

    assert flood[503] > 450
    assert flood[404] == origin.count("/products/x*")
    for path in ["/products/top", "/products/search", "/products/7-chair", "/products/007", "/products/7"]:
        assert gateway.get(path).status == 200, path


def test_the_rate_limit_is_for_each_client(start_gateway):
    gateway = start_gateway(rate_limit={"per_second": 0.01, "burst": 5}, trusted_proxies=["127.0.0.1"])
    answers = [gateway.get("/products/7", {"X-Forwarded-For": "192.0.2.1"}) for _ in range(7)]
    assert [answer.status for answer in answers] == [200] * 5 + [429] * 2
    assert 90 <= int(answers[-1].headers["Retry-After"]) <= 100
    assert gateway.get("/products/7", {"X-Forwarded-For": "192.0.2.2"}).status == 200


def test_a_limit_on_misses_lets_hits_through(start_gateway):
    gateway = start_gateway(rate_limit={"per_second": 0.01, "burst": 3, "charge": "misses"}, learn=False)
    statuses = [gateway.get(f"/products/{key}").status for key in (7, 7, 7, 998, 999, 997, 8, 7)]
    assert statuses == [200, 200, 200, 404, 404, 429, 429, 200]


def test_slow_clients_are_let_go(start_gateway, own):
    gateway = start_gateway(timeouts={"client_header_ms": 300, "client_stall_ms": 300, "client_idle_ms": 300})
    silent, slow_head, slow_body, idle = (own(gateway.connect()) for _ in range(4))
    slow_head.send(b"GET /a HTTP/1.1\r\nHo")
    slow_body.send_request("POST", "/a", {"Content-Length": "5"})
    assert idle.get("/products/999").status == 404
    assert [slow_head.read_response().status, slow_body.read_response().status] == [408, 408]
    assert all(client.is_closed_by_peer() for client in (silent, slow_head, slow_body, idle))


def test_connections_past_the_limit_get_503(start_gateway, own):
    gateway = start_gateway(limits={"connections": 2}, learn=False)
    wait_until(lambda: gateway.status()["connections"] == 0)
    for _ in range(2):
        assert own(gateway.connect()).get("/products/7").status == 200
    assert gateway.get("/products/7").status == 503


def test_a_client_that_asked_for_the_close_gives_up_its_place_with_the_answer(start_gateway, own):
    gateway = start_gateway(limits={"connections": 1}, threads=1, learn=False)
    wait_until(lambda: gateway.status()["connections"] == 0)
    for target, status in (("/products/7", 200), ("/products/7", 200), ("/products/999", 404), ("/other", 404)):
        client = own(gateway.connect())
        assert client.get(target, {"Connection": "close"}).status == status
        assert client.is_closed_by_peer()

    # A body may have a tail, so its sender is waited for.
    assert own(gateway.connect()).request("POST", "/other", {"Connection": "close"}, b"body").status == 404
    assert gateway.get("/products/7").status == 503


def test_running_out_of_descriptors_is_survived(start_gateway):
    gateway = start_gateway(wrapper=["prlimit", "--nofile=100:100"])
    clients = [gateway.connect() for _ in range(150)]
    gateway.wait_for_log("cannot accept connections")
    assert clients[0].get("/products/999").status == 404
    for client in clients:
        client.close()
    wait_until(lambda: gateway.get("/products/7").status == 200)


def test_sigterm_finishes_what_is_in_flight(gateway, origin, background, own):
    hold = origin.hold("/products/7")
    pending = background(gateway.get, "/products/7")
    idle = own(gateway.connect())
    hold.wait_for_arrival()

    gateway.send_signal(signal.SIGTERM)

    wait_until(lambda: not is_listening(gateway.port))
    assert not gateway.is_ready()
    assert idle.is_closed_by_peer()
    hold.release()
    assert (pending.result().status, pending.result().headers["Connection"]) == (200, "close")
    assert gateway.wait_for_exit() == 0


def test_stopping_with_work_stuck_at_the_origin_is_clean(start_gateway, origin, own):
    gateway = start_gateway(timeouts={"drain_ms": 100})
    hold = origin.hold("*")
    for path in ["/products/7", "/products/7", "/products/x", "/other"]:
        own(gateway.connect()).send_request("GET", path)
    hold.wait_for_arrival(3)
    gateway.send_signal(signal.SIGTERM)
    assert gateway.wait_for_exit() == 0


def test_reloading_the_config_under_traffic_drops_no_request(gateway, background):
    finished = threading.Event()

    def browse():
        seen = Counter()
        with gateway.connect() as client:
            while not finished.is_set():
                seen.update((path, client.get(path).status) for path in ["/products/7", "/products/999", "/other"])
        return set(seen)

    browsers = [background(browse) for _ in range(4)]
    for ttl in range(1, 11):
        gateway.write_config(routes=[{**ROUTE, "ttl_s": ttl}])
        gateway.post("/config/reload")
    finished.set()
    for browser in browsers:
        assert browser.result() == {("/products/7", 200), ("/products/999", 404), ("/other", 404)}


def test_uploads_wait_their_turn_whether_they_come_whole_or_slowly(start_gateway, origin, own, background):
    gateway = start_gateway(FROM_POSTGRES, threads=1, limits={"origin_concurrency": 1, "origin_queue": 2})
    origin.handle("/upload", lambda request: Reply(200, str(len(request.body))))
    slow = [own(gateway.connect()) for _ in range(2)]
    for client in slow:
        client.send_request("POST", "/upload", {"Content-Length": "2"}, b"a")
    wait_until(lambda: origin.count("/upload") == 2)
    hold = origin.hold("/busy")
    background(gateway.get, "/busy")
    hold.wait_for_arrival()
    whole = own(gateway.connect())
    whole.send_request("POST", "/upload", body=bytes(100_000))

    for client in slow:
        client.send(b"b")
        assert gateway.get("/products/999").status == 404  # by now the gateway has read that

    assert slow[1].read_response().status == 503
    hold.release()
    assert [whole.read_response().text, slow[0].read_response().text] == ["100000", "2"]


def test_a_client_that_leaves_does_not_free_its_place_at_the_origin(start_gateway, origin):
    gateway = start_gateway(FROM_POSTGRES, threads=1, limits={"origin_concurrency": 1, "origin_queue": 0})
    arrived = origin.barrier()
    arrived.release()
    origin.handle("/slow", lambda request: arrived.wait() or request.stream.read() or None)
    with gateway.connect() as client:
        client.send_request("GET", "/slow")
        arrived.wait_for_arrival()
    assert [gateway.get(path).status for path in ("/products/999", "/other")] == [404, 503]
