"""The benchmark runs, and its figures do not count unless the answers were right."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from bench.load import Judge, Load
from bench.results import RIGHT
from bench.shop import Proxy
from testbed import ROOT, Reply

TARGETS = ["/products/1", "/products/999"]
HALF_REJECTED = Load(requests=1000, seconds=1, not_2xx=500, lost=0, p50_us=1, p99_us=1, cpu_seconds=1)
PRODUCT = Reply(200, {"id": "1", "description": "xx"})
NOT_FOUND = Reply(404, {"error": "not found"})


@pytest.mark.parametrize(
    ("present", "absent", "counts", "verdict"),
    [
        (PRODUCT, NOT_FOUND, {}, RIGHT),
        (NOT_FOUND, NOT_FOUND, {}, "/products/1 got 404"),
        (Reply(200, {"id": "2", "description": "xx"}), NOT_FOUND, {}, "/products/1 got 200"),
        (PRODUCT, Reply(503), {}, "/products/999 got 503"),
        (PRODUCT, NOT_FOUND, {"not_2xx": 600}, "600 were not 2xx, for 500 absent keys"),
        (PRODUCT, NOT_FOUND, {"lost": 1}, "1 lost"),
    ],
)
def test_the_judge_names_what_was_wrong(origin, present, absent, counts, verdict):
    origin.handle(TARGETS[0], present)
    origin.handle(TARGETS[1], absent)
    judge = Judge(SimpleNamespace(keys=["1"], padding=2))
    proxy = Proxy("scripted", origin.port, None, None)
    assert judge.verdict(proxy, TARGETS, replace(HALF_REJECTED, **counts), connections=16).startswith(verdict)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="the benchmarks need two cores")
def test_a_short_run_compares_with_a_peer_and_writes_its_files(tmp_path):
    options = ["--seconds=1", "--rounds=1", "--products=2000", "--connections=8", "--peers", "haproxy"]
    files = [f"--json={tmp_path}/figures.json", f"--svg={tmp_path}/chart.svg"]
    subprocess.run(
        [sys.executable, "-m", "bench", "new-connections", *options, *files], cwd=ROOT, check=True, timeout=200
    )

    tables = json.loads((tmp_path / "figures.json").read_text())["tables"]
    assert [table["title"] for table in tables] == ["absent IDs, a connection each", "hot IDs, a connection each"]
    for table in tables:
        exact, _, peer = table["rows"]
        assert [row["answers"] for row in table["rows"]] == [RIGHT] * 3
        assert exact["CPU ratio"] == pytest.approx(peer["CPU us/req"] / exact["CPU us/req"])
    assert (tmp_path / "chart.svg").read_text().count(">haproxy<") == 2
