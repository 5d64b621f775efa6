"""What scenarios share: the settings, PostgreSQL, Redis, and the split of the cores."""

import itertools
import os
import resource
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed import Authority, Database, Gateway, Postgres, Process, Redis, scratch_directory
from testbed.postgres import postgres_program
from testbed.process import Resource

LONGEST_RUN_S = 6 * 3600


@dataclass(frozen=True)
class Settings:
    seconds: int = 3
    rounds: int = 3
    connections: int = 256
    commits: int = 2000
    products: int = 1_000_000
    many_connections: int = 10_000
    keys: Sequence[int] = (1_000_000, 5_000_000)
    replicas: Sequence[int] = (1, 3, 10)
    rates: Sequence[int] = (200, 1000, 10_000, 50_000)
    round_trips: Sequence[int] = (2, 130, 700)
    peers: Sequence[str] = ("nginx", "nginx-lua", "varnish", "haproxy")


class Lab(Resource):
    """Whatever is measured runs on the first core, by the prefix `pinned`. Everything else shares the others.

    PostgreSQL is busy: `settings.commits` times a second, a row is updated in a table that no gateway watches.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self._numbers = itertools.count(1)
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
            self._keep_busy()

    def _keep_busy(self) -> None:
        database = self.postgres.create_database("other_work")
        database.execute("CREATE TABLE counters AS SELECT generate_series(1, 1000) AS id, 0 AS value")
        database.execute("ALTER TABLE counters ADD PRIMARY KEY (id)")
        update = "\\set id random(1, 1000)\nUPDATE counters SET value = value + 1 WHERE id = :id"
        if self.settings.commits:
            self.enter_context(self.pgbench(database, update, self.settings.commits))

    @contextmanager
    def pgbench(self, database: Database, script: str, rate: int, clients: int = 2) -> Iterator[None]:
        """Runs a script as prepared statements, `rate` times a second, until the block ends."""
        with scratch_directory() as directory:
            (directory / "script.sql").write_text(script + ";\n")
            options = ["-n", "-Mprepared", "-fscript.sql", f"--client={clients}", f"--rate={rate}"]
            # After a stall it skips what is overdue, instead of catching up at full speed.
            limits = ["--latency-limit=100", f"--time={LONGEST_RUN_S}"]
            with Process([str(postgres_program("pgbench")), *options, *limits, database.url], directory / "log") as run:
                yield
                if run.exit_code is not None:
                    raise RuntimeError(f"pgbench stopped early:\n{run.log}")

    def backend_clock(self, condition: str, *parameters: object) -> Callable[[], float]:
        """Reads the CPU time of the backends that now meet a condition on pg_stat_activity."""
        rows = self.postgres.admin.execute(f"SELECT pid FROM pg_stat_activity WHERE {condition}", *parameters)
        seconds = {pid: 0.0 for (pid,) in rows}

        def read() -> float:
            for pid in seconds:
                with suppress(OSError):  # one that has ended counts as it was last read
                    seconds[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
            return sum(seconds.values())

        return read

    def database_clock(self, gateway: Gateway) -> Callable[[], float]:
        """Reads PostgreSQL's CPU time for the connections that this gateway has now."""
        return self.backend_clock("application_name = %s", gateway.config["postgres"].rpartition("=")[2])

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
        config["postgres"] += f"?application_name=bloomgate-{next(self._numbers)}"
        cores = ",".join(map(str, self.cores[: config["threads"]]))
        tls = self.authority.client_context() if config.get("tls") else None
        gateway = Gateway(config, wrapper=["taskset", "--cpu-list", cores], tls=tls)
        gateway.install()
        return gateway
