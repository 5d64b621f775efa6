"""Writers that go straight to PostgreSQL."""

import itertools
import random
import time
from collections.abc import Callable
from contextlib import closing

import psycopg2

from testbed.history import joins
from testbed.history.model import SLOTS, STEADY_KEY, Ledger, key_at, rows_at
from testbed.postgres import Connection, Database

WRITERS = 4
MEAN_PAUSE_S = 0.02
SHARE_OF_JOINED_WRITES = 0.3

SCHEMA = f"""
    CREATE TABLE products (id bigint NOT NULL, price bigint NOT NULL);
    CREATE INDEX ON products (id);
    INSERT INTO products VALUES ({STEADY_KEY}, 0);
    CREATE TABLE writers AS SELECT n AS id, 0::bigint AS step FROM generate_series(0, {WRITERS}) n;
    {joins.schema()}
"""


class Writer:
    """Owns some slots and groups. A transaction whose outcome is unknown is repeated until one is known to commit."""

    def __init__(self, number: int, ledger: Ledger, primary: Callable[[], Database], seed: int) -> None:
        self.commits = 0
        self._number = number
        self._slots = range(number, SLOTS, WRITERS)
        self._groups = range(number, joins.GROUPS, WRITERS)
        self._ledger = ledger
        self._primary = primary
        self._chance = random.Random(f"writer {seed} {number}")
        self._connection: Connection = None

    def run(self) -> None:
        ledger = self._ledger
        for step in itertools.count(1):
            if self._chance.random() < SHARE_OF_JOINED_WRITES:
                slots = [SLOTS + self._chance.choice(self._groups)]
            else:
                slots = self._chance.sample(self._slots, self._chance.choice((1, 1, 2)))
            for slot in slots:
                ledger.begun[slot] += 1
            sql = self._transaction(step, slots)
            while not ledger.finished.value and not self._commit(sql):
                time.sleep(MEAN_PAUSE_S)
            if ledger.finished.value:
                return
            for slot in slots:
                ledger.committed[slot] += 1
            ledger.latest_slot.value = slots[0]
            self.commits += 1
            time.sleep(self._chance.uniform(0, 2 * MEAN_PAUSE_S))

    def _transaction(self, step: int, slots: list[int]) -> str:
        # The row's lock orders attempts, so that one which was given up cannot commit after its successor.
        statements = [f"UPDATE writers SET step = {step} WHERE id = {self._number}"]
        if slots[0] >= SLOTS:
            statements.append(joins.reach(slots[0] - SLOTS, self._ledger.begun[slots[0]]))
        else:
            statements += self._change_products(slots)
        if self._chance.random() < 0.1:
            statements.append("SELECT pg_sleep(0.03)")  # so that later transactions commit first
        return ";".join(statements)

    def _change_products(self, slots: list[int]) -> list[str]:
        statements = []
        versions = {slot: self._ledger.begun[slot] for slot in slots}
        keys = [key_at(slot, version) for slot, version in versions.items()]
        if self._chance.random() < 0.1:
            statements.append(f"SAVEPOINT s; INSERT INTO products VALUES ({keys[0]}, -1); ROLLBACK TO s")
        if len(keys) == 2:
            statements.append(f"UPDATE products SET id = {sum(keys)} - id WHERE id IN {tuple(keys)}")
        return statements + [_reach(slot, version) for slot, version in versions.items()]

    def _commit(self, sql: str) -> bool:
        try:
            self._connection = self._connection or self._primary().connect()
            with closing(self._connection.cursor()) as cursor:
                cursor.execute(sql)
            self._connection.commit()
        except psycopg2.Error as error:
            if error.pgcode and not isinstance(error, psycopg2.OperationalError):
                raise  # the statement was at fault, which the feed must never cause
            self._connection = None
            return False
        return True


def _reach(slot: int, version: int) -> str:
    """Statements that bring a slot to `version`, whether or not an earlier attempt did."""
    key, rows = key_at(slot, version), rows_at(slot, version)
    own = f"id IN ({key_at(slot, version - 1)}, {key})"
    return f"""
        DELETE FROM products WHERE ctid = ANY (ARRAY(SELECT ctid FROM products WHERE {own} OFFSET {rows}));
        UPDATE products SET id = {key}, price = {version} WHERE {own};
        INSERT INTO products (id, price)
          SELECT {key}, {version} FROM generate_series((SELECT count(*) FROM products WHERE {own}) + 1, {rows})
    """
