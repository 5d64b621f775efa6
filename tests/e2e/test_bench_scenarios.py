"""The benchmarks of joins, real traffic and floods run for a moment, and count what they claim to."""

import os
import random
from dataclasses import replace

import pytest

from bench import floods, joins, real_traffic
from bench.lab import Lab, Settings
from bench.results import RIGHT
from bench.visitors import Visit, Visitors
from testbed import wait_until
from testbed.products import ABSENT_PATH

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="the benchmarks need two cores")


@pytest.fixture(scope="module")
def lab():
    cores = os.sched_getaffinity(0)
    try:
        with Lab(Settings(seconds=1, rounds=1, connections=8, products=100_000, keys=(20_000,))) as running:
            yield running
    finally:
        os.sched_setaffinity(0, cores)


def by_name(table, column="proxy"):
    assert [row["answers"] for row in table.rows] == [RIGHT] * len(table.rows), table
    return {row[column]: row for row in table.rows}


def test_joined_entries_outlast_unrelated_writes(lab):
    hits, fills, lists = joins.joins(lab)
    assert "beside 0 writes" not in hits.title
    assert [row["% of entries kept"] >= 98 for row in by_name(hits).values()] == [True] * 3
    assert len(by_name(fills)) == 4
    assert by_name(lists)["a list"]["stages"].startswith("memory")


def test_a_write_outdates_the_peers_answers_and_not_ours(lab):
    visitors = Visitors(random.Random(2))
    steps = [real_traffic.Step(0, 7, visitors.next(), [7] if number == 99 else []) for number in range(200)]
    logins = sum(bool(step.visit.user) for step in steps)
    with real_traffic.Trial(lab) as trial:
        trial.add_bloomgate("bloomgate", real_traffic.DEFAULTS)
        for peer in real_traffic.PEERS:
            trial.add_peer(peer, 60)
        rows = by_name(trial.run(steps, "one product"))

    assert logins > 0
    for peer in real_traffic.PEERS:
        assert rows[peer]["origin requests"] == 1 + logins
        assert rows[peer]["hits %"] == (199 - logins) / 2
        assert rows[peer]["outdated"] == sum(not step.visit.user for step in steps[100:])
    assert rows["bloomgate"]["outdated"] == 0
    # Before and after the write, one fill for each class of address and each encoding at most.
    assert rows["bloomgate"]["hits %"] >= (200 - logins - 8) / 2


def test_a_peer_gets_the_longest_lifetime_that_keeps_it_under_one_percent():
    steps = [real_traffic.Step(number / 100, 7, Visit("", {}), []) for number in range(6000)]
    assert real_traffic.best_lifetime(steps, "varnish") == 60
    steps[2945] = replace(steps[2945], written=[7])  # at most 59 outdated answers may follow
    assert real_traffic.best_lifetime(steps, "varnish") == 30
    assert real_traffic.best_lifetime(steps, "nginx") == 29  # which it keeps to the end of that second


@pytest.mark.parametrize("login", [False, True])
def test_each_flood_and_its_real_clients_get_the_answers_that_are_expected(lab, login):
    with floods.site_database(lab) as database, floods.Site(lab, database, login=login) as site:
        site.start()
        # The first absent IDs wait for the gateway's probes, which could outlast so short a flood.
        visitor = {"X-Forwarded-For": "9.9.9.9"}
        if login:
            wait_until(
                lambda: site.gateway.get(ABSENT_PATH, visitor) and "401" in site.gateway.route_status()["why_not"]
            )
        else:
            site.gateway.learn_404(headers=visitor)
        rows = [site.measure(replace(flood, rate=50), 100, 0.2, quiet_ms=10) for flood in floods.FLOODS]
    assert {(row["answers"], row["real asked"], row["real refused"]) for row in rows} == {(RIGHT, 4, 0)}
    # Behind a login, only the origin may say that an ID is absent.
    assert (rows[0]["% to origin"] > 0) == login
    assert rows[2]["% to origin"] > 0


def test_a_flood_comes_from_as_many_addresses_as_it_says(lab, monkeypatch):
    monkeypatch.setattr(floods, "FLOODS", [floods.ABSENT_IDS])
    monkeypatch.setattr(floods, "ADDRESSES", (1, 50))
    (table,) = floods.floods(lab)
    by_name(table, "flood")
    assert [row["addresses"] for row in table.rows] == [1, 50, 50]


def test_crowds_and_floods_at_awkward_moments(lab, monkeypatch):
    monkeypatch.setattr(floods, "ABSENT_IDS", replace(floods.ABSENT_IDS, rate=20))
    monkeypatch.setattr(floods, "ADDRESSES", (1,))
    crowds, moments = floods.flood_cases(lab)
    assert [row["real refused"] for row in by_name(crowds, "clients").values()] == [0, 0]
    assert len(by_name(moments, "flood")) == 5
