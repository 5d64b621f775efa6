"""What a compressed hit costs, with bodies that compress about as well as a real API's."""

import gzip
import json
import random
import string
from collections.abc import Iterator

from bench import traffic
from bench.comparison import Tally, run_round, tabulate
from bench.lab import Lab
from bench.load import TARGETS_PER_SECOND, Judge
from bench.results import Table
from bench.shop import Shop
from testbed import Process, Response

BODY_BYTES = 20_000
HEADERS = {**traffic.CURL_HEADERS, "Accept-Encoding": "gzip"}


def _product(target: str, words: list[str]) -> bytes:
    """A product with as many reviews as make it BODY_BYTES long."""
    reviews: list[dict[str, object]] = []
    size = 0
    while size < BODY_BYTES:
        text = " ".join(random.choices(words, k=12))
        reviews.append({"id": random.randrange(10**6), "stars": random.randint(1, 5), "verified": True, "text": text})
        size += len(json.dumps(reviews[-1])) + 2
    return json.dumps({"url": target, "reviews": reviews}).encode()


class _ReviewShop(Shop):
    """Its origin serves `documents`, which are the hot products."""

    def _start(self, name: str, port: int, prefix: list[str]) -> Process:
        if name != "origin":
            return super()._start(name, port, prefix)
        words = ["".join(random.choices(string.ascii_lowercase, k=random.randint(2, 9))) for _ in range(300)]
        self.documents = {target: _product(target, words) for target in traffic.hot_set(self)}
        root = self._directory / "documents"
        (root / "products").mkdir(parents=True)
        for target, document in self.documents.items():
            (root / target.removeprefix("/")).write_bytes(document)
        (root / "other").write_bytes(_product("", words))  # for the gateway's probes, which ask for any product
        return super()._start("origin-files", port, prefix)


class _GzipJudge(Judge):
    def __init__(self, shop: _ReviewShop) -> None:
        super().__init__(shop, HEADERS)
        self._documents = shop.documents

    def _is_right(self, target: str, response: Response) -> bool:
        is_zipped = response.status == 200 and response.headers.get("Content-Encoding") == "gzip"
        return is_zipped and gzip.decompress(response.body) == self._documents[target]


def compressed_hits(lab: Lab) -> Iterator[Table]:
    """Hot IDs with 20 KB of JSON for clients that accept gzip, against nginx's cache with gzip on."""
    with _ReviewShop(lab, body_bytes=BODY_BYTES) as shop:
        ours = shop.bloomgate(route={"compress": True})
        judge, tallies = _GzipJudge(shop), [Tally(ours), Tally(shop.peer("nginx-gzip"))]
        for tally in tallies:  # this also fills the caches
            tally.verdicts.append(judge.sample(tally.proxy, traffic.hot_set(shop)))
        ours.gateway.reset_counters()
        for _ in range(lab.settings.rounds):
            run_round(lab, judge, tallies, traffic.hot(shop, TARGETS_PER_SECOND * lab.settings.seconds), HEADERS)
        yield tabulate("hot IDs, 20 KB of JSON, gzip", tallies)
