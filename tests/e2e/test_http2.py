"""What is special to HTTP/2 (RFC 9113). test_proxy.py runs over both protocols."""

import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from testbed import Reply, wait_until
from testbed.http2 import Http2Client, StreamResetError
from testbed.process import program, run

NO_ERROR, PROTOCOL_ERROR, REFUSED_STREAM, CANCEL, ENHANCE_YOUR_CALM = 0, 1, 7, 8, 11
MAX_STREAMS = 128
LARGE = os.urandom(1_000_000)


@pytest.fixture
def connect(start_gateway):
    """Its clients close before the gateway stops, so that draining waits for none."""
    with ExitStack() as stack:
        yield lambda gateway: stack.enter_context(Http2Client(gateway.port, tls=gateway.tls))


@pytest.fixture
def secure(start_gateway, authority):
    return start_gateway(tls=authority.issue().config, client_tls=authority.client_context())


def start(client, target, method="GET", headers=()):
    client.send_request(method, target, headers)
    return client.current


def answer(client, stream):
    client.current = stream
    return client.read_response()


def outcome(client, method, target, headers=(), body=None):
    """The status, or the reset's code."""
    try:
        return client.request(method, target, headers, body).status
    except StreamResetError as reset:
        return reset.code


def test_both_protocols_share_the_filter_and_the_cache(gateway, connect, database):
    client = connect(gateway)
    first = gateway.get("/products/7", {"Accept": "*/*"})
    hit, absent = client.get("/products/7", {"Accept": "*/*"}), client.get("/products/999")
    assert (hit.detail, hit.body, absent.status, absent.detail) == ("memory", first.body, 404, "filter")
    assert client.get("/products/7", {"Accept": "*/*", "Range": "bytes=0-1"}).body == first.body[:2]
    head = client.request("HEAD", "/products/7", {"Accept": "*/*"})
    assert head.headers["Content-Length"] == str(len(first.body))
    database.execute("INSERT INTO products VALUES (999, 'new', 1)")
    assert client.get("/products/999").status == 200


def test_a_held_or_unread_answer_does_not_hold_up_the_others(gateway, connect, origin):
    client, hold = connect(gateway), origin.hold("/products/1")
    origin.handle("/large", Reply(200, LARGE))
    origin.handle("/products/2", Reply(200, LARGE))
    held, relayed, stored = (start(client, target) for target in ("/products/1", "/large", "/products/2"))
    others = [start(client, f"/products/{key}") for key in range(51, 151)]
    assert [answer(client, each).status for each in others] == [200] * 50 + [404] * 50
    hold.release()
    assert answer(client, held).json()["id"] == 1
    assert answer(client, stored).body == answer(client, relayed).body == LARGE


def test_an_upload_that_the_origin_does_not_take_is_held_back_alone(gateway, connect, origin):
    client, hold = connect(gateway), origin.barrier()
    origin.handle("/slow", lambda request: hold.wait())
    origin.handle("/echo", lambda request: Reply(200, request.body))
    client.socket.settimeout(1)
    start(client, "/slow", "PUT", {"Content-Length": str(1 << 30)})
    with pytest.raises(TimeoutError):
        for _ in range(64):
            client.send(LARGE)
    client.socket.settimeout(20)
    assert client.request("POST", "/echo", body=LARGE).body == LARGE


def test_the_origin_gets_a_well_formed_request(gateway, connect, origin):
    client = connect(gateway)
    client.get("/a", [("cookie", "a=1"), ("x-tag", "1"), ("cookie", "b=2"), ("te", "trailers")])
    client.request("POST", "/a")
    assert origin.requests[0].headers.fields[:3] == [("Host", "shop.test"), ("x-tag", "1"), ("cookie", "a=1; b=2")]
    assert origin.requests[1].headers["Content-Length"] == "0"


def test_bad_requests_end_only_their_stream_and_reach_no_origin(gateway, connect, origin):
    client = connect(gateway)
    cases = [
        ("GET", "/a HTTP/1.1\r\nHost: other\r\n\r\nGET /b", {}),
        ("GET", "/a b", {}),
        ("GET", "http://other/a", {":scheme": "other"}),
        ("GET /b", "/a", {}),
        ("GET", "/a", {"x-tag": "1\r\nx-other: 2"}),
        ("GET", "/a", {"x tag": "1"}),
        ("GET", "/a", {"connection": "close"}),
        ("GET", "/a", {":authority": "user@shop.test"}),
        ("GET", "/a", {":authority": None}),
        ("CONNECT", "/a", {":path": None, ":scheme": None}),
    ]
    for method, target, headers in cases:
        assert outcome(client, method, target, headers) in (400, PROTOCOL_ERROR, 2), (method, target, headers)
    assert outcome(client, "GET", "/a", {"x-a": "a" * 40_000, "x-b": "b" * 40_000}) == 431
    assert outcome(client, "GET", "/a", [("x-a", "1")] * 300) == 431
    assert origin.requests == []
    assert client.get("/products/7").status == 200


def test_a_body_shorter_than_its_length_never_looks_whole(gateway, connect, origin):
    whole = []
    origin.handle("/a", lambda request: whole.append(request.body))
    client = connect(gateway)
    client.send_request("POST", "/a", {"Content-Length": "5"}, b"ab")
    wait_until(lambda: origin.requests)
    client.end()
    with pytest.raises(StreamResetError):
        client.read_response()
    wait_until(lambda: origin.requests[0].socket.fileno() < 0)
    assert whole == []


def test_a_reset_stream_counts_until_its_work_ends(gateway, connect, origin):
    client, hold = connect(gateway), origin.hold("/slow")
    streams = [start(client, "/slow") for _ in range(MAX_STREAMS)]
    hold.wait_for_arrival(MAX_STREAMS)
    for client.current in streams:
        client.reset()
    assert outcome(client, "GET", "/products/7") == REFUSED_STREAM
    hold.release()
    wait_until(lambda: outcome(client, "GET", "/products/7") == 200)


def test_a_flood_of_resets_ends_the_connection(gateway, connect):
    client = connect(gateway)
    with pytest.raises(ConnectionError):
        for _ in range(100):
            for _ in range(50):
                client.h2.send_headers(
                    stream := client.h2.get_next_available_stream_id(),
                    {":method": "GET", ":scheme": "http", ":path": "/products/999", ":authority": "shop.test"}.items(),
                )
                client.h2.reset_stream(stream, CANCEL)
            client.sync()
    assert client.goaways
    assert connect(gateway).get("/products/7").status == 200


def test_a_fill_outlives_the_stream_and_the_connection_that_began_it(gateway, connect, origin):
    first, second, hold = connect(gateway), connect(gateway), origin.hold("/products/7")
    start(first, "/products/7")
    hold.wait_for_arrival()
    first.reset()
    first.close()
    waiting = start(second, "/products/7")
    wait_until(lambda: gateway.events()["fill_joined"])
    hold.release()
    assert (answer(second, waiting).status, origin.count("/products/7")) == (200, 1)


def test_unread_answers_on_many_streams_take_bounded_memory(start_gateway, connect, origin):
    gateway = start_gateway(threads=1)
    origin.handle("/products/7", Reply(200, bytes(15_000)))
    wait_until(lambda: gateway.get("/products/7").detail == "memory")
    before = gateway.process.memory_bytes()
    for _ in range(60):  # 115 MB, if all were taken on
        client = connect(gateway)
        client.h2.update_settings({4: 0})  # no window for any stream
        for _ in range(MAX_STREAMS):
            start(client, "/products/7")
        client.sync()
    assert os.environ.get("BLOOMGATE_SANITIZE") or gateway.process.memory_bytes() - before < 64_000_000
    assert connect(gateway).get("/products/7").status == 200


def test_slow_clients_are_timed_out(start_gateway, connect, origin):
    gateway = start_gateway(timeouts={"client_header_ms": 500, "client_stall_ms": 300, "client_idle_ms": 1000})
    origin.handle("/large", Reply(200, LARGE))
    silent, half_a_head, client = connect(gateway), connect(gateway), connect(gateway)
    unread, unsent = start(client, "/large"), start(client, "/a", "POST", {"Content-Length": "5"})
    half_a_head.socket.sendall(b"\0\0\1\1\0\0\0\0\1\x82")  # HEADERS, without END_HEADERS
    assert answer(client, unsent).status == 408
    assert silent.is_closed_by_peer() and half_a_head.is_closed_by_peer()
    assert (client.is_closed_by_peer(), client.goaways) == (True, [(NO_ERROR, unsent)])
    with pytest.raises(StreamResetError):
        answer(client, unread)  # only now, since reading it would end the stall


def test_draining_warns_by_goaway_and_finishes_what_has_begun(gateway, connect, origin):
    client, idle, hold = connect(gateway), connect(gateway), origin.hold("/products/7")
    held = start(client, "/products/7")
    hold.wait_for_arrival()
    gateway.send_signal(signal.SIGTERM)
    wait_until(lambda: client.sync() or client.goaways)
    assert client.get("/products/8").status == 200  # as if it had crossed the warning on its way
    wait_until(lambda: client.sync() or len(client.goaways) == 2)
    assert client.goaways == [(NO_ERROR, 2**31 - 1), (NO_ERROR, held + 2)]
    hold.release()
    assert answer(client, held).status == 200
    for each in (client, idle):
        assert each.is_closed_by_peer()
        each.close()
    assert gateway.wait_for_exit() == 0


def test_stopping_with_streams_stuck_at_the_origin_is_clean(start_gateway, connect, origin):
    gateway = start_gateway(timeouts={"drain_ms": 100})
    client, hold = connect(gateway), origin.hold("*")
    for target in ["/products/7", "/products/7", "/other"]:
        start(client, target)
    hold.wait_for_arrival(2)
    gateway.stop()


def test_curl_and_nghttp_choose_it_by_alpn_or_prior_knowledge(secure, gateway, authority, origin):
    origin.handle("/echo", lambda request: Reply(200, request.body))
    curl = ["curl", "-sS", "--noproxy", "*", "--cacert", authority.ca_file, "-w", " %{http_version}", "-d", "hi"]
    plain, tls = f"http://127.0.0.1:{gateway.port}", f"https://127.0.0.1:{secure.port}"
    assert run([*curl, f"{tls}/echo"]) == "hi 2"
    assert run([*curl, "--http1.1", f"{tls}/echo"]) == "hi 1.1"
    assert run([*curl, "--http2-prior-knowledge", f"{plain}/echo"]) == "hi 2"
    assert run([*curl, "--http2", f"{plain}/echo"]) == "hi 1.1"  # it asks for an upgrade, which is not offered
    for url in (plain, tls):
        echoed = subprocess.run(["nghttp", "-d", "-", f"{url}/echo"], input=LARGE, capture_output=True, check=True)
        assert echoed.stdout == LARGE


def test_chromium_loads_a_page_with_many_requests_over_it(secure, origin, tmp_path):
    script = """
        const asked = Array.from({length: 200}, (_, n) => fetch(`/products/${n + 1}`).then(each => each.status));
        Promise.all(asked).then(all => document.body.textContent = [
            performance.getEntriesByType("navigation")[0].nextHopProtocol,
            ...[200, 404].map(status => all.filter(each => each == status).length)].join());
    """
    origin.handle("/page", Reply(200, f"<body><script>{script}</script>", {"Content-Type": "text/html"}))
    options = ["--headless", "--no-sandbox", "--ignore-certificate-errors", "--virtual-time-budget=10000", "--dump-dom"]
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    url = f"https://127.0.0.1:{secure.port}/page"
    assert "h2,100,100" in run([program("chromium"), *options, *offline, f"--user-data-dir={tmp_path}", url])
