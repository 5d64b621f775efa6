"""Memory stays within its budget whatever clients do, and is given back."""

import contextlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from testbed import Reply, wait_until

MB = 1 << 20
BODY = os.urandom(6 * MB)
CHUNKED = b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)
SANITIZED = bool(os.environ.get("BLOOMGATE_SANITIZE"))  # a sanitizer keeps freed memory


def footprint(gateway):
    """Resident memory, with the memory-backed files that it does not show."""
    files = 0
    for link in Path(f"/proc/{gateway.process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            files += link.stat().st_size if "memfd:" in str(link.readlink()) else 0
    return gateway.process.memory_bytes() + files


def serve_sized(request):
    request.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BODY))
    request.send(BODY)


def serve_chunked(request):
    request.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    request.send(CHUNKED)


def read_slowly(gateway, own, keys):
    """Clients that have each had the head of an answer, and take no more for now."""
    readers = []
    for key in keys:
        client = own(gateway.connect())
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        client.send_request("GET", f"/products/{key}")
        readers.append((client, client.read_head()))
    return readers


@pytest.mark.parametrize(("serve", "is_warm"), [(serve_sized, False), (serve_chunked, False), (serve_sized, True)])
def test_slow_readers_of_large_bodies_stay_within_the_budget(start_gateway, origin, own, serve, is_warm):
    budget = 64
    gateway = start_gateway(cache={"memory_mb": budget})
    for existing in "/products/?", "/products/??":
        origin.handle(existing, serve, probes=True)
    at_rest = footprint(gateway)
    readers = []
    for key in range(1, 51):
        if is_warm:  # so that the slow reader holds a stored entry, which is then evicted
            assert gateway.get(f"/products/{key}").body == BODY
        readers += read_slowly(gateway, own, [key])
    assert SANITIZED or footprint(gateway) <= (1.25 * budget + 128) * MB

    origin.handle("/products/99", Reply(200, "small"))
    assert [gateway.get("/products/99").detail for _ in range(2)] == ["origin", "memory"]
    assert all(b"".join(client.read_body(head)) == BODY for client, head in readers[::7])
    for client, _ in readers:
        client.close()
    wait_until(lambda: SANITIZED or footprint(gateway) <= at_rest + (budget + 16) * MB, "memory to be given back")
    wait_until(lambda: gateway.get("/products/98").detail == "memory", "large bodies to be stored again")


def test_fills_in_flight_stay_within_the_budget(start_gateway, origin, own):
    gateway = start_gateway(cache={"memory_mb": 16})
    hold = origin.barrier()

    def stall_before_the_end(request):
        request.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(BODY))
        request.send(memoryview(BODY)[:-1])
        hold.wait()
        request.send(BODY[-1:])

    def take(client):
        return client.read_response().body == BODY

    origin.handle("/products/*", stall_before_the_end)
    clients = [own(gateway.connect()) for _ in range(40)]
    for key, client in enumerate(clients, 1):
        client.send_request("GET", f"/products/{key}")
    with ThreadPoolExecutor(len(clients)) as pool:
        answers = pool.map(take, clients)
        try:
            hold.wait_for_arrival(len(clients))
            held = footprint(gateway)
        finally:
            hold.release()
        assert all(answers)
    assert SANITIZED or held <= (1.25 * 16 + 128) * MB


def test_out_of_descriptors_the_admin_port_and_open_connections_still_work(start_gateway, own):
    gateway = start_gateway(wrapper=["prlimit", "--nofile=128:128"])
    clients = [own(gateway.connect()) for _ in range(150)]
    gateway.wait_for_log("cannot accept connections")
    assert gateway.admin("GET", "/healthz", timeout=5).status == 200
    assert [client.get(f"/products/{key}").status for key, client in enumerate(clients[:2], 1)] == [200, 200]


@pytest.mark.parametrize("size", [12_000, 60_000])
def test_idle_connections_keep_no_large_buffers(start_gateway, origin, own, size):
    gateway = start_gateway(threads=1, learn=False)
    origin.handle("/a", Reply(200, bytes(30_000)))
    before, count = footprint(gateway), 500
    for _ in range(count):
        assert own(gateway.connect()).get("/a", {"X-Large": "x" * size}).status == 200
    wait_until(lambda: SANITIZED or footprint(gateway) - before < count * 14_000, "the buffers to be given back")
