"""What scenarios share: the settings, PostgreSQL, Redis, and the split of the cores."""

import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from testbed import Authority, Database, Gateway, Postgres, Redis
from testbed.process import Resource


@dataclass(frozen=True)
class Settings:
    seconds: int = 3
    rounds: int = 3
    connections: int = 256
    products: int = 1_000_000
    many_connections: int = 10_000
    keys: Sequence[int] = (1_000_000, 5_000_000)
    replicas: Sequence[int] = (1, 3, 10)
    peers: Sequence[str] = ("nginx", "nginx-lua", "varnish", "haproxy")


class Lab(Resource):
    """Whatever is measured runs on the first core, by the prefix `pinned`. Everything else shares the others."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.cores = sorted(os.sched_getaffinity(0))
        if len(self.cores) < 2:
            raise SystemExit("The benchmarks need two cores.")
        self.pinned = ["taskset", "--cpu-list", str(self.cores[0])]
        os.sched_setaffinity(0, self.cores[1:])
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        with self._closing_on_error():
            self.postgres = self.enter_context(
                Postgres({"shared_buffers": "512MB", "max_wal_size": "4GB", "wal_level": "replica"})
            )
            self.redis = self.enter_context(Redis())
            self.authority = self.enter_context(Authority())

    @contextmanager
    def database(self) -> Iterator[Database]:
        """An empty database, and an empty Redis."""
        self.redis.command("FLUSHALL")
        created = self.postgres.create_database()
        try:
            yield created
        finally:
            self.postgres.drop_database(created)

    def gateway(self, database: Database, config: dict[str, Any]) -> Gateway:
        """Installed, but not started. With more than one thread it gets a core for each, as far as there are any."""
        config = {"postgres": database.url, "redis": self.redis.url, "threads": 1, **config}
        cores = ",".join(map(str, self.cores[: config["threads"]]))
        tls = self.authority.client_context() if config.get("tls") else None
        gateway = Gateway(config, wrapper=["taskset", "--cpu-list", cores], tls=tls)
        gateway.install()
        return gateway
