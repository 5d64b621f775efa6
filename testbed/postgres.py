"""A throwaway PostgreSQL server, and a handle on one database."""

import contextlib
import itertools
import os
import select
import signal
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psycopg2

from testbed.process import LOOPBACK, Process, Resource, free_port, run, scratch_directory, without_root

Connection = Any  # psycopg2 ships no types

DEFAULT_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "fsync": "off",  # a commit still survives the death of the server, though not of the machine
    "max_connections": "200",
    "max_prepared_transactions": "10",
    "wal_level": "logical",
}


def postgres_program(name: str) -> Path:
    """A program, such as pg_dump, from $BLOOMGATE_POSTGRES_BIN or else of the newest installed server."""
    if folder := os.environ.get("BLOOMGATE_POSTGRES_BIN"):
        return Path(folder) / name
    servers = list(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    if not servers:
        raise FileNotFoundError("the postgresql package is not installed")
    return max(servers, key=lambda path: float(path.parts[-3])).with_name(name)


class Database(Resource):
    """Runs statements, each in its own transaction, from any thread. For longer transactions use connect()."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self.name = url.rpartition("/")[2]
        self._idle: list[Connection] = []
        self._slots = threading.Semaphore(16)
        self.callback(self._idle.clear)

    def url_for(self, *, user: str = "postgres", port: int | None = None) -> str:
        """The same database as another role, or through a relay's port."""
        port = port or int(psycopg2.extensions.parse_dsn(self.url)["port"])
        return f"postgresql://{user}@{LOOPBACK}:{port}/{self.name}"

    def connect(self, *, autocommit: bool = False) -> Connection:
        connection = psycopg2.connect(self.url, connect_timeout=10)
        connection.autocommit = autocommit
        return connection

    def execute(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Returns the rows, if the last statement has any. Parameters are written %s."""
        with self._slots:
            connection = self._take()
            try:
                with connection.cursor() as cursor:
                    cursor.execute(sql, parameters or None)
                    return list(cursor) if cursor.description else []
            finally:
                if connection.info.transaction_status == psycopg2.extensions.TRANSACTION_STATUS_IDLE:
                    self._idle.append(connection)

    def value(self, sql: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(sql, *parameters)
        return rows[0][0] if rows else None

    def _take(self) -> Connection:
        with contextlib.suppress(IndexError):
            while True:
                connection = self._idle.pop()
                hung_up = select.poll()
                hung_up.register(connection, select.POLLIN)
                if not hung_up.poll(0):
                    return connection
        return self.connect(autocommit=True)


class Postgres(Resource):
    """A running server. Without a `password` it trusts every role on loopback."""

    def __init__(
        self,
        settings: Mapping[str, str] | None = None,
        *,
        password: str | None = None,
        standby_of: "Postgres | None" = None,
    ) -> None:
        super().__init__()
        self.port = free_port()
        self._settings = {**DEFAULT_SETTINGS, **(settings or {})}
        self._login = f"postgres:{password}" if password else "postgres"
        self._numbers = itertools.count(1)
        with self._closing_on_error():
            self.directory = self.enter_context(scratch_directory(unprivileged=True))
            self.admin = self.database("postgres")
            if standby_of:
                self._run("pg_basebackup", "--dbname", standby_of.admin.url, "--checkpoint=fast", "-R", "--no-sync")
            else:
                self._initialise(password)
            self.start()

    def database(self, name: str) -> Database:
        return self.enter_context(Database(f"postgresql://{self._login}@{LOOPBACK}:{self.port}/{name}"))

    def create_database(self, name: str | None = None) -> Database:
        name = name or f"shop_{next(self._numbers)}"
        self.admin.execute(f'CREATE DATABASE "{name}"')
        return self.database(name)

    def drop_database(self, database: Database) -> None:
        database.close()
        # A prepared transaction or a subscription prevents this; the database then goes with the server.
        with contextlib.suppress(psycopg2.errors.ObjectInUse):
            self.admin.execute(f'DROP DATABASE IF EXISTS "{database.name}" WITH (FORCE)')

    def start(self) -> None:
        """Starts the server again, on the same port, after stop() or crash()."""
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [str(postgres_program("postgres")), "-D", "data", "-p", str(self.port), *settings]
        self.process = self.enter_context(
            Process(command, self.directory / "postgres.log", unprivileged=True, stop_signal=signal.SIGQUIT)
        )
        self.process.wait_until(self._accepts_queries, "accepting queries", timeout=120)

    def stop(self) -> None:
        """A clean shutdown."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait(120)

    def crash(self) -> None:
        self.process.kill()

    def promote(self) -> None:
        if not self.admin.value("SELECT pg_promote()"):
            raise RuntimeError(f"the standby was not promoted:\n{self.process.log[-4000:]}")

    def _initialise(self, password: str | None) -> None:
        authentication = ["--auth=trust"]
        if password:
            (self.directory / "password").write_text(password)
            (self.directory / "password").chmod(0o644)  # the folder keeps others out
            authentication = ["--auth=scram-sha-256", "--pwfile=password"]
        self._run("initdb", "--username=postgres", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync", *authentication)

    def _run(self, name: str, *arguments: str) -> None:
        run([*without_root(), postgres_program(name), "--pgdata=data", *arguments], cwd=self.directory)

    def _accepts_queries(self) -> bool:
        try:
            return bool(self.admin.value("SELECT true"))
        except psycopg2.OperationalError:
            return False
