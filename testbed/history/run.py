"""One run: the load, the faults in a seeded order, and the verdict."""

import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from testbed import wait_until
from testbed.history.faults import Faults, names_for
from testbed.history.model import PROCESSES, Ledger
from testbed.history.reader import Findings, read_until_finished
from testbed.history.site import Site
from testbed.history.writer import WRITERS, Writer

GIVE_UP_S = 60


@dataclass(frozen=True)
class Plan:
    reads: int = 1_000_000
    faults: int = 100
    seed: int = 1
    redis: str = "single"
    only: Sequence[str] = ()  # names of faults; empty for all
    longest_outage_s: float = 3
    recovery_limit_s: float = 5
    readers: int = 1
    http2: bool = False
    max_staleness_ms: int = 0
    leave_out: str | None = None  # one of joins.CAN_BE_LEFT_OUT


@dataclass
class Report:
    findings: Findings = field(default_factory=Findings)
    commits: int = 0
    recoveries: list[tuple[str, float]] = field(default_factory=list)  # a fault, and the seconds until protection
    failures: list[str] = field(default_factory=list)  # wrong answers, hangs and late recoveries
    logs: list[str] = field(default_factory=list)


def check_history(plan: Plan, say: Callable[[str], None] = print) -> Report:
    """Stops at the first wrong answer or hang."""
    report, ledger = Report(), Ledger(plan.readers)
    with ExitStack() as stack:
        # Entered first and so joined last: closing the site frees a writer that a fault left blocked.
        threads = stack.enter_context(ThreadPoolExecutor(WRITERS))
        site = stack.enter_context(Site(plan.redis, plan.max_staleness_ms, plan.leave_out))
        _wait_for_protection(site)
        writers = [Writer(n, ledger, site.primary, plan.seed) for n in range(WRITERS)]
        with _readers(plan, site, ledger, report.findings) as check_readers:
            writing = [threads.submit(writer.run) for writer in writers]

            def has_read(count: int) -> bool:
                check_readers()
                for ended in filter(lambda future: future.done(), writing):
                    ended.result()
                return sum(ledger.checked_reads) >= count or ledger.violated.value

            try:
                _strike(plan, site, ledger, report, has_read, say)
            except TimeoutError as error:
                report.failures.append(str(error))
        report.commits = sum(writer.commits for writer in writers)
        report.logs = [replica.log for replica in site.replicas]
    report.failures[:0] = report.findings.violations
    return report


def _strike(
    plan: Plan, site: Site, ledger: Ledger, report: Report, has_read: Callable[[int], bool], say: Callable[[str], None]
) -> None:
    def read_on(count: int) -> None:
        goal = sum(ledger.checked_reads) + count
        wait_until(lambda: has_read(goal), f"{count} more checked reads", GIVE_UP_S + count / 100)

    chance = random.Random(plan.seed)
    faults = Faults(site, chance, plan.longest_outage_s)
    names = list(plan.only or names_for(plan.redis))
    order = itertools.chain.from_iterable(chance.sample(names, len(names)) for _ in itertools.count())
    for number, name in enumerate(itertools.islice(order, plan.faults), 1):
        read_on(max(500, (plan.reads - sum(ledger.checked_reads)) // (plan.faults - number + 2)))
        if ledger.violated.value:
            return
        ledger.phase.value += 1
        getattr(faults, name)()
        seconds = _wait_for_protection(site, f" after {name}")
        ledger.phase.value += 1
        report.recoveries.append((name, seconds))
        say(f"fault {number:3}  {name:30} protecting after {seconds:4.2f} s  {sum(ledger.checked_reads):10,} reads")
        if seconds > plan.recovery_limit_s:
            report.failures.append(f"fault {number}, {name}: protection took {seconds:.1f} s to return")
    read_on(max(500, plan.reads - sum(ledger.checked_reads)))


def _wait_for_protection(site: Site, occasion: str = "") -> float:
    began = time.monotonic()
    while amiss := site.what_is_amiss():
        if time.monotonic() - began > GIVE_UP_S:
            raise TimeoutError(f"no protection for {GIVE_UP_S} s{occasion}: {amiss}")
        time.sleep(0.05)
    return time.monotonic() - began


@contextmanager
def _readers(plan: Plan, site: Site, ledger: Ledger, findings: Findings) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if a reader has died. On leaving, ends the run and gathers the findings."""
    ports = [replica.port for replica in site.replicas]
    started = []
    for number in range(plan.readers):
        receiver, sender = PROCESSES.Pipe(duplex=False)
        process = PROCESSES.Process(
            target=read_until_finished, args=(number, ports, ledger, plan.seed, plan.http2, sender), daemon=True
        )
        process.start()
        sender.close()
        started.append((process, receiver))

    def check() -> None:
        if not all(process.is_alive() for process, _ in started):
            raise RuntimeError("a reader died")

    try:
        yield check
    finally:
        ledger.finished.value = True
    for process, receiver in started:
        findings.add(receiver.recv())
        process.join()
