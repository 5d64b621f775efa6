"""Readers, each a process that keeps many requests in flight and checks every answer."""

import multiprocessing
import random
import selectors
import signal
import time
from collections import Counter
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from testbed.client import Client, Response
from testbed.history import joins
from testbed.history.model import ROUTES, SLOTS, Ledger, is_right, key_at
from testbed.http2 import Http2Client

CONNECTIONS_PER_REPLICA = 32
HANG_S = 20.0
TEND_EVERY_S = 0.1
REFUSALS = (502, 503, 504)
SHARE_OF_JOINED_READS = 0.5


@dataclass
class Findings:
    answers: Counter[str] = field(default_factory=Counter)  # right ones, by stage
    hits: Counter[str] = field(default_factory=Counter)  # right ones from either tier, by route
    errors: Counter[str] = field(default_factory=Counter)  # refusals and lost connections, which prove nothing
    errors_between_faults: int = 0
    slowest_s: float = 0
    violations: list[str] = field(default_factory=list)

    def add(self, other: "Findings") -> None:
        self.answers += other.answers
        self.hits += other.hits
        self.errors += other.errors
        self.errors_between_faults += other.errors_between_faults
        self.slowest_s = max(self.slowest_s, other.slowest_s)
        self.violations += other.violations


@dataclass
class Question:
    route: str
    slot: int  # in the ledger
    key: int  # for the list, its group

    @property
    def target(self) -> str:
        return f"/{self.route}?group={self.key}" if self.route == joins.LIST else f"/{self.route}/{self.key}"

    def is_answered_by(self, body: joins.Answer, committed: int, begun: int) -> bool:
        versions = range(committed, begun + 1)
        if self.route == joins.LIST:
            return any(body == joins.list_at(self.key, version) for version in versions)
        if self.route in joins.ROUTES:
            return any(body == joins.item_at(self.slot - SLOTS, version, self.key) for version in versions)
        if body is None:
            return is_right(self.key, None, committed, begun)
        return body.get("id") == self.key and is_right(self.key, body["price"], committed, begun)


@dataclass
class Read:
    port: int
    client: Client
    question: Question
    committed: int
    phase: int
    began: float


class Reader:
    def __init__(self, number: int, ports: list[int], ledger: Ledger, seed: int, http2: bool) -> None:
        self._number = number
        self._client_type = Http2Client if http2 else Client
        self._ledger = ledger
        self._chance = random.Random(f"reader {seed} {number}")
        self._routes = list(ROUTES)
        self._joined_routes = list(joins.ROUTES)
        self._findings = Findings()
        self._unconnected = ports * CONNECTIONS_PER_REPLICA
        self._selector = selectors.DefaultSelector()
        self._reads: dict[int, Read] = {}

    def run(self) -> Findings:
        parent = multiprocessing.parent_process()
        while not self._ledger.finished.value and parent and parent.is_alive():
            self._connect()
            self._collect(TEND_EVERY_S)
        while self._reads:
            self._collect(TEND_EVERY_S, ask_again=False)
        return self._findings

    def _connect(self) -> None:
        ports, self._unconnected = self._unconnected, []
        for port in ports:
            try:
                client = self._client_type(port, timeout=HANG_S)
            except OSError:
                self._unconnected.append(port)
                continue
            self._selector.register(client.socket, selectors.EVENT_READ)
            self._ask(port, client)

    def _collect(self, seconds: float, *, ask_again: bool = True) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for ready, _ in self._selector.select(seconds):
                read = self._reads[ready.fd]
                if self._receive(read) and ask_again:
                    self._ask(read.port, read.client)
                else:
                    self._drop(read)
        for read in [read for read in self._reads.values() if end - read.began > HANG_S]:
            self._violation(read, f"no answer in {HANG_S:g} s")
            self._drop(read)

    def _choose(self) -> Question:
        chance, ledger = self._chance, self._ledger
        slot = ledger.latest_slot.value
        if chance.random() > 0.15:
            is_joined = chance.random() < SHARE_OF_JOINED_READS
            slot = SLOTS + int(chance.random() * joins.GROUPS) if is_joined else int(chance.random() * SLOTS)
        if slot < SLOTS:
            # Mostly the slot's present key; else its last, its next, or one that is far from existing.
            moves = chance.choice((0, 0, 0, 0, 0, 0, -1, 1, 10**9 + int(chance.random() * 10**9)))
            return Question(
                chance.choice(self._routes), slot, max(slot, key_at(slot, ledger.begun[slot]) + moves * SLOTS)
            )
        group = slot - SLOTS
        if chance.random() < 0.2:
            return Question(joins.LIST, slot, group)
        return Question(
            chance.choice(self._joined_routes), slot, joins.id_of(group, chance.randrange(joins.TABLES["items"].rows))
        )

    def _ask(self, port: int, client: Client) -> None:
        question = self._choose()
        committed = self._ledger.committed[question.slot]
        read = Read(port, client, question, committed, self._ledger.phase.value, time.monotonic())
        self._reads[client.socket.fileno()] = read
        try:
            client.send_request("GET", question.target)
        except OSError:
            self._drop(read)

    def _receive(self, read: Read) -> bool:
        """Returns whether the connection can be used again."""
        try:
            response = read.client.read_response()
        except TimeoutError:
            self._violation(read, "the answer stalled")
            return False
        except OSError:
            self._error(read, "connection lost")
            return False
        self._findings.slowest_s = max(self._findings.slowest_s, time.monotonic() - read.began)
        if response.status in REFUSALS:
            self._error(read, str(response.status))
        else:
            self._check(read, response)
        return "Connection" not in response.headers or response.headers["Connection"] != "close"

    def _check(self, read: Read, response: Response) -> None:
        begun = self._ledger.begun[read.question.slot]
        body = response.json() if response.status == 200 else None
        if response.status in (200, 404) and read.question.is_answered_by(body, read.committed, begun):
            self._findings.answers[response.detail or "unmarked"] += 1
            self._findings.hits[read.question.route] += response.detail in ("memory", "redis")
            self._ledger.checked_reads[self._number] += 1
        else:
            answer = f"{response.status} {response.text.strip()} (detail={response.detail})"
            self._violation(read, f"wrong answer {answer}; versions {read.committed} to {begun} were possible")

    def _error(self, read: Read, kind: str) -> None:
        self._findings.errors[kind] += 1
        if read.phase == self._ledger.phase.value and read.phase % 2 == 0:
            self._findings.errors_between_faults += 1

    def _violation(self, read: Read, what: str) -> None:
        self._ledger.violated.value = True
        self._findings.violations.append(
            f"fault {(read.phase + 1) // 2}, port {read.port}, GET {read.question.target}: {what}"
        )

    def _drop(self, read: Read) -> None:
        del self._reads[read.client.socket.fileno()]
        self._selector.unregister(read.client.socket)
        read.client.close()
        self._unconnected.append(read.port)


def read_until_finished(
    number: int, ports: list[int], ledger: Ledger, seed: int, http2: bool, results: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    results.send(Reader(number, ports, ledger, seed, http2).run())
