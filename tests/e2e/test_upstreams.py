"""Where requests go: sockets, hosts and prefixes, and what happens when a backend fails."""

import contextlib
import json
import socket
import threading

import pytest

from testbed import Origin, Reply, run_bloomgate, wait_until
from testbed.process import scratch_directory


@pytest.fixture
def backend(own):
    """backend(name) starts an origin that answers everything with its name."""

    def start(name):
        started = own(Origin())
        started.handle("*", Reply(200, name), probes=True)
        return started

    return start


def hang(origin):
    hold = origin.barrier()
    origin.handle("*", lambda request: hold.wait(), probes=True)
    return hold


def answerers(gateway, method="GET"):
    return {gateway.request(method, "/a").text for _ in range(6)}


def test_an_origin_on_a_unix_socket_is_guarded_like_any_other(start_gateway, origin, own):
    path = own(scratch_directory()) / "shop.sock"
    listener = own(socket.create_server(str(path), family=socket.AF_UNIX))

    def serve(connection):
        with contextlib.suppress(OSError), connection:
            origin._serve(connection)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    gateway = start_gateway(upstream=f"unix:{path}")
    assert [gateway.get(f"/products/{key}").detail for key in (7, 7, 999)] == ["origin", "memory", "filter"]
    assert gateway.command("check").returncode == 0
    path.unlink()
    gateway.post("/config/reload")  # which closes the pooled connections
    assert gateway.get("/a").status == 502
    gateway.wait_for_log(f"origin unix:{path} is unreachable: No such file")
    listener.shutdown(socket.SHUT_RDWR)


def test_a_host_replaces_the_clients_in_every_request(start_gateway, origin):
    gateway = start_gateway(upstream={"url": origin.url, "host": "shop.internal"})
    gateway.get("/products/7")
    gateway.request("POST", "/a", body=b"x")
    assert {each.headers["Host"] for each in origin.requests + origin.probes} == {"shop.internal"}
    assert {each.headers["X-Forwarded-Host"] for each in origin.requests} == {"shop.test"}


def test_the_longest_prefix_wins_also_for_guarded_routes_and_after_a_reload(start_gateway, origin, backend):
    upstreams = {
        "search": {"url": backend("search").url, "prefix": "/search/"},
        "images": {"url": [backend("images").url], "prefix": "/search/images"},
        "shop": {"url": origin.url, "prefix": "/products/"},
    }
    gateway = start_gateway(upstream=backend("main").url, upstreams=upstreams)
    paths = ["/search/a", "/search/images?q=1", "/search", "/a?/search/"]
    assert [gateway.get(path).text for path in paths] == ["search", "images", "main", "main"]
    assert [gateway.get(f"/products/{key}").detail for key in (7, 7, 999)] == ["origin", "memory", "filter"]
    del upstreams["images"]
    gateway.write_config()
    gateway.post("/config/reload")
    assert gateway.get("/search/images").text == "search"


def test_adding_a_backend_keeps_the_cache_and_another_service_does_not(gateway, origin, backend):
    gateway.get("/products/7")
    for upstream, detail in [
        ([origin.url, backend("more").url], "memory"),
        ({"url": origin.url, "host": "b"}, "origin"),
    ]:
        gateway.write_config(upstream=upstream)
        gateway.post("/config/reload")
        assert gateway.get("/products/7").detail == detail


def test_an_upstream_that_a_reload_removes_finishes_its_queue(start_gateway, backend, own):
    search = backend("search")
    upstreams = {"search": {"url": search.url, "prefix": "/search", "concurrency": 1, "queue": 1}}
    gateway = start_gateway(threads=1, upstreams=upstreams)
    hold = search.hold("*", lambda request: Reply())
    clients = [own(gateway.connect()) for _ in range(2)]
    for client in clients:
        client.send_request("GET", "/search")
    hold.wait_for_arrival()
    assert gateway.get("/search").status == 503  # so the second is in the queue
    gateway.write_config(upstreams=None)
    gateway.post("/config/reload")
    hold.release()
    assert [client.read_response().status for client in clients] == [200, 200]


def test_a_full_upstream_does_not_hold_up_the_others(start_gateway, backend, background):
    search = backend("search")
    limits = {"concurrency": 1, "queue": 0}
    gateway = start_gateway(threads=1, upstreams={"search": {"url": search.url, "prefix": "/search", **limits}})
    hold = search.hold("*", lambda request: Reply())
    held = background(gateway.get, "/search")
    hold.wait_for_arrival()
    assert (gateway.get("/search").status, gateway.get("/products/7").status) == (503, 200)
    hold.release()
    assert held.result().status == 200


def test_a_hanging_backend_costs_no_get_its_answer_and_is_ejected_until_it_is_back(start_gateway, backend):
    good, bad = backend("good"), backend("bad")
    hold = hang(bad)
    gateway = start_gateway(upstream=[good.url, bad.url], timeouts={"origin_stall_ms": 500}, routes=None)
    assert answerers(gateway) == answerers(gateway, "POST") == {"good"}
    assert bad.count() == 1  # one thread's finding serves all
    gateway.wait_for_log(f"origin {bad.url} is not answering")
    reported = [(each["url"], each["up"], each["answers"], each["failures"]) for each in gateway.status()["backends"]]
    assert reported == [(good.url, True, 12, 0), (bad.url, False, 0, 1)]
    assert f'backend_up{{upstream="",backend="{bad.url}"}} 0' in gateway.admin("GET", "/metrics").text
    assert f"{bad.url}: DOWN, not answering" in gateway.command("status").stdout
    bad.handle("*", Reply(200, "bad"), probes=True)
    hold.release()
    gateway.wait_for_log(f"origin {bad.url} is back")
    assert answerers(gateway) == {"good", "bad"}


def test_a_silent_backend_is_ejected_long_before_its_requests_time_out(start_gateway, backend, background):
    good, bad = backend("good"), backend("bad")
    hold = hang(bad)
    gateway = start_gateway(upstream=[good.url, bad.url], timeouts={"origin_connect_ms": 500}, routes=None, threads=1)
    first = [background(gateway.get, "/a") for _ in range(2)]
    gateway.wait_for_log(f"origin {bad.url} is not answering")
    assert answerers(gateway, "POST") == {"good"}
    hold.release()  # it closes the connection with no answer
    assert [each.result().text for each in first] == ["good", "good"]


@pytest.mark.parametrize(("method", "tries"), [("GET", 2), ("POST", 1)])
def test_a_request_that_hangs_everywhere_is_moved_once_at_most(start_gateway, backend, method, tries):
    backends = [backend(name) for name in "abc"]
    for each in backends:
        each.hold("/slow")
    gateway = start_gateway(upstream=[each.url for each in backends], timeouts={"origin_stall_ms": 300}, routes=None)
    assert gateway.request(method, "/slow").status == 504
    assert sum(each.count() for each in backends) == tries
    wait_until(lambda: answerers(gateway) == set("abc"))


def test_a_health_path_takes_a_backend_out_and_in_but_never_leaves_none(start_gateway, backend):
    first, second = backend("first"), backend("second")
    gateway = start_gateway(upstream={"url": [first.url, second.url], "health_path": "/healthz"}, routes=None)
    second.handle("/healthz", Reply(503), probes=True)
    gateway.wait_for_log(f"origin {second.url} is unhealthy: its health path answered 503")
    assert answerers(gateway) == {"first"}
    first.handle("/healthz", Reply(500), probes=True)
    gateway.wait_for_log(f"origin {first.url} is unhealthy")
    assert answerers(gateway) == {"first", "second"}
    second.handle("/healthz", Reply(204), probes=True)
    gateway.wait_for_log(f"origin {second.url} is back")
    assert answerers(gateway) == {"second"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"upstream": "unix:shop.sock"}, "upstream: expected an absolute path"),
        ({"upstream": "unix:/" + "a" * 107}, "107 bytes at most"),
        ({"upstream": {"url": "http://a", "host": "a\r\nX: 1"}}, "upstream.host: must be a host"),
        ({"upstream": {"url": "http://a", "health_path": "/a b"}}, "upstream.health_path: must be a path"),
        ({"upstreams": {"a": {"url": "http://a", "prefix": "/a/*"}}}, "upstreams.a.prefix: must be a path"),
        ({"upstreams": {name: {"url": "http://a", "prefix": "/a"} for name in "ab"}}, "is also another upstream's"),
    ],
)
def test_a_bad_upstream_is_named(tmp_path, settings, message):
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"upstream": "http://shop", "postgres": "dbname=shop", **settings}))
    done = run_bloomgate("check", "--offline", "--config", path)
    assert (done.returncode, message in done.stdout + done.stderr) == (1, True), done
