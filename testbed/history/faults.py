"""Each fault breaks something, lets the load run on for a while, and mends it."""

import contextlib
import random
import signal
import time
from collections.abc import Callable

import psycopg2

from testbed import Postgres, wait_until
from testbed.history.site import Site
from testbed.history.writer import WRITERS
from testbed.redis_groups import Cluster, SentinelGroup

_OF_ONE_SERVER = ["redis_killed", "redis_restarted", "redis_link_silent", "redis_link_lost"]
_OF_TOPOLOGY = {
    "single": _OF_ONE_SERVER,
    "sentinel": ["redis_failed_over"],
    "cluster": ["redis_failed_over", "redis_resharded"],
}
_SWAP = (
    "LOCK products; CREATE TABLE successor (LIKE products INCLUDING ALL); INSERT INTO successor TABLE products;"
    "DROP TABLE products; ALTER TABLE successor RENAME TO products"
)


def names_for(topology: str) -> list[str]:
    """The faults that can strike with this kind of Redis."""
    special = {name for names in _OF_TOPOLOGY.values() for name in names}
    return [name for name in vars(Faults) if name[0] != "_" and name not in special] + _OF_TOPOLOGY[topology]


class Faults:
    """Every public method is a fault."""

    def __init__(self, site: Site, chance: random.Random, longest_s: float) -> None:
        self._site = site
        self._chance = chance
        self._longest_s = longest_s

    def redis_killed(self) -> None:
        server = self._site.redis_master()
        server.command("SAVE")  # so that it comes back with outdated entries
        self._outage(server.crash, server.start)

    def redis_restarted(self) -> None:
        server = self._site.redis_master()
        (server.directory / "dump.rdb").unlink(missing_ok=True)
        self._outage(server.stop, server.start)

    def redis_frozen(self) -> None:
        process = self._site.redis_master().process
        self._outage(process.freeze, process.thaw)

    def redis_link_silent(self) -> None:
        self._outage(self._site.redis_link.go_silent, self._site.redis_link.resume)

    def redis_link_lost(self) -> None:
        self._site.redis_link.abandon()

    def redis_failed_over(self) -> None:
        assert isinstance(self._site.redis, SentinelGroup | Cluster)
        self._site.redis.fail_over()

    def redis_resharded(self) -> None:
        assert isinstance(self._site.redis, Cluster)
        self._site.redis.reshard(self._chance)

    def postgres_killed(self) -> None:
        self._outage(self._site.postgres.crash, self._site.postgres.start)

    def postgres_restarted(self) -> None:
        self._outage(self._site.postgres.stop, self._site.postgres.start)

    def postgres_frozen(self) -> None:
        self._outage(self._site.postgres.process.freeze, self._site.postgres.process.thaw)

    def postgres_link_silent(self) -> None:
        self._outage(self._site.postgres_link.go_silent, self._site.postgres_link.resume)

    def postgres_link_lost(self) -> None:
        self._site.postgres_link.abandon()

    def postgres_link_cut(self) -> None:
        self._site.postgres_link.cut()

    def standby_promoted(self) -> None:
        old = self._site.postgres
        standby = self._site.enter_context(Postgres(standby_of=old))
        _replicate_synchronously(old, standby)
        old.crash()
        standby.promote()
        self._site.switch_to(standby)
        old.close()

    def switched_over(self) -> None:
        """The old primary stays up, read-only, and keeps its connections."""
        old = self._site.postgres
        standby = self._site.enter_context(Postgres(standby_of=old))
        with contextlib.closing(self._site.database.connect()) as gate:
            gate.cursor().execute("LOCK writers IN EXCLUSIVE MODE")  # every writer's first statement needs it
            old.admin.execute("ALTER SYSTEM SET default_transaction_read_only = on")
            old.admin.execute("SELECT pg_reload_conf()")
            written = old.admin.value("SELECT pg_current_wal_lsn()")
            replayed = "SELECT pg_last_wal_replay_lsn() >= %s"
            wait_until(lambda: bool(standby.admin.value(replayed, written)), "the standby to catch up")
            standby.promote()
            self._site.switch_to(standby)
            waiting = "FROM pg_locks WHERE NOT granted AND locktype = 'relation'"
            wait_until(lambda: int(old.admin.value(f"SELECT count(*) {waiting}")) >= WRITERS, "all writers to wait")
            old.admin.execute(f"SELECT pg_terminate_backend(pid) {waiting}")
            self._outage(lambda: None, old.close)

    def origin_stopped(self) -> None:
        self._outage(self._site.origin.stop, self._site.origin.start)

    def key_column_retyped(self) -> None:
        self._site.database.execute(
            "ALTER TABLE products ALTER id TYPE integer; ALTER TABLE products ALTER id TYPE int8"
        )

    def column_added_and_dropped(self) -> None:
        self._site.database.execute("ALTER TABLE products ADD extra float DEFAULT random()")
        self._site.database.execute("ALTER TABLE products DROP extra")

    def table_truncated_and_refilled(self) -> None:
        self._site.database.execute(
            "LOCK products; CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE products;"
            "TRUNCATE products; INSERT INTO products TABLE kept"
        )

    def table_swapped(self) -> None:
        self._outage(lambda: self._site.database.execute(_SWAP), self._site.replicas[0].install)

    def table_swapped_in_a_long_migration(self) -> None:
        """Its commit is visible for a while before other sessions have heard of all that it altered."""
        database = self._site.database
        database.execute("".join(f"CREATE TABLE IF NOT EXISTS x{n} ();" for n in range(200)))
        swap = "".join(f"ALTER TABLE x{n} SET (fillfactor = 90);" for n in range(200)) + _SWAP
        self._outage(lambda: database.execute(swap), self._site.replicas[0].install)

    def log_emptied(self) -> None:
        with contextlib.suppress(psycopg2.errors.LockNotAvailable):
            self._site.database.execute("SELECT bloomgate.empty_log()")

    def log_rows_deleted(self) -> None:
        self._site.database.execute("DELETE FROM bloomgate.change_log WHERE source > 0")

    def state_restored_twice(self) -> None:
        self._site.database.execute("INSERT INTO bloomgate.feed_state TABLE bloomgate.feed_state")

    def triggers_disabled(self) -> None:
        disable = "ALTER TABLE products DISABLE TRIGGER USER"
        self._outage(lambda: self._site.database.execute(disable), self._site.replicas[0].install)

    def replica_restarted(self) -> None:
        replica = self._chance.choice(self._site.replicas)
        self._outage(replica.stop, replica.start)

    def replica_killed(self) -> None:
        replica = self._chance.choice(self._site.replicas)
        self._outage(replica.kill, replica.start)

    def replica_frozen(self) -> None:
        process = self._chance.choice(self._site.replicas).process
        self._outage(process.freeze, process.thaw)

    def replica_reloaded(self) -> None:
        replica = self._chance.choice(self._site.replicas)
        replica.send_signal(signal.SIGHUP)
        replica.post("/reload?wait=true")

    def _outage(self, begin: Callable[[], object], end: Callable[[], object]) -> None:
        begin()
        time.sleep(self._chance.uniform(0.3, 1) * self._longest_s)
        end()


def _replicate_synchronously(primary: Postgres, standby: Postgres) -> None:
    """Afterwards the standby has every commit that a writer has been told of."""
    primary.admin.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
    standby.process.freeze()
    primary.admin.execute("SELECT pg_reload_conf()")
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    wait_until(lambda: int(primary.admin.value(waiting)) >= WRITERS, "all writers to wait for the standby")
    standby.process.thaw()
    primary.admin.execute("SELECT pg_logical_emit_message(true, 'barrier', '')")
