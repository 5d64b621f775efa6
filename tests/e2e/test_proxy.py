"""What passes through unguarded must look as if there were no gateway (RFC 9110 and 9112)."""

import os
import socket

import pytest

from testbed import Origin, Reply, free_port, wait_until
from testbed.http2 import Http2Client
from testbed.server import reset_on_close

SANITIZED = bool(os.environ.get("BLOOMGATE_SANITIZE"))  # a sanitizer keeps freed memory
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(params=["1.1", "2"])
def version(request):
    return request.param


@pytest.fixture
def start_proxy(start_gateway, version):
    """start_gateway, with clients of each protocol in turn."""

    def start(**settings):
        started = start_gateway(**settings)
        if version == "2":
            started.connect = lambda: Http2Client(started.port, address=started.address)
        return started

    return start


@pytest.fixture
def proxy(start_proxy):
    return start_proxy(threads=1)


only_http_1 = pytest.mark.parametrize("version", ["1.1"])
only_http_2 = pytest.mark.parametrize("version", ["2"])


def echo(request):
    return Reply(200, request.body)


@only_http_1
def test_end_to_end_headers_pass_in_order_and_hop_by_hop_ones_do_not(proxy, origin):
    hops = [("Connection", "X-Hop"), ("X-Hop", "1"), ("Keep-Alive", "timeout=5")]
    origin.handle("/a", Reply(201, "made", [("Set-Cookie", "a=1"), *hops, ("set-cookie", "b=2")]))

    response = proxy.get("/a?x=%2F&&y", [("X-Tag", "1"), *hops, ("TE", "trailers"), ("x-tag", "2"), ("X-Empty", "")])

    assert (response.status, response.body) == (201, b"made")
    assert response.headers.fields == [("Set-Cookie", "a=1"), ("set-cookie", "b=2"), ("Content-Length", "4")]
    assert origin.requests[0].target == "/a?x=%2F&&y"
    assert origin.requests[0].headers.fields == [
        ("Host", "shop.test"),
        ("X-Tag", "1"),
        ("x-tag", "2"),
        ("X-Empty", ""),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-Proto", "http"),
        ("X-Forwarded-Host", "shop.test"),
    ]


@only_http_2
def test_an_answers_headers_pass_in_order_and_in_lower_case(proxy, origin):
    hops = [("Connection", "X-Hop"), ("X-Hop", "1"), ("Keep-Alive", "timeout=5")]
    origin.handle("/a", Reply(201, "made", [("Set-Cookie", "a=1"), *hops, ("X-Empty", ""), ("set-cookie", "b=2")]))
    response = proxy.get("/a?x=%2F&&y")
    assert (response.status, response.body, origin.requests[0].target) == (201, b"made", "/a?x=%2F&&y")
    expected = [("set-cookie", "a=1"), ("x-empty", ""), ("set-cookie", "b=2"), ("content-length", "4")]
    assert response.headers.fields == expected


@pytest.mark.parametrize(
    ("trusted", "expected"),
    [
        (None, ["127.0.0.1", "http", "shop.test", ""]),
        (["127.0.0.0/8"], ["192.0.2.1, 127.0.0.1", "https", "www", "for=x"]),
    ],
)
def test_forwarding_headers_are_believed_only_from_trusted_proxies(start_proxy, origin, trusted, expected):
    claims = {
        "X-Forwarded-For": "192.0.2.1",
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "www",
        "Forwarded": "for=x",
    }
    start_proxy(trusted_proxies=trusted).get("/a", claims)
    assert [origin.requests[0].headers.get(name) for name in claims] == expected


def test_chunked_bodies_and_trailers_pass_both_ways(proxy, origin, version):
    def answer(request):
        request.send(CHUNKED + b"%x\r\n%s\r\n0\r\nSum: out\r\n\r\n" % (len(request.body), request.body))

    origin.handle("/a", answer)
    with proxy.connect() as client:
        client.send_request("POST", "/a", {"Transfer-Encoding": "chunked"})
        if version == "2":
            client.send(b"abc")
            client.end({"sum": "in"})
        else:
            client.send(b"2\r\nab\r\n1\r\nc\r\n0\r\nSum: in\r\n\r\n")
        response = client.read_response()
    assert (response.body, response.headers["Sum"], origin.requests[0].headers["Sum"]) == (b"abc", "out", "in")


@pytest.mark.parametrize("path", ["/file", "/products/7"])
def test_two_gigabytes_each_way_add_under_ten_megabytes(proxy, origin, path, version):
    piece, count = bytes(1 << 20), 64 if SANITIZED or version == "2" else 2048  # Python's HTTP/2 is slow
    size = len(piece) * count

    def serve(request):
        if request.method == "PUT":
            return Reply(200, str(sum(map(len, request.pieces))))
        request.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
        for _ in range(count):
            request.send(piece)

    origin.handle(path, serve)
    before = proxy.process.memory_bytes(peak=True)
    with proxy.connect() as client:
        client.send_request("PUT", path, {"Content-Length": str(size)})
        for _ in range(count):
            client.send(piece)
        assert client.read_response().text == str(size)
        client.send_request("GET", path)
        assert sum(map(len, client.read_body(client.read_head()))) == size
    assert SANITIZED or proxy.process.memory_bytes(peak=True) - before < 10_000_000


def test_a_client_that_does_not_read_holds_the_origin_back(proxy, origin):
    sent = []

    def flood(request):
        request.socket.settimeout(0.5)
        request.send(b"HTTP/1.1 200 OK\r\n\r\n")
        total = 0
        try:
            while total < 1 << 28:
                total += request.socket.send(bytes(1 << 16))
        finally:
            sent.append(total)

    origin.handle("/a", flood)
    with proxy.connect() as client:
        client.send_request("GET", "/a")
        assert wait_until(lambda: sent)[0] < 1 << 26


def test_each_event_arrives_before_the_next_is_sent_and_leaving_tells_the_origin(proxy, origin):
    hold, ended = origin.barrier(), []

    def events(request):
        request.send(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
        hold.wait()
        request.send(b"data: 2\n\n")
        ended.append(request.stream.read())

    origin.handle("/events", events)
    with proxy.connect() as client:
        client.send_request("GET", "/events")
        body = client.read_body(client.read_head())
        assert next(body) == b"data: 1\n\n"
        hold.release()
        assert next(body) == b"data: 2\n\n"
    assert wait_until(lambda: ended) == [b""]


@only_http_1
def test_a_websocket_is_tunnelled(proxy, origin):
    def shout(request):
        request.send(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhello\n")
        for line in request.stream:
            request.send(line.upper())
        request.send(b"bye\n")

    origin.handle("/socket", shout)
    with proxy.connect() as client:
        client.send_request("GET", "/socket", {"Connection": "keep-alive, Upgrade", "Upgrade": "websocket"})
        head = client.read_head()
        assert (head.status, head.headers["Upgrade"], client.stream.readline()) == (101, "websocket", b"hello\n")
        client.send(b"ping\n")
        assert client.stream.readline() == b"PING\n"
        client.socket.shutdown(socket.SHUT_WR)
        assert client.stream.read() == b"bye\n"
    assert origin.requests[0].headers["Upgrade"] == "websocket"


def test_the_origin_decides_on_100_continue_and_early_hints_pass(proxy, origin, version):
    def accept(request):
        request.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.send(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
        return echo(request)

    origin.handle("/yes", accept)
    origin.handle("/no", lambda request: request.send(Reply(413).encode()))
    with proxy.connect() as client:
        client.send_request("POST", "/yes", {"Expect": "100-continue", "Content-Length": "2"})
        assert [client.read_head().status, client.read_head().headers["Link"]] == [100, "</a.css>"]
        client.send(b"ok")
        assert client.read_response().body == b"ok"
        client.send_request("POST", "/no", {"Expect": "100-continue", "Content-Length": "2"})
        assert client.read_response().status == 413
        assert client.get("/products/7").status == 200 if version == "2" else client.is_closed_by_peer()


def test_answers_without_bodies_leave_the_connection_usable(proxy, origin):
    origin.handle("/head", Reply(200, "twelve bytes"))
    origin.handle("/204", Reply(204))
    origin.handle("/304", Reply(304, headers={"Content-Length": "99"}))
    origin.handle("/empty", Reply(200))
    with proxy.connect() as client:
        assert client.request("HEAD", "/head").headers["Content-Length"] == "12"
        assert [client.get(path).status for path in ("/204", "/304", "/empty", "/head")] == [204, 304, 200, 200]


@only_http_1
def test_pipelined_answers_without_bodies_keep_their_order_on_one_origin_connection(proxy, origin):
    origin.handle("/head", Reply(200, "twelve bytes"))
    origin.handle("/204", Reply(204))
    origin.handle("/304", Reply(304, headers={"Content-Length": "99", "ETag": '"a"'}))
    asked = [("HEAD", "/head"), ("GET", "/204"), ("GET", "/products/999"), ("GET", "/304"), ("HEAD", "/products/7")]
    asked += [("GET", "/products/7"), ("HEAD", "/products/999"), ("GET", "/head")]
    accepted = origin.connections_accepted
    with proxy.connect() as client:
        client.send("".join(f"{method} {path} HTTP/1.1\r\nHost: shop.test\r\n\r\n" for method, path in asked).encode())
        client.socket.shutdown(socket.SHUT_WR)
        answers = [client.read_response(method) for method, _ in asked]
        assert client.is_closed_by_peer()
    assert [answer.status for answer in answers] == [200, 204, 404, 304, 200, 200, 404, 200]
    assert answers[0].headers["Content-Length"] == "12"
    assert answers[4].headers["Content-Length"] == str(len(answers[5].body))
    assert origin.connections_accepted - accepted <= 1


@only_http_1
def test_http_1_0_gets_no_chunks_and_keeps_alive_only_on_request(proxy, origin):
    origin.handle("/sized", Reply(200, "ok"))
    origin.handle("/chunked", lambda request: request.send(CHUNKED + b"2\r\nok\r\n0\r\n\r\n"))
    with proxy.connect() as client:
        client.send(b"GET /sized HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
        assert client.read_response().headers["Connection"] == "keep-alive"
        client.send(b"GET /chunked HTTP/1.0\r\n\r\n")
        assert "Transfer-Encoding" not in client.read_head().headers
        assert client.stream.read() == b"ok"
    assert origin.requests[0].headers["Host"] == f"127.0.0.1:{origin.port}"


@pytest.mark.parametrize("targets", [["/large"], ["/large", "/small"]])
@only_http_1
def test_a_stray_line_after_the_last_request_cuts_off_no_answer(proxy, origin, targets):
    bodies = {"/large": os.urandom(250_000), "/small": b"ok"}  # the first is more than the client's kernel takes unread
    for target in targets:
        origin.handle(target, Reply(200, bodies[target]))
    with proxy.connect() as client:
        for target in targets:
            client.send_request("GET", target, {"Connection": "close" if target == targets[-1] else None})
        wait_until(lambda: f'outcome="proxied"}} {len(targets)}' in proxy.admin("GET", "/metrics").text)
        client.send(b"\r\n")
        assert [client.read_response().body for _ in targets] == [bodies[target] for target in targets]


@pytest.mark.parametrize("start", [CHUNKED + b"5\r\nab", b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nab"])
@pytest.mark.parametrize("version", ["1.0", "1.1", "2"])
def test_a_cut_off_body_never_looks_whole(proxy, origin, start, version):
    origin.handle("/a", lambda request: request.send(start))
    with proxy.connect() as client, pytest.raises(ConnectionError):
        client.send(b"GET /a HTTP/1.0\r\n\r\n") if version == "1.0" else client.send_request("GET", "/a")
        client.read_response()


@only_http_1
def test_bad_requests_are_refused_and_their_connections_closed(proxy, origin):
    post = "POST /a HTTP/1.1\r\nHost: a\r\n"
    cases = {
        post + "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": 400,
        post + "Transfer-Encoding: chunked\r\nContent-Length: 4\r\n\r\n0\r\n\r\n": 400,
        post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab": 400,
        post + "Content-Length: +1\r\n\r\na": 400,
        post + "Content-Length: 18446744073709551617\r\n\r\na": 400,
        post + "Transfer-Encoding: chunked, gzip\r\n\r\n": 400,
        post + "Transfer-Encoding: xchunked\r\n\r\n": 400,
        post + "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n": 400,
        post + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n": 501,
        post + "X-Folded: a\r\n b\r\n\r\n": 400,
        post + "Host: b\r\n\r\n": 400,
        post + "X-Long: " + "a" * 70_000 + "\r\n\r\n": 431,
        "POST /a HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": 400,
        "GET /a HTTP/1.1\r\n\r\n": 400,
        "GET /a HTTP/1.1\r\nHost: a/b\r\n\r\n": 400,
        "GET /a HTTP/1.1\nHost: a\n\n": 400,
        "CONNECT localhost:1 HTTP/1.1\r\nHost: a\r\n\r\n": 400,
        "GET /a HTTP/2.0\r\n\r\n": 505,
    }
    for text, status in cases.items():
        with proxy.connect() as client:
            client.send(text.encode())
            assert (client.read_response().status, client.is_closed_by_peer()) == (status, True), text[:200]
    assert origin.requests == []


@pytest.mark.parametrize(
    "body", [b"zz\r\n", b"1\r\nab\r\n0\r\n\r\n", b"10000000000000001\r\na\r\n0\r\n\r\n", b"1\na\n0\n\n"]
)
@only_http_1
def test_a_malformed_chunk_gets_400(proxy, origin, body):
    origin.handle("/a", echo)
    assert proxy.request("POST", "/a", {"Transfer-Encoding": "chunked"}, body).status == 400


def test_a_malformed_answer_is_a_502(proxy, origin):
    for answer in [b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", b""]:
        origin.handle("/a", lambda request, answer=answer: request.send(answer))
        assert proxy.get("/a").status == 502


@pytest.mark.parametrize(("method", "status", "tries"), [("GET", 200, 2), ("DELETE", 200, 2), ("POST", 502, 1)])
def test_only_idempotent_requests_are_retried_on_a_dead_connection(proxy, origin, method, status, tries):
    origin.handle("/a", lambda request: Reply() if origin.count("/a") > 1 else reset_on_close(request.socket))
    proxy.get("/warm")
    assert (proxy.request(method, "/a").status, origin.count("/a")) == (status, tries)


def test_origins_take_turns_and_cover_for_each_other(start_proxy, origin, own):
    second = own(Origin())
    gateway = start_proxy(upstream=[origin.url, f"http://localhost:{second.port}"], threads=1, learn=False)
    for each in (origin, second):
        each.handle("/a", echo)
    assert all(gateway.get("/a").status == 200 for _ in range(4))
    assert (origin.count("/a"), second.count("/a")) == (2, 2)
    second.stop()
    assert all(gateway.request("POST", "/a", body=b"x").body == b"x" for _ in range(4))
    origin.stop()
    assert gateway.get("/a").status == 502


def test_ipv6_on_both_sides(start_proxy, own):
    try:
        origin = own(Origin(address="::1"))
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    gateway = start_proxy(listen=f"[::1]:{free_port()}", upstream=origin.url, learn=False)
    gateway.get("/a")
    assert origin.requests[0].headers["X-Forwarded-For"] == "::1"


@pytest.mark.parametrize("answer", [Reply(202, "ok").encode(), CHUNKED + b"2\r\nok\r\n0\r\n\r\n"])
def test_an_origin_that_accepts_early_still_gets_the_whole_upload(proxy, origin, answer):
    received = []

    def accept(request):
        request.send(answer)
        received.append(len(request.body))

    origin.handle("/a", accept)
    with proxy.connect() as client:
        client.send_request("POST", "/a", {"Content-Length": "5000000"}, b"x")
        assert client.read_response().body == b"ok"
        client.send(bytes(4_999_999))
        assert client.get("/products/7").status == 200
    assert wait_until(lambda: received) == [5_000_000]
