"""A switch of mode holds until it is lifted: across restarts, crashes and outages, and for new replicas."""

import psycopg2
import pytest

from testbed import Database, Postgres, wait_until
from testbed.products import ROUTE, create_products


def mode(gateway):
    return gateway.route_status()["mode"]


def problems(gateway):
    status = gateway.status()
    return {each["kind"]: each["text"] for part in (status, *status["routes"]) for each in part["health"]["problems"]}


def test_it_outlasts_restarts_and_reloads_and_reaches_a_new_replica(start_gateway):
    first = start_gateway()
    assert "on every replica, until" in first.command("mode", "off").stdout
    first.kill()
    first.start()
    assert mode(first) == "off"
    assert "the config says enforce" in problems(first)["switched"]
    first.write_config(routes=[ROUTE, {**ROUTE, "path": "/new/{id}"}])
    first.post("/config/reload")
    assert [route["mode"] for route in first.status()["routes"]] == ["off", "off"]

    second = start_gateway(wait=False)
    second.get("/products/999")
    assert second.outcomes() == {"proxied": 1}
    second.wait_until_ready()
    assert "Lifted" in second.command("mode", "config").stdout
    wait_until(lambda: mode(first) == "enforce")
    first.stop()
    first.start()
    assert (mode(first), first.status()["switches"]) == ("enforce", [])


def test_it_outlasts_a_crash_and_is_in_force_before_a_replica_is_ready(own, start_gateway):
    server = own(Postgres())
    shop = server.create_database()
    create_products(shop, 10)
    gateway = start_gateway({"name": "café 'x'\\"}, postgres=shop.url, learn=False)
    assert gateway.command("mode", "off", "--route", "café 'x'\\").returncode == 0
    gateway.kill()
    server.crash()
    gateway.start()
    server.start()
    gateway.wait_until_ready()
    assert mode(gateway) == "off"
    gateway.install()
    assert '"off"' in own(Database(shop.url)).value("SELECT bloomgate.mode_switches()")


def test_one_made_during_an_outage_says_so_and_is_passed_on_afterwards(start_gateway, database, postgres, relay):
    link = relay(postgres.port)
    cut_off, other = start_gateway(postgres=database.url_for(port=link.port)), start_gateway()
    wait_until(lambda: cut_off.status()["other_replicas"])
    link.go_silent()
    done = cut_off.command("mode", "off")
    assert (done.returncode, mode(cut_off), mode(other)) == (1, "off", "enforce")
    assert "on this replica only" in done.stdout
    assert {"switch_not_shared", "replicas_differ"} <= problems(cut_off).keys()

    link.abandon()
    link.resume()
    wait_until(lambda: mode(other) == "off" and problems(cut_off).keys() == {"switched"})
    assert '"off"' in database.value("SELECT bloomgate.mode_switches()")


def test_replicas_with_different_configs_say_so(start_gateway):
    first, second = start_gateway(), start_gateway({"mode": "observe"})
    text = wait_until(lambda: problems(first).get("replicas_differ"))
    assert f"enforce here, but observe on {second.status()['replica']}" in text
    wait_until(lambda: "replicas_differ" in problems(second))


def test_without_a_feed_it_says_that_a_restart_would_lose_it(start_gateway):
    gateway = start_gateway({"feed": "none", "max_staleness_ms": 60_000}, install=False)
    assert gateway.post("/mode?mode=off") == {"everywhere": False, "stored": False, "failure": ""}
    assert "a restart would lose it" in problems(gateway)["switch_not_shared"]
    gateway.post("/mode?mode=config")
    assert problems(gateway) == {}


def test_a_gateways_own_role_can_store_it_and_no_other(make_gateway, database, own):
    database.execute("CREATE ROLE switcher LOGIN; CREATE ROLE onlooker LOGIN; GRANT SELECT ON products TO switcher")
    gateway = make_gateway(postgres=database.url_for(user="switcher"))
    assert "--postgres URL" in gateway.command("install").stderr
    assert gateway.command("install", "--postgres", database.url).returncode == 0
    gateway.start()
    gateway.wait_until_protecting()
    assert gateway.post("/mode?mode=off")["stored"]

    database.execute("GRANT USAGE ON SCHEMA bloomgate TO onlooker; CREATE PUBLICATION everything FOR ALL TABLES")
    assert database.value("SELECT count(*) FROM pg_publication_tables WHERE schemaname = 'bloomgate'") == 0
    with pytest.raises(psycopg2.errors.InsufficientPrivilege):
        own(Database(database.url_for(user="onlooker"))).execute(
            "SELECT bloomgate.replace_mode_switches(bloomgate.mode_switches(), '')"
        )
