"""Changes that no trigger logs, and a database that is far away, seen through the real program."""

import subprocess

import pytest

from testbed import ROOT, Postgres, wait_until
from testbed.postgres import postgres_program
from testbed.products import QUERY, create_products

FROM_POSTGRES = {"source": "postgres", "query": QUERY}


def test_a_swap_at_the_end_of_a_long_migration_gives_no_false_404(gateway, database, background):
    database.execute("".join(f"CREATE TABLE x{n} ();" for n in range(200)))
    other_changes = "".join(f"ALTER TABLE x{n} SET (fillfactor = 90);" for n in range(200))
    with gateway.connect() as client:
        for key in range(1000, 1008):
            database.execute(f"CREATE TABLE next AS TABLE products; INSERT INTO next VALUES ({key}, 'New', 1, false)")
            swap = f"{other_changes} ALTER TABLE products RENAME TO old{key}; ALTER TABLE next RENAME TO products"
            swapping = background(database.execute, swap)
            while not swapping.done():
                client.get("/products/987654321")
            swapping.result()
            assert client.get(f"/products/{key}").status == 200
            gateway.install()
            gateway.wait_until_protecting()


def test_a_database_put_back_from_a_copy_serves_none_of_the_undone_rows(own, start_gateway):
    server = own(Postgres())
    shop = server.create_database("shop")
    create_products(shop, 10)
    gateway = start_gateway(FROM_POSTGRES, postgres=shop.url, learn=False)
    gateway.stop()
    server.admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'shop'")
    server.admin.execute("CREATE DATABASE copy TEMPLATE shop")
    gateway.start()
    gateway.wait_until_protecting()
    shop.execute("UPDATE products SET price = 99 WHERE id = 1")
    wait_until(lambda: gateway.get("/products/1").detail == "memory")

    server.admin.execute("DROP DATABASE shop WITH (FORCE)")
    server.admin.execute("CREATE DATABASE shop TEMPLATE copy")
    gateway.wait_until_protecting()
    assert gateway.get("/products/1").json()["price"] == 1


def test_an_older_feed_is_not_believed_until_it_is_upgraded(start_gateway, database, postgres):
    postgres.admin.execute("DO $$ BEGIN CREATE ROLE gateway; EXCEPTION WHEN duplicate_object THEN NULL; END $$")
    gateway = start_gateway()
    assert gateway.command("uninstall").returncode == 0
    released = ROOT / "tests/postgres/released/install-0.2.0.sql"
    subprocess.run([postgres_program("psql"), "-Xq", "-vON_ERROR_STOP=1", "-f", released, database.url], check=True)

    database.execute("INSERT INTO products VALUES (500)")
    assert gateway.get("/products/500").status == 200
    wait_until(lambda: "older bloomgate" in gateway.route_status()["why_not"])
    assert "bloomgate install" in gateway.route_status()["why_not"]
    gateway.install()
    gateway.wait_until_protecting()
    assert gateway.get("/products/500").status == 200


@pytest.mark.parametrize("cause", ["latency", "delay"])
def test_a_distant_or_slow_database_is_waited_for(start_gateway, postgres, database, relay, background, cause):
    link = relay(postgres.port)
    gateway = start_gateway(postgres=database.url_for(port=link.port), fence={"timeout_ms": 100})
    gateway.get("/products/7")
    setattr(link, cause, 0.3)
    gateway.wait_for_log("far away or overloaded")
    gateway.reset_counters()

    def read_out_of_step(key):
        database.execute("SELECT pg_sleep(%s)", key % 10 / 20)
        return [gateway.get(f"/products/{each}").detail for each in (7, key)]

    assert [done.result() for done in [background(read_out_of_step, key) for key in range(900, 910)]] == [
        ["memory", "filter"]
    ] * 10
    assert gateway.events()["postgres_lookup"] == 0
    database.execute("UPDATE products SET price = 8 WHERE id = 7")
    assert gateway.get("/products/7").json()["price"] == 8
    setattr(link, cause, 0)
    gateway.wait_for_log("quickly again")
