"""TLS on the listener and to the origin."""

import shutil
import signal

import pytest

from testbed import Origin, Reply, wait_until

BODY = bytes(range(256)) * 20_000


def test_large_bodies_pass_through_tls_on_both_sides(start_gateway, authority, database, own):
    origin = own(Origin(database, tls=authority.issue().server_context()))
    origin.handle("/echo", lambda request: Reply(200, request.body))
    gateway = start_gateway(
        tls=authority.issue().config,
        client_tls=authority.client_context(),
        upstream=f"https://localhost:{origin.port}",
        upstream_tls={"ca_file": authority.ca_file},
    )
    with gateway.connect() as client:
        assert client.request("POST", "/echo", body=BODY).body == BODY
        assert [client.get(f"/products/{key}").detail for key in (7, 7, 999)] == ["origin", "memory", "filter"]
        assert client.request("POST", "/echo", {"Connection": "close"}, BODY).body == BODY
        assert client.is_closed_by_peer()
    assert origin.requests[0].headers["X-Forwarded-Proto"] == "https"


@pytest.mark.parametrize(("names", "trusts_authority"), [("IP:127.0.0.1", False), ("DNS:other.test", True)])
def test_an_origins_certificate_is_verified_by_default(start_gateway, authority, own, names, trusts_authority):
    origin = own(Origin(tls=authority.issue(names).server_context()))
    trust = {"ca_file": authority.ca_file} if trusts_authority else None
    gateway = start_gateway(upstream=origin.url, upstream_tls=trust, learn=False)
    assert (gateway.get("/a").status, origin.requests) == (502, [])
    gateway.wait_for_log("unreachable: TLS")


def test_sighup_swaps_the_certificate_and_keeps_open_connections(start_gateway, authority):
    first, second = authority.issue(), authority.issue("DNS:localhost,DNS:renewed.test")
    gateway = start_gateway(tls=first.config, client_tls=authority.client_context())

    def is_renewed():
        with gateway.connect() as client:
            return ("DNS", "renewed.test") in client.socket.getpeercert()["subjectAltName"]

    with gateway.connect() as kept:
        assert kept.get("/products/7").status == 200
        shutil.copy(second.certificate, first.certificate)
        assert gateway.admin("POST", "/config/reload", b"").status >= 400  # the key no longer fits
        assert not is_renewed()
        shutil.copy(second.key, first.key)
        gateway.send_signal(signal.SIGHUP)
        wait_until(is_renewed)
        assert kept.get("/products/7").detail == "memory"
