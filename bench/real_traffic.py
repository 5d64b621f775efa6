"""Hits and outdated answers on a mix of real clients, beside nginx and Varnish that are tuned for that mix."""

import gzip
import json
import math
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.lab import Lab
from bench.results import ANSWERS, PROXY, RIGHT, Row, Table
from bench.shop import CONFIGS
from bench.visitors import SESSION_COOKIE, Visit, Visitors
from testbed import Client, Database, Gateway, Origin, Process, Reply, Request, Response, free_port
from testbed.process import LOOPBACK, Resource, program
from testbed.products import ROUTE, create_products, read_product

PRODUCTS = 10_000
REQUESTS_PER_SECOND = 300
SALES_PER_REQUEST = 1 / 500  # each changes the product that was asked for
EDITS_PER_SECOND = 1  # the back office's, each to any product
OUTDATED_SHARE = 0.01
LONGEST_LIFETIME_S = 60  # bloomgate's default, which the peers get too while nothing is written
DEFAULTS = {
    "ignore_headers": ["X-App-*", "Accept", "Accept-Language", "CF-IPCountry"],
    "ignore_cookies": ["ab_*"],
    "ignore_params": ["ref"],
}

# When an entry that is filled at some time expires, given its lifetime.
Expiry = Callable[[float, float], float]
# Each peer's rule, and the step of its lifetimes. nginx keeps an entry to the end of a whole second.
PEERS: dict[str, tuple[Expiry, float]] = {
    "nginx": (lambda now, lifetime: math.floor(now) + lifetime + 1, 1),
    "varnish": (lambda now, lifetime: now + lifetime, 0.1),
}


@dataclass(frozen=True)
class Step:
    """A request, and the products that are written after it."""

    second: float
    product: int
    visit: Visit
    written: Sequence[int]


def make_steps(seconds: int, *, with_writes: bool) -> list[Step]:
    """The same in every run. The nth product is asked for in proportion to 1/n."""
    chance = random.Random(1)
    visitors, products = Visitors(chance), range(1, PRODUCTS + 1)
    asked = chance.choices(products, [1 / n for n in products], k=seconds * REQUESTS_PER_SECOND)
    steps = []
    for number, product in enumerate(asked):
        shares = {product: SALES_PER_REQUEST, chance.choice(products): EDITS_PER_SECOND / REQUESTS_PER_SECOND}
        written = [each for each, share in shares.items() if chance.random() < share and with_writes]
        steps.append(Step(number / REQUESTS_PER_SECOND, product, visitors.next(), written))
    return steps


def outdated_share(steps: Sequence[Step], expiry: Expiry, lifetime: float) -> float:
    """What a cache with one entry for each product would give."""
    expires: dict[int, float] = {}
    changed: set[int] = set()
    outdated = 0
    for step in steps:
        if not step.visit.user:
            if step.second >= expires.get(step.product, 0):
                expires[step.product] = expiry(step.second, lifetime)
                changed.discard(step.product)
            outdated += step.product in changed
        changed.update(step.written)
    return outdated / len(steps)


def best_lifetime(steps: Sequence[Step], peer: str) -> float:
    """The longest that keeps the peer under OUTDATED_SHARE, chosen with a foresight that no operator has."""
    expiry, unit = PEERS[peer]
    lifetimes = [round(count * unit, 1) for count in range(round(LONGEST_LIFETIME_S / unit), 0, -1)]
    return next((each for each in lifetimes if outdated_share(steps, expiry, each) < OUTDATED_SHARE), unit)


class ShopOrigin(Origin):
    """Reads the primary, greets whoever is logged in, compresses, and says what Django would of `Vary`."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, record=False)
        self.database = database
        self.targets: list[str] = []

    def product(self, request: Request, headers: object = ()) -> Reply:
        self.targets.append(request.target)
        key = re.fullmatch(r"/products/([0-9]+)", request.path)
        found = key and read_product(self.database, int(key[1]))
        if not found:
            return Reply(404, {"error": "not found"})
        session = re.search(rf"\b{SESSION_COOKIE}=(\w+)", request.headers.get("Cookie"))
        body = json.dumps({"product": found, "user": session[1] if session else "", "text": "x" * 1000}).encode()
        fields = {"Content-Type": "application/json", "Vary": "Accept, Accept-Encoding, Cookie"}
        if "gzip" in request.headers.get("Accept-Encoding"):
            return Reply(200, gzip.compress(body, 1, mtime=0), {**fields, "Content-Encoding": "gzip"})
        return Reply(200, body, fields)


@dataclass
class Contender:
    name: str
    lifetime: float
    origin: ShopOrigin
    client: Client
    gateway: Gateway | None = None
    hits: int = 0
    outdated: int = 0
    faults: list[str] = field(default_factory=list)

    def judge(self, step: Step, response: Response, price: int) -> None:
        is_compressed = response.headers.get("Content-Encoding") == "gzip"
        if response.status != 200 or (is_compressed and "gzip" not in step.visit.headers.get("Accept-Encoding", "")):
            self.faults.append(f"product {step.product} got {response.status} {response.body[:60]!r}")
            return
        answer = json.loads(gzip.decompress(response.body) if is_compressed else response.body)
        if (answer["product"]["id"], answer["user"]) != (step.product, step.visit.user):
            self.faults.append(f"product {step.product} got another's answer")
        self.outdated += answer["product"]["price"] != price
        self.hits += response.detail in ("memory", "redis") or response.headers.get("X-Cache") == "HIT"

    def row(self, requests: int) -> Row:
        if self.gateway and self.outdated:
            self.faults.append(f"{self.outdated} outdated")
        if self.gateway and (why := self.gateway.route_status().get("why_not_storing")):
            self.faults.append(f"it stopped storing: {why[:60]}")
        return {
            PROXY: self.name,
            "lifetime s": self.lifetime,
            "hits %": 100 * self.hits / requests,
            "origin requests": len(self.origin.targets),
            "outdated": self.outdated,
            "outdated %": 100 * self.outdated / requests,
            ANSWERS: self.faults[0] if self.faults else RIGHT,
        }


class Trial(Resource):
    """Empty caches, each before an origin of its own, on one database."""

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self._lab = lab
        self._contenders: list[Contender] = []
        with self._closing_on_error():
            self._database = self.enter_context(lab.database())
            create_products(self._database, PRODUCTS)

    def add_bloomgate(self, name: str, defaults: dict[str, Any] | None) -> None:
        origin = self.enter_context(ShopOrigin(self._database))
        routes = [{**ROUTE, "depends_on": [], "settle_ms": 0}]
        config = {"upstream": origin.url, "trusted_proxies": [LOOPBACK], "defaults": defaults, "routes": routes}
        gateway = self.enter_context(self._lab.gateway(self._database, config))
        gateway.start()
        gateway.wait_until_protecting()
        client = self.enter_context(gateway.connect())
        self._contenders.append(Contender(name, LONGEST_LIFETIME_S, origin, client, gateway))

    def add_peer(self, name: str, lifetime: float) -> None:
        origin, port = self.enter_context(ShopOrigin(self._database)), free_port()
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bloomgate-", dir="/dev/shm")))
        home.chmod(0o755)  # nginx's workers drop root
        config = home / {"nginx": "nginx-tuned.conf", "varnish": "varnish-tuned.vcl"}[name]
        text = (CONFIGS / config.name).read_text()
        config.write_text(text.replace("@{port}", str(port)).replace("@{origin_port}", str(origin.port)))
        (home / "lifetime.conf").write_text(f"proxy_cache_valid 200 {lifetime:.0f}s;\n")
        words = {
            "nginx": f"nginx -e stderr -p {home} -c {config}",
            "varnish": f"varnishd -F -j none -T none -n {home}/state -a {LOOPBACK}:{port} -f {config} -s malloc,256m"
            f" -p default_ttl={lifetime} -p default_grace=0",
        }[name].split()
        process = self.enter_context(Process([*self._lab.pinned, program(words[0]), *words[1:]], home / "log"))
        process.wait_for_port(port)
        client = self.enter_context(Client(port))
        client.get("/")  # Varnish listens before it serves
        origin.targets.clear()
        self._contenders.append(Contender(name, lifetime, origin, client))

    def run(self, steps: Sequence[Step], title: str) -> Table:
        """Each request goes to all at once, and no write overlaps a request, so only one answer is up to date."""
        prices = {key: price for key, price in self._database.execute("SELECT id, price FROM products")}
        time.sleep(-time.time() % 1)  # nginx's seconds are then those of the steps
        began = time.monotonic()
        for step in steps:
            time.sleep(max(0, began + step.second - time.monotonic()))
            for each in self._contenders:
                each.client.send_request("GET", f"/products/{step.product}{step.visit.query}", step.visit.headers)
            for each in self._contenders:
                each.judge(step, each.client.read_response(), prices[step.product])
            for product in step.written:
                self._database.execute("UPDATE products SET price = price + 1 WHERE id = %s", product)
                prices[product] += 1
        writes, seconds = sum(len(step.written) for step in steps), time.monotonic() - began
        rows = [each.row(len(steps)) for each in self._contenders]
        if fewest := min((int(row["origin requests"]) for row in rows if row[PROXY] in PEERS), default=0):
            for row in rows:
                row["to best peer"] = int(row["origin requests"]) / fewest
        return Table(f"{title}: {len(steps):,} requests and {writes} writes in {seconds:.0f} s", rows)


def real_traffic(lab: Lab) -> Iterator[Table]:
    """Browsers, apps and servers beside a tuned nginx and Varnish: hits, origin requests and outdated answers."""
    # By default the run with writes lasts as long as bloomgate's entries, so that it pays for each of them once.
    for title, seconds, with_writes in (("real traffic", 8, False), ("real traffic with writes", 20, True)):
        steps = make_steps(seconds * lab.settings.seconds, with_writes=with_writes)
        with Trial(lab) as trial:
            trial.add_bloomgate("bloomgate", DEFAULTS)
            if not with_writes:
                trial.add_bloomgate("bloomgate, no defaults", None)
            for peer in PEERS:
                if peer in lab.settings.peers:
                    trial.add_peer(peer, best_lifetime(steps, peer))
            yield trial.run(steps, title)
