"""With `compress`, one stored answer serves every client, in the coding that it prefers."""

import gzip
import json
import subprocess

import pytest

from testbed import HOST, Reply, wait_until
from testbed.process import LOOPBACK

BODY = json.dumps([{"id": n, "name": f"Teapot {n}"} for n in range(600)]).encode()
GZIP = {"Accept-Encoding": "gzip"}
COMPRESS = {"compress": True}
QUERY = "SELECT json_build_object('price', price, 'text', repeat(name, 200)) FROM products WHERE id = $1"
FROM_POSTGRES = {**COMPRESS, "source": "postgres", "query": QUERY}


def serve(origin, fields=(), body=BODY):
    """An origin that compresses for whoever accepts gzip, and knows only its own strong tag."""

    def answer(request):
        headers = {"Content-Type": "application/json", "ETag": '"v1"', **dict(fields)}
        if request.headers.get("If-None-Match") == '"v1"':
            return Reply(304, headers=headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return Reply(200, gzip.compress(body, mtime=0), {**headers, "Content-Encoding": "gzip", "X-By": "origin"})
        return Reply(200, body, headers)

    origin.handle("/products/7", answer, probes=True)


def decoded_by_curl(gateway, coding, *options):
    command = ["curl", "-sS", "--compressed", f"-HAccept-Encoding: {coding}", "-w%{stderr}%header{content-encoding}"]
    url = f"http://{LOOPBACK}:{gateway.port}/products/7"
    done = subprocess.run([*command, f"-HHost: {HOST}", *options, url], capture_output=True, check=True, timeout=30)
    return done.stderr.decode(), done.stdout


@pytest.mark.parametrize(("memory_mb", "repeats"), [(64, 1), (0, 1), (64, 100)])
def test_one_fill_serves_every_coding(start_gateway, origin, memory_mb, repeats):
    serve(origin, body=BODY * repeats)
    gateway = start_gateway(defaults=COMPRESS, cache={"memory_mb": memory_mb}, threads=1)
    for options in ([], ["--http2-prior-knowledge"]):
        for coding in ("gzip", "br", "zstd", ""):
            assert decoded_by_curl(gateway, coding, *options) == (coding, BODY * repeats)
    assert [request.headers["Accept-Encoding"] for request in origin.requests] == ["identity"]


@pytest.mark.parametrize("memory_mb", [64, 0])
def test_a_row_from_postgres_is_compressed_and_follows_its_writes(start_gateway, database, memory_mb):
    gateway = start_gateway(FROM_POSTGRES, learn=False, cache={"memory_mb": memory_mb}, threads=1)
    for price in (11, 12):
        database.execute(f"UPDATE products SET price = {price} WHERE id = 7")
        answers = [gateway.get("/products/7", GZIP) for _ in range(2)]
        assert [answer.detail for answer in answers] == ["postgres", "memory" if memory_mb else "redis"]
        assert [json.loads(gzip.decompress(answer.body))["price"] for answer in answers] == [price] * 2
        assert gateway.get("/products/7").json()["price"] == price


def test_a_copy_reaches_redis_once(start_gateway, origin, redis):
    serve(origin)
    gateway = start_gateway(COMPRESS, cache={"memory_mb": 0}, threads=1, share_filters=False)
    redis.command("CONFIG", "RESETSTAT")
    copies = {gateway.get("/products/7", GZIP).body for _ in range(5)}
    (name,) = [key for key in redis.command("KEYS", "bloomgate:entry:*") if BODY in redis.command("HVALS", key)[0]]
    assert [copy in redis.command("HVALS", name)[0] for copy in copies] == [True]
    assert b"cmdstat_hset:calls=2," in redis.command("INFO", "commandstats")


def test_validators_ranges_and_head(start_gateway, origin):
    serve(origin)
    gateway = start_gateway(COMPRESS)
    head = gateway.request("HEAD", "/products/7", GZIP)
    zipped, plain = gateway.get("/products/7", GZIP), gateway.get("/products/7")
    assert (head.headers["Content-Encoding"], int(head.headers["Content-Length"])) == ("gzip", len(zipped.body))
    assert (zipped.headers["ETag"], plain.headers["ETag"]) == ('W/"v1"', '"v1"')
    assert zipped.headers["Vary"] == plain.headers["Vary"] == "Accept-Encoding"
    for tag in ('W/"v1"', '"v1"'):
        same = gateway.get("/products/7", {**GZIP, "If-None-Match": tag})
        assert (same.status, same.headers["ETag"], same.headers["Vary"]) == (304, 'W/"v1"', "Accept-Encoding")

    part = gateway.get("/products/7", {**GZIP, "Range": "bytes=5-9", "If-Range": '"v1"'})
    assert (part.status, part.body, "Content-Encoding" in part.headers) == (206, BODY[5:10], False)
    whole = gateway.get("/products/7", {**GZIP, "Range": "bytes=5-9", "If-Range": 'W/"v1"'})
    assert (whole.status, whole.body) == (200, zipped.body)
    assert gateway.get("/products/7", {**GZIP, "Cache-Control": "no-transform"}).body == BODY
    assert origin.count() == 1


def test_the_origin_is_revalidated_with_its_own_tag(start_gateway, origin):
    serve(origin, {"Cache-Control": "no-cache"})
    gateway = start_gateway(COMPRESS)
    assert [gzip.decompress(gateway.get("/products/7", GZIP).body) for _ in range(2)] == [BODY] * 2
    assert [request.headers.get("If-None-Match") for request in origin.requests] == ["", '"v1"']


def test_an_answer_that_is_not_stored_is_the_origins_own(start_gateway, origin):
    serve(origin, {"Cache-Control": "private"})
    gateway = start_gateway(COMPRESS)
    assert [gateway.get("/products/7", GZIP).headers["X-By"] for _ in range(2)] == ["origin"] * 2
    assert "Vary" not in gateway.get("/products/7").headers


def test_clients_of_all_codings_share_a_fill(start_gateway, origin, background):
    gateway = start_gateway(COMPRESS)
    hold = origin.hold("/products/7", lambda _: Reply(200, BODY, {"Content-Type": "application/json"}))
    codings = ["gzip", "br", "zstd", ""] * 3
    answers = [background(decoded_by_curl, gateway, coding) for coding in codings]
    wait_until(lambda: gateway.events()["fill_joined"] == len(codings) - 1)
    hold.release()
    assert [answer.result() for answer in answers] == [(coding, BODY) for coding in codings]
    assert origin.count() == 1


@pytest.mark.parametrize("route", [COMPRESS, {}])
def test_the_audit_compares_bodies_of_one_coding(start_gateway, origin, route):
    serve(origin)
    gateway = start_gateway(route)
    gateway.get("/products/7")
    wait_until(lambda: gateway.get("/products/7", GZIP) and gateway.events()["hit_audited"])
    assert {probe.headers["Accept-Encoding"] for probe in origin.probes} == {"identity"}
    assert gateway.events()["hit_outdated"] == 0


@pytest.mark.parametrize("first", [GZIP, {}])
def test_observe_mode_takes_no_coding_for_a_difference(start_gateway, origin, first):
    serve(origin)
    gateway = start_gateway({**COMPRESS, "mode": "observe"})
    wait_until(lambda: gateway.get("/products/7", first) and gateway.events()["would_serve_cached"])
    gateway.reset_counters()
    wait_until(lambda: gateway.get("/products/7", GZIP) and gateway.events()["would_serve_cached"] > 3)
    assert (gateway.events()["disagreed_on_content"], gateway.route_status()["why_not_storing"]) == (0, "")
