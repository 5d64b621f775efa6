"""Checks every answer of two replicas against the database's history, while things around them break."""

import argparse
import os
import statistics
import sys
import time
from collections import Counter

from testbed.history.faults import names_for
from testbed.history.joins import CAN_BE_LEFT_OUT
from testbed.history.run import Plan, Report, check_history
from testbed.process import exit_on_signals


def parse_plan() -> Plan:
    parser = argparse.ArgumentParser(
        prog="scripts/soak", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--reads", type=int, default=Plan.reads, help="the least number of checked reads")
    add("--faults", type=int, default=Plan.faults, help="how many faults")
    add("--seed", type=int, default=Plan.seed, help="fixes the faults' order and lengths, and the writes")
    add("--redis", choices=("single", "sentinel", "cluster"), default=Plan.redis, help="Redis's topology")
    add("--valkey", nargs="?", const="valkey-server", metavar="PROGRAM", help="run Valkey in place of Redis")
    add("--only", nargs="+", default=[], metavar="FAULT", help="strike with these alone")
    add("--longest-outage-s", type=float, default=Plan.longest_outage_s, help="how long a fault may last")
    add("--recovery-limit-s", type=float, default=Plan.recovery_limit_s, help="fail if protection takes longer")
    add("--readers", type=int, default=Plan.readers, help="reading processes")
    add("--http2", action="store_true", help="read over HTTP/2")
    add("--max-staleness-ms", type=int, default=0, help="above 0 the fence is off, and the check should fail")
    add("--leave-out", choices=CAN_BE_LEFT_OUT, help="drop this from depends_on, and the check should fail")
    options = vars(parser.parse_args())
    if valkey := options.pop("valkey"):
        os.environ["REDIS_SERVER"] = valkey
    known = names_for(options["redis"])
    if not set(options["only"]) <= set(known):
        parser.error(f"with this Redis the faults are: {' '.join(known)}")
    return Plan(**options)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common()) or "none"


def print_report(report: Report, seconds: float) -> None:
    findings = report.findings
    if report.failures:
        for number, log in enumerate(report.logs, 1):
            print(f"\nThe end of replica {number}'s log:", *log.splitlines()[-25:], sep="\n")
    print(f"\n{findings.answers.total():,} right answers, {report.commits:,} commits", end="")
    print(f" and {len(report.recoveries)} faults in {seconds:.0f} s")
    print(f"Answers by stage: {_listed(findings.answers)}")
    print(f"Hits by route: {_listed(findings.hits)}")
    print(f"Errors: {_listed(findings.errors)}; {findings.errors_between_faults:,} of them between faults")
    print(f"Slowest answer: {findings.slowest_s:.2f} s")
    if report.recoveries:
        name, longest = max(report.recoveries, key=lambda recovery: recovery[1])
        median = statistics.median(seconds for _, seconds in report.recoveries)
        print(f"Protection back after: median {median:.2f} s, longest {longest:.2f} s ({name})")
    print(*report.failures[:20], "FAILED" if report.failures else "No wrong answer and no hang.", sep="\n")


def main() -> None:
    plan = parse_plan()
    exit_on_signals()
    began = time.monotonic()
    report = check_history(plan, lambda line: print(line, flush=True))
    print_report(report, time.monotonic() - began)
    sys.exit(bool(report.failures))


if __name__ == "__main__":
    main()
