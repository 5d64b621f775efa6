"""The servers under test: two replicas, which reach PostgreSQL and a single Redis through relays."""

import re
from collections.abc import Iterator
from typing import Any

import psycopg2

from testbed import Database, Gateway, Origin, Postgres, Redis, Relay, Reply, Request
from testbed.history import joins
from testbed.history.model import ROUTES, STEADY_KEY
from testbed.history.writer import SCHEMA
from testbed.process import LOOPBACK, Resource
from testbed.redis_groups import Cluster, SentinelGroup

_QUERY = "SELECT json_build_object('id', id, 'price', price) FROM products WHERE id = {} LIMIT 1"
_ABSENT_KEYS = (-2, -3, -4)  # several, since one may be a false positive


class Site(Resource):
    def __init__(self, topology: str, max_staleness_ms: int, leave_out: str | None) -> None:
        super().__init__()
        with self._closing_on_error():
            self.postgres = self.enter_context(Postgres())
            self.database = self.postgres.create_database("shop")
            self.database.execute(SCHEMA)
            self.postgres_link = self.enter_context(Relay(self.postgres.port))
            self.origin = self.enter_context(Origin(record=False))
            self.origin.handle("*", self._serve, probes=True)
            config = {
                "upstream": self.origin.url,
                "postgres": self.database.url_for(port=self.postgres_link.port),
                "redis": self._start_redis(topology),
                "threads": 2,
                "debug_headers": True,
                "fence": {"polls_per_second": 400},  # what a relay in Python carries with ease
                "routes": [
                    {**route, "settle_ms": 0, "max_staleness_ms": max_staleness_ms} for route in _routes(leave_out)
                ],
            }
            # Without a memory tier, every hit of the second comes from Redis.
            self.replicas = [self.enter_context(Gateway({**config, "cache": c})) for c in (None, {"memory_mb": 0})]
            self.replicas[0].install()
            for replica in self.replicas:
                replica.start()

    def primary(self) -> Database:
        return self.database

    def redis_master(self) -> Redis:
        return self.redis if isinstance(self.redis, Redis) else self.redis.master()

    def switch_to(self, promoted: Postgres) -> None:
        self.postgres, self.database = promoted, promoted.database(self.database.name)
        self.postgres_link.target_port = promoted.port

    def what_is_amiss(self) -> str:
        """Empty if, on every route with a key, on both replicas, the filter rejects and the cache hits."""
        for replica, tier in zip(self.replicas, ("memory", "redis"), strict=True):
            for route in (*ROUTES, *joins.ROUTES):
                steady_key = STEADY_KEY if route in ROUTES else joins.id_of(joins.STEADY_GROUP, 0)
                if all(replica.get(f"/{route}/{key}").detail != "filter" for key in _ABSENT_KEYS):
                    why_not = replica.route_status(route).get("why_not")
                    return f"port {replica.port} does not reject on /{route}: {why_not}"
                if all(replica.get(f"/{route}/{steady_key}").detail != tier for _ in range(2)):
                    return f"port {replica.port} has no hit from {tier} on /{route}"
        return ""

    def _start_redis(self, topology: str) -> object:
        self.redis: Redis | SentinelGroup | Cluster
        if topology == "single":
            single = self.redis = self.enter_context(Redis())
            self.redis_link = self.enter_context(Relay(single.port))
            return f"redis://{LOOPBACK}:{self.redis_link.port}"
        group = self.redis = SentinelGroup() if topology == "sentinel" else Cluster()
        self.enter_context(group)
        return group.config

    def _serve(self, request: Request) -> Reply:
        asked = re.fullmatch(r"/([a-z-]+)(?:/|\?group=)(-?[0-9]+)", request.target)
        if not asked:
            return Reply(404, {"error": "not found"})
        query = joins.ITEM_QUERY if asked[1] in joins.ROUTES else _QUERY
        try:
            found = self.database.value(
                joins.LIST_QUERY if asked[1] == joins.LIST else query.format("%s"), int(asked[2])
            )
        except psycopg2.Error:
            return Reply(503, {"error": "the database failed"})
        return Reply(404, {"error": "not found"}) if found is None else Reply(200, found)


def _routes(leave_out: str | None) -> Iterator[dict[str, Any]]:
    def keyed(name: str, table: str, source: str, query: str) -> dict[str, Any]:
        own_query = query.format("$1") if source == "postgres" else None
        path = f"/{name}/{{id}}"
        return {"name": name, "path": path, "table": table, "column": "id", "source": source, "query": own_query}

    def kept(dependencies: dict[str, dict[str, str]]) -> list[dict[str, str]]:
        return [entry for name, entry in dependencies.items() if name != leave_out]

    for name, (source, filter_kind) in ROUTES.items():
        yield {**keyed(name, "products", source, _QUERY), "filter": filter_kind}
    for name, source in joins.ROUTES.items():
        yield {**keyed(name, "items", source, joins.ITEM_QUERY), "depends_on": kept(joins.DEPENDENCIES)}
    yield {"name": joins.LIST, "path": f"/{joins.LIST}", "depends_on": kept(joins.LIST_DEPENDENCIES)}
