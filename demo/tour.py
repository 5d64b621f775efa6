"""Shows each stage at work, and fails if an answer is not the one that it announces."""

import json
import random
import textwrap
import time

from testbed import Gateway, Response
from testbed.client import get_many

FLOOD_SIZE = 100_000


class Tour:
    def __init__(self, gateway: Gateway, headers: dict[str, str], products: int) -> None:
        self._gateway = gateway
        self._headers = headers
        self._products = products

    def run(self) -> None:
        print("\nA product comes from the API once, then from the cache.")
        self._read(42, 200, "origin")
        self._read(42, 200, "memory")

        self._joins()

        print("\nThe filter rejects an ID that does not exist.")
        new = self._rejected_key()
        self._read(new, 404, "filter")

        print("\nOnce created, it can be read at once.")
        self._write("POST", "/products", {"id": new, "name": "Teapot", "price": 25})
        self._read(new, 200, "origin", price=25)

        print("\nA new price replaces the cached one at once.")
        self._write("PATCH", f"/products/{new}", {"price": 30})
        self._read(new, 200, "origin", price=30)

        print("\nA hidden product passes the filter. PostgreSQL is asked once, and a null entry answers after that.")
        self._write("PATCH", "/products/7", {"hidden": True})
        self._read(7, 404, "postgres")
        self._read(7, 404, "null")

        print("\nA deleted product costs one lookup too, and on a route without `where` it leaves a lasting tombstone.")
        self._write("DELETE", f"/products/{new}")
        self._read(new, 404, "postgres", route="archive")
        self._read(new, 404, "tombstone", route="archive")

        self._flood()

    def _joins(self) -> None:
        print("\nA product shows its brand and its tags. Products 42 and 52 are of brand 3, and 43 is of brand 4.")
        self._read(52, 200, "origin")
        self._read(43, 200, "origin")
        print("\nThe list of brands is cached too.")
        self._expect("/brands", 200, "origin")
        self._expect("/brands", 200, "memory")

        print("\nRenaming brand 3 reaches its products and the list at once. Other products stay in the cache.")
        self._write("PATCH", "/brands/3", {"name": "Acme"})
        self._read(42, 200, "origin", brand="Acme")
        self._read(52, 200, "origin", brand="Acme")
        self._read(43, 200, "memory", brand="Brand 4")
        if {"id": 3, "name": "Acme"} not in self._expect("/brands", 200, "origin").json():
            raise SystemExit("That should have listed the new name.")

    def _rejected_key(self) -> int:
        """An absent key that is not one of the filter's rare false positives."""
        keys = [self._products * 2 + offset for offset in range(10)]
        results = self._gateway.post("/keys/check", {"key_set": "products", "keys": keys})["results"]
        return keys[list(results).index("absent")]

    def _read(self, key: int, status: int, detail: str, route: str = "products", **fields: object) -> None:
        response = self._expect(f"/{route}/{key}", status, detail)
        if any(response.json()[name] != value for name, value in fields.items()):
            raise SystemExit(f"That should have had {fields}.")

    def _expect(self, path: str, status: int, detail: str) -> Response:
        response = self._send("GET", path)
        if (response.status, response.detail) != (status, detail):
            raise SystemExit(f"That should have been {status} with detail={detail}.")
        return response

    def _write(self, method: str, path: str, fields: object = None) -> None:
        if self._send(method, path, json.dumps(fields).encode() if fields else None).status >= 300:
            raise SystemExit("That should have succeeded.")

    def _send(self, method: str, path: str, body: bytes | None = None) -> Response:
        response = self._gateway.request(method, path, self._headers, body)
        stage = response.detail and f"detail={response.detail}"
        text = textwrap.shorten(response.text, 100, placeholder=" ...")
        print(f"  {method:7}{path:19}{response.status}  {stage:18}{text}")
        return response

    def _flood(self) -> None:
        print(f"\nA flood of {FLOOD_SIZE:,} absent IDs:", flush=True)
        keys = random.sample(range(self._products * 3, 10**12), FLOOD_SIZE)
        self._gateway.reset_counters()
        started = time.monotonic()
        responses = get_many(self._gateway.port, [f"/products/{key}" for key in keys], self._headers)
        not_found = sum(response.status == 404 for response in responses)
        seconds = time.monotonic() - started
        events = self._gateway.events()
        print(f"  {not_found:7,} got 404, in {seconds:.1f} s from a Python client")
        print(f"  {self._gateway.outcomes()['filter']:7,} were stopped by the filter")
        print(f"  {events['redis_read']:7,} reached Redis")
        print(f"  {events['postgres_lookup']:7,} reached PostgreSQL")
        print(f"  {events['origin_request']:7,} reached the API, besides {events['probe']} of the gateway's own probes")
        if not_found != FLOOD_SIZE:
            raise SystemExit("All of them should have got 404.")
