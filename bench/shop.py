"""A table of products, an origin that serves them, and the proxies that can stand before it."""

import random
import ssl
import string
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.lab import Lab
from testbed import Gateway, Process, free_port
from testbed.gateway import binary
from testbed.process import LOOPBACK, Resource, is_listening, program
from testbed.products import ROUTE

CONFIGS = Path(__file__).parent / "peers"
FLOOR = "floor"  # answers 404 to anything, so it is a yardstick and no peer


@dataclass(frozen=True)
class KeyKind:
    sql: str  # the key of product n
    absent: Callable[[], str]
    route: dict[str, Any]


KEY_KINDS = {
    "integer": KeyKind("n::bigint", lambda: str(random.randrange(10**9, 2 * 10**9)), {}),
    "uuid": KeyKind("md5(n::text)::uuid", lambda: str(uuid.UUID(int=random.getrandbits(128))), {}),
    "text": KeyKind(
        "'blue-enamel-teapot-' || n",
        lambda: f"blue-enamel-teapot-{random.randrange(10**9, 2 * 10**9)}",
        {"pattern": "[a-z0-9-]+", "except": []},
    ),
}


@dataclass
class Proxy:
    name: str
    port: int
    process: Process
    tls: ssl.SSLContext | None
    http2_port: int | None = field(default=None, kw_only=True)  # if `port` does not serve HTTP/2 too

    def database_clock(self) -> Callable[[], float]:
        """Reads PostgreSQL's CPU time for this proxy's work."""
        return lambda: 0.0


@dataclass
class Bloomgate(Proxy):
    gateway: Gateway
    lab: Lab

    def database_clock(self) -> Callable[[], float]:
        return self.lab.database_clock(self.gateway)


class _Template(string.Template):
    delimiter = "@"  # nginx has its own use for $


class Shop(Resource):
    def __init__(self, lab: Lab, *, key_kind: str = "integer", body_bytes: int = 540, tls: bool = False) -> None:
        super().__init__()
        self.lab = lab
        self.kind = KEY_KINDS[key_kind]
        self.padding = max(0, body_bytes - 32)
        self._tls = tls
        self._gateways = 0
        self._http2_ports: defaultdict[str, int] = defaultdict(free_port)
        with self._closing_on_error():
            # In memory, so that nginx's cache is not at a disadvantage.
            self._directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bloomgate-", dir="/dev/shm")))
            self._directory.chmod(0o755)  # nginx's workers drop root
            self.database = self.enter_context(lab.database())
            self._create_products()
            self._identity = lab.authority.issue()
            self._pem = self._directory / "identity.pem"
            self._pem.touch(0o600)
            self._pem.write_text(self._identity.certificate.read_text() + self._identity.key.read_text())
            self._origin_port = free_port()
            self._start("origin", self._origin_port, [])

    def peer(self, name: str) -> Proxy:
        port = free_port()
        process = self._start(name, port, self.lab.pinned)
        tls = self.lab.authority.client_context() if self._tls else None
        return Proxy(name, port, process, tls, http2_port=self._http2_ports[name] if "nginx" in name else None)

    def bloomgate(
        self,
        name: str = "bloomgate",
        route: dict[str, Any] | None = None,
        other_routes: Sequence[dict[str, Any]] = (),
        **settings: Any,
    ) -> Bloomgate:
        """A protecting gateway with the defaults but for those given, and a Redis database of its own."""
        self._gateways += 1
        main = {**ROUTE, **self.kind.route, **(route or {})}
        config = {
            "upstream": f"http://{LOOPBACK}:{self._origin_port}",
            "redis": f"{self.lab.redis.url}/{self._gateways % 15 + 1}",
            "tls": self._identity.config if self._tls else None,
            "routes": [*({**main, **other} for other in other_routes), main],
            **settings,
        }
        gateway = self.enter_context(self.lab.gateway(self.database, config))
        gateway.start()
        gateway.wait_until_protecting(600)
        gateway.learn_404(f"/products/{self.kind.absent()}", route=-1)
        return Bloomgate(name, gateway.port, gateway.process, gateway.tls, gateway, self.lab)

    def _create_products(self) -> None:
        rows = f"SELECT {self.kind.sql} AS id, n AS price FROM generate_series(1, %s) n"
        self.database.execute(f"CREATE TABLE products AS {rows}", self.lab.settings.products)
        self.database.execute("ALTER TABLE products ADD PRIMARY KEY (id)")
        self.database.execute("VACUUM (FREEZE, ANALYZE) products")
        self.keys = [row[0] for row in self.database.execute("SELECT id::text FROM products ORDER BY price")]
        (self._directory / "keys").write_text("\n".join(self.keys) + "\n")

    def _start(self, name: str, port: int, prefix: list[str]) -> Process:
        home = self._directory / name
        home.mkdir()
        values = {
            "port": port,
            "http2_port": self._http2_ports[name],
            "origin_port": self._origin_port,
            "redis_port": self.lab.redis.port,
            "keys": self._directory / "keys",
            "key_count": len(self.keys),
            "dictionary_kb": 1024 + len(self.keys) // 6,
            "padding": self.padding,
            "sendfile": "on" if self.padding > 65_536 else "off",  # whichever is faster for nginx
            "pem": self._pem,
            "nginx_tls": "ssl" if self._tls else "",
            "haproxy_tls": f"ssl crt {self._pem} alpn h2,http/1.1" if self._tls else "",
        }
        for config in CONFIGS.iterdir():
            (home / config.name).write_text(_Template(config.read_text()).substitute(values))
        words = {
            "varnish": f"varnishd -F -j none -T none -n {home}/state -a {LOOPBACK}:{port} -f {home}/varnish.vcl"
            " -s malloc,256m -p thread_pools=1 -p thread_pool_min=300"
            " -p timeout_linger=60 -p timeout_idle=120",  # or it would park and wake its threads between turns
            "haproxy": "haproxy -db -f haproxy.cfg",
            FLOOR: f"{binary().parent}/bench/floor/bench_floor {port}",
        }.get(name, f"nginx -e stderr -p {home} -c {home}/{name}.conf").split()
        process = self.enter_context(Process([*prefix, program(words[0]), *words[1:]], home / "log"))
        process.wait_until(lambda: is_listening(port), "listening", timeout=600)
        return process
