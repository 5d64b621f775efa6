"""Short runs of the history checker; scripts/soak makes long ones."""

import pytest

from testbed.history import joins
from testbed.history.faults import names_for
from testbed.history.model import VERSIONS_PER_KEY, is_right, key_at, rows_at
from testbed.history.run import GIVE_UP_S, Plan, check_history


def short_run(**plan):
    # How soon protection returns depends on the machine, so only scripts/soak bounds it tightly.
    report = check_history(Plan(reads=20_000, longest_outage_s=0.6, recovery_limit_s=GIVE_UP_S, **plan))
    print(*(log[-4000:] for log in report.logs), sep="\n")
    return report


@pytest.mark.parametrize("http2", [False, True])
def test_no_wrong_answer_under_each_fault(http2):
    report = short_run(faults=len(names_for("single")), http2=http2)

    assert report.failures == []
    assert {name for name, _ in report.recoveries} == set(names_for("single"))
    assert {"filter", "memory", "redis", "postgres", "origin"} <= set(report.findings.answers)
    assert {*joins.ROUTES, joins.LIST} <= set(report.findings.hits)


@pytest.mark.parametrize(
    ("redis", "faults"), [("sentinel", ["redis_failed_over"]), ("cluster", ["redis_failed_over", "redis_resharded"])]
)
def test_no_wrong_answer_while_redis_changes_shape(redis, faults):
    report = short_run(redis=redis, only=faults, faults=len(faults))

    assert report.failures == []
    assert report.findings.answers["redis"] > 0


def test_the_checker_fails_when_the_fence_is_off():
    report = short_run(faults=0, max_staleness_ms=60_000)

    assert any("wrong answer" in failure for failure in report.failures)


@pytest.mark.parametrize(
    ("dependency", "route"), [("tags", "joined"), ("ancestors", "joined"), ("listed_makers", joins.LIST)]
)
def test_the_checker_fails_when_a_dependency_is_left_out(dependency, route):
    report = check_history(Plan(faults=0, leave_out=dependency))  # it stops at the first wrong answer

    assert report.failures
    assert all(f"GET /{route}" in failure and "wrong answer" in failure for failure in report.failures)


def test_the_model_of_the_joined_tables_agrees_with_postgres(database):
    database.execute(f"DELETE FROM products; {joins.schema()}")
    keys = [joins.id_of(0, number) for number in range(joins.TABLES["items"].rows)]
    for version in range(1, 100):
        database.execute(joins.reach(0, version))
        assert database.value(joins.LIST_QUERY, 0) == joins.list_at(0, version)
        for key in keys:
            assert database.value(joins.ITEM_QUERY.format(key)) == joins.item_at(0, version, key)


def test_the_model_allows_only_versions_that_overlap_the_request():
    slot, first = next(
        (slot, VERSIONS_PER_KEY)
        for slot in range(200)
        if [bool(rows_at(slot, VERSIONS_PER_KEY + n)) for n in range(3)] == [True, True, False]
    )
    key = key_at(slot, first)

    assert is_right(key, first, committed=first, begun=first + 1)
    assert is_right(key, first + 1, committed=first, begun=first + 1)
    assert is_right(key, None, committed=first, begun=first + 2)
    assert not is_right(key, first, committed=first + 1, begun=first + 2), "outdated"
    assert not is_right(key, first + 1, committed=first, begun=first), "not written yet"
    assert not is_right(key, None, committed=first, begun=first + 1), "a false 404"
    assert not is_right(key, first + 2, committed=first + 2, begun=first + 2), "deleted"
