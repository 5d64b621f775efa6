"""Measures bloomgate on one core, on loopback, and checks the answers. Only ratios within one run mean much."""

import argparse
import json
import os
import re
import sys
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from bench import comparison, compression, costs, database, floods, http2, joins, latency, real_traffic
from bench.lab import Lab, Settings
from bench.results import Table, chart
from testbed import run_bloomgate
from testbed.process import exit_on_signals

SCENARIOS = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        comparison.headline,
        comparison.redis_hits,
        comparison.cold_misses,
        comparison.bodies,
        compression.compressed_hits,
        comparison.browser,
        comparison.new_connections,
        comparison.part_load,
        comparison.key_types,
        comparison.routes,
        comparison.tls,
        http2.http2,
        http2.http2_tls,
        comparison.zipf_writes,
        comparison.threads,
        latency.fence_latency,
        latency.flood_latency,
        latency.rebuild,
        latency.bulk_update,
        latency.admin,
        database.database_cost,
        database.watched_writes,
        database.distance,
        database.repeated_updates,
        database.locked_table,
        joins.joins,
        real_traffic.real_traffic,
        floods.floods,
        floods.login_floods,
        floods.flood_cases,
        costs.start,
        costs.idle_connections,
        costs.trigger,
        costs.poll_load,
        costs.key_checks,
    )
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def not_negative(text: str) -> int:
    return 0 if int(text) == 0 else positive(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog="scenarios:\n" + "\n".join(f"  {name:18}{scenario.__doc__}" for name, scenario in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def setting(name: str, meaning: str, **options: Any) -> None:
        default = getattr(Settings, name.replace("-", "_"))
        parser.add_argument(f"--{name}", default=default, help=f"{meaning} (default: {default})", **options)

    parser.add_argument("scenarios", nargs="*", default=["headline", "redis-hits"], help="names below, or all")
    setting("seconds", "the length of a round", type=positive)
    setting("rounds", "how many rounds a figure is of", type=positive)
    setting("connections", "of a full load", type=positive)
    setting("commits", "a second, to a table that is not watched; 0 for a quiet database", type=not_negative)
    setting("products", "rows in the table", type=positive)
    setting("many-connections", "for fence-latency and idle-connections", type=positive)
    setting("keys", "table sizes for start", type=positive, nargs="+")
    setting("replicas", "counts for poll-load", type=positive, nargs="+")
    setting("rates", "requests a second for database-cost and watched-writes", type=positive, nargs="+")
    setting("round-trips", "milliseconds to PostgreSQL for distance", type=positive, nargs="+")
    setting("peers", "whom to compare with", choices=Settings.peers, nargs="*")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures, the settings and the hardware")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="write a chart of CPU per request")
    options = parser.parse_args()
    if options.scenarios == ["all"]:
        options.scenarios = list(SCENARIOS)
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario is called {unknown[0]}; there are: {' '.join(SCENARIOS)}")
    return options


def describe_machine() -> dict[str, object]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "program": run_bloomgate("--version").stdout.strip(),
        "processor": models[0] if models else os.uname().machine,
        "cores": len(os.sched_getaffinity(0)),
        "kernel": os.uname().release,
    }


def main() -> None:
    options = parse_options()
    settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
    machine = describe_machine()
    print(", ".join(f"{name}: {value}" for name, value in machine.items()))
    exit_on_signals()
    tables: list[Table] = []
    with Lab(settings) as lab:
        for name in options.scenarios:
            for table in SCENARIOS[name](lab):
                print(f"\n{table}", flush=True)
                tables.append(table)
                # Written as it goes, so that a long run that is cut short keeps its figures.
                if options.json:
                    record = {"machine": machine, "settings": asdict(settings), "tables": list(map(asdict, tables))}
                    options.json.write_text(json.dumps(record, indent=2) + "\n")
                if options.svg:
                    options.svg.write_text(chart(tables))
    if not all(table.is_right() for table in tables):
        sys.exit("\nSome answers were not right, so those figures do not count.")


if __name__ == "__main__":
    main()
