"""A refused login to PostgreSQL is told from an outage by its code, since servers speak many languages."""

import struct

import pytest

from testbed.server import Server


class GermanPostgres(Server):
    def __init__(self, code):
        self._code = code
        super().__init__()

    def _serve(self, connection):
        connection.recv(4096)
        fields = f"SFATAL\0VFATAL\0C{self._code}\0MVerbindung abgelehnt\0\0".encode()
        connection.sendall(b"E" + struct.pack("!I", len(fields) + 4) + fields)


@pytest.mark.parametrize(
    ("code", "is_refusal"), [("28P01", True), ("28000", True), ("3D000", True), ("53300", False), ("57P03", False)]
)
def test_the_code_decides(make_gateway, own, code, is_refusal):
    server = own(GermanPostgres(code))
    url = f"postgresql://me@127.0.0.1:{server.port}/shop?sslmode=disable&gssencmode=disable"
    message = make_gateway(postgres=url).command("install").stderr
    assert ("refused the login" in message, "Verbindung abgelehnt" in message) == (is_refusal, True)
