"""What floods cost real clients, before an origin of four workers that take 10 ms for each request."""

import itertools
import re
import socket
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median
from urllib.parse import quote, unquote

from bench.crowd import Ask, Crowd, send
from bench.lab import Lab
from bench.results import ANSWERS, RIGHT, Row, Table
from testbed import Database, Gateway, Origin, Reply, Request
from testbed.process import LOOPBACK, Resource
from testbed.products import ROUTE, create_products

WORKERS, WORK_S = 4, 0.01
FLOOD_RATE = 1000  # 2.5 times what the origin can answer
REAL_RATE = 10
ADDRESSES = (1, 10_000)
ROWS = 10_000
ABSENT_FROM = 10**9
SLOW_PATH = f"/products/{ROWS}"
REFUSED = 503
ROUTES = [
    ROUTE,
    {**ROUTE, "path": "/items/{id}/"},
    {"path": "/users/{email}", "table": "users", "column": "email", "pattern": ".+", "except": []},
    {"path": "/pages/{slug}", "table": "pages", "column": "slug", "pattern": ".+", "except": []},
]
SCHEMA = f"""
CREATE TABLE users (email text PRIMARY KEY);
CREATE TABLE pages (slug text PRIMARY KEY);
INSERT INTO users SELECT 'user.' || n || '@shop.test' FROM generate_series(1, {ROWS}) n;
INSERT INTO pages SELECT stem || n FROM generate_series(1, {ROWS}) n, unnest('{{café-,node.js-,plain-}}'::text[]) stem
"""
_SERVED = re.compile(
    r"/products/(\d+)(?:-teapot|/reviews)?|/items/(\d+)/|/users/user\.(\d+)@shop\.test"
    r"|/pages/(?:café|node\.js|plain)-(\d+)"
)


@dataclass(frozen=True)
class Flood:
    """Real clients ask for what is most like the flood, and each time for another row, so that no cache helps them."""

    name: str
    target: Callable[[int], str]
    real_target: str = "/products/{}"
    method: str = "GET"
    status: int = 404
    real_status: int = 200
    rate: int = FLOOD_RATE
    varies_host: bool = False


ABSENT_IDS = Flood("absent IDs", lambda n: f"/products/{ABSENT_FROM + n}")
ABSENT_EMAILS = Flood("absent e-mail addresses", lambda n: f"/users/nobody.{n}@shop.test", "/users/user.{}@shop.test")
FLOODS = (
    ABSENT_IDS,
    ABSENT_EMAILS,
    Flood("UUIDs for integers", lambda _: f"/products/{uuid.uuid4()}"),
    Flood("7-x1, 7-x2...", lambda n: f"/products/7-x{n}", "/products/{}-teapot"),
    Flood("reviews of absent IDs", lambda n: f"/products/{ABSENT_FROM + n}/reviews", "/products/{}/reviews"),
    replace(ABSENT_IDS, name="DELETE on absent IDs", method="DELETE"),
    Flood("a missing slash", lambda n: f"/items/{ABSENT_FROM + n}", "/items/{}", status=301, real_status=301),
)


class SmallOrigin(Origin):
    """Requests queue for a worker in their order of arrival. It reads no database, so it outlasts PostgreSQL."""

    def __init__(self, *, needs_login: bool, rows: int, slow_seconds: float) -> None:
        self._workers = ThreadPoolExecutor(WORKERS)
        self._needs_login, self._rows, self._slow_seconds = needs_login, rows, slow_seconds
        self.from_flood: list[str] = []
        super().__init__(record=False)
        self.callback(lambda: self._workers.shutdown(wait=False))

    def product(self, request: Request, headers: object = ()) -> Reply:
        if request.headers.get("User-Agent") == "flood":
            self.from_flood.append(request.target)
        self._workers.submit(time.sleep, self._slow_seconds if request.path == SLOW_PATH else WORK_S).result()
        if re.fullmatch(r"/items/\d+", request.path):
            return Reply(301, "", {"Location": f"{request.path}/"})
        if self._needs_login and "Authorization" not in request.headers:
            return Reply(401, {"error": "log in"}, {"WWW-Authenticate": "Bearer"})
        served = _SERVED.fullmatch(unquote(request.path))
        exists = served and 1 <= int(served[served.lastindex or 0]) <= self._rows
        return Reply(200, {"path": request.path}) if exists else Reply(404, {"error": "not found"})


def _address(first: int, number: int) -> str:
    """A public address, each in a /24 of its own. It is only ever a header's value."""
    return f"{first}.{number // 256 % 256}.{number % 256}.7"


def _faults(crowd: Crowd, expected: int) -> list[str]:
    wrong = Counter(status for status in crowd.statuses if status not in (expected, REFUSED))
    return [f"{count} got {status or 'nothing'} for {expected}" for status, count in wrong.items()]


class Site(Resource):
    """A new origin and a new gateway, not yet started, so that no flood inherits another's state."""

    def __init__(
        self, lab: Lab, database: Database, *, login: bool = False, rows: int = ROWS, slow_seconds: float = WORK_S
    ) -> None:
        super().__init__()
        self._login = {"Authorization": "Bearer valid"} if login else {}
        self._keys = itertools.count(10)
        with self._closing_on_error():
            self.origin = self.enter_context(SmallOrigin(needs_login=login, rows=rows, slow_seconds=slow_seconds))
            config = {"upstream": self.origin.url, "redis": None, "trusted_proxies": [LOOPBACK], "routes": ROUTES}
            self.gateway: Gateway = self.enter_context(lab.gateway(database, config))

    def start(self) -> None:
        self.gateway.start()
        self.gateway.wait_until_protecting()

    def quiet_ms(self, flood: Flood) -> float:
        regular = replace(self._real(flood, lambda _: _address(11, 0)), per_second=40)
        send(self.gateway.port, 0.25, [regular])
        return median(regular.latencies_ms)

    def measure(self, flood: Flood, addresses: int, seconds: float, quiet_ms: float) -> Row:
        def ask(number: int) -> Ask:
            headers = {"User-Agent": "flood", "X-Forwarded-For": _address(13, number % addresses), **self._login}
            if flood.varies_host:
                headers["Host"] = f"h{number}.shop.test"
            return Ask(flood.method, flood.target(number), headers)

        flooders = Crowd(ask, flood.rate)
        regular, newcomers = self._real(flood, lambda _: _address(11, 0)), self._real(flood, lambda n: _address(12, n))
        reached_before = len(self.origin.from_flood)
        send(self.gateway.port, seconds, [regular, newcomers], [flooders])
        medians = [median(crowd.latencies_ms) for crowd in (regular, newcomers)]
        faults = _faults(flooders, flood.status)
        faults += _faults(regular, flood.real_status) + _faults(newcomers, flood.real_status)
        return {
            "flood": flood.name,
            "addresses": min(addresses, flooders.sent),
            "sent/s": flooders.sent / flooders.seconds,
            "% to origin": 100 * (len(self.origin.from_flood) - reached_before) / flooders.sent,
            "% answered": 100 * flooders.statuses.count(flood.status) / flooders.sent,
            "real asked": regular.sent + newcomers.sent,
            "real refused": (regular.statuses + newcomers.statuses).count(REFUSED),
            "quiet ms": quiet_ms,
            "regular ms": medians[0],
            "newcomer ms": medians[1],
            "slowest ms": max(regular.latencies_ms + newcomers.latencies_ms),
            "to quiet": max(medians) / quiet_ms,
            ANSWERS: faults[0] if faults else RIGHT,
        }

    def _real(self, flood: Flood, address: Callable[[int], str]) -> Crowd:
        def ask(number: int) -> Ask:
            headers = {"X-Forwarded-For": address(number), **self._login}
            return Ask(flood.method, flood.real_target.format(next(self._keys)), headers)

        return Crowd(ask, REAL_RATE)


@contextmanager
def site_database(lab: Lab, products: int = ROWS) -> Iterator[Database]:
    with lab.database() as database:
        create_products(database, products)
        database.execute(SCHEMA)
        yield database


def _flood_table(lab: Lab, title: str, *, login: bool) -> Table:
    seconds = lab.settings.seconds
    runs = [(flood, addresses, seconds) for flood in FLOODS for addresses in ADDRESSES]
    # In the short floods each request comes from a new address. By default this one is long enough to use them all.
    runs.append((replace(ABSENT_EMAILS, name="e-mail addresses, for longer"), max(ADDRESSES), 4 * seconds))
    table = Table(title)
    with site_database(lab) as database:
        for flood, addresses, length in runs:
            with Site(lab, database, login=login) as site:
                site.start()
                table.rows.append(site.measure(flood, addresses, length, site.quiet_ms(flood)))
    return table


def floods(lab: Lab) -> Iterator[Table]:
    """Seven floods, from one address and from many, before a small origin: what they cost real clients."""
    yield _flood_table(lab, f"floods of {FLOOD_RATE:,} a second", login=False)


def login_floods(lab: Lab) -> Iterator[Table]:
    """The same floods on routes behind a login, which the flood has too."""
    yield _flood_table(lab, f"floods of {FLOOD_RATE:,} a second, behind a login", login=True)


def _burst(site: Site, name: str, targets: Sequence[str], seconds: float) -> Row:
    """Real clients that all come within `seconds`, while another asks on another route."""
    crowd = Crowd(lambda n: Ask("GET", targets[n], {"X-Forwarded-For": _address(12, n)}), len(targets) / seconds)
    other = Crowd(lambda n: Ask("GET", f"/items/{n + 1}/", {"X-Forwarded-For": _address(11, 0)}), 4 * REAL_RATE)
    send(site.gateway.port, seconds, [crowd, other])
    faults = _faults(crowd, 200) + _faults(other, 200)
    return {
        "clients": name,
        "real asked": crowd.sent + other.sent,
        "real refused": (crowd.statuses + other.statuses).count(REFUSED),
        "another route ms": median(other.latencies_ms),
        ANSWERS: faults[0] if faults else RIGHT,
    }


def flood_cases(lab: Lab) -> Iterator[Table]:
    """Floods while a replica starts, keys load or PostgreSQL is down, and crowds that are no flood."""
    seconds, keys = lab.settings.seconds, max(*lab.settings.keys, ROWS)
    crowds, table = Table("crowds of real clients"), Table("floods at awkward moments")
    with site_database(lab) as database:
        with Site(lab, database, slow_seconds=2) as site:
            site.start()
            quiet_ms = site.quiet_ms(ABSENT_IDS)  # also for the gateways that are flooded from their start
            slugs = [quote(f"/pages/{stem}-{n}") for n in range(1, 51) for stem in ("café", "node.js")]
            crowds.rows.append(_burst(site, "100 on slugs with accents or dots", slugs, 0.125))
            crowds.rows.append(_burst(site, "1,200 on one ID that takes 2 s", [SLOW_PATH] * 1200, 1.5))
        yield crowds
        bearable = replace(ABSENT_EMAILS, name="300 e-mail addresses a second", rate=300)
        hosts = replace(ABSENT_IDS, name="random Hosts, a new replica", varies_host=True)
        mistaken = replace(hosts, name="random Hosts, real 404s", real_target="/products/999999{}", real_status=404)
        for addresses in ADDRESSES:
            for flood in (bearable, hosts, mistaken):
                with Site(lab, database) as site:
                    site.start()
                    table.rows.append(site.measure(flood, addresses, seconds, quiet_ms))
            with Site(lab, database) as site, socket.socket() as closed:
                closed.bind((LOOPBACK, 0))
                site.gateway.write_config(postgres=database.url_for(port=closed.getsockname()[1]))
                site.gateway.start()
                flood = replace(ABSENT_IDS, name="absent IDs, PostgreSQL down")
                table.rows.append(site.measure(flood, addresses, seconds, quiet_ms))
    with site_database(lab, keys) as database:
        for addresses in ADDRESSES:
            with Site(lab, database, rows=keys) as site:
                site.gateway.start()
                flood = replace(ABSENT_IDS, name=f"absent IDs, {keys:,} keys load")
                table.rows.append(site.measure(flood, addresses, seconds, quiet_ms))
    table.rows.sort(key=lambda row: str(row["flood"]))
    yield table
