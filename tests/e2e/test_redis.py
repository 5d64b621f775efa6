"""What a managed Redis asks of its clients."""

import itertools

from testbed import Redis, wait_until
from testbed.redis import GATEWAY_COMMANDS

LIST_KEYS = "redis.call('SELECT', 2) return redis.call('KEYS', '*manifest')"


def test_the_documented_acl_is_enough_and_has_nothing_to_spare(start_gateway, database, own):
    server = own(Redis(f"user gateway on >secret ~bloomgate:* {' '.join(f'+{name}' for name in GATEWAY_COMMANDS)}"))
    settings = {"redis": {"url": f"redis://gateway:secret@127.0.0.1:{server.port}/2", "timeout_ms": 2000}}

    def used():
        lines = server.command("INFO", "commandstats").decode().splitlines()
        return {line.partition(":")[0].removeprefix("cmdstat_").upper() for line in lines if ":" in line}

    first = start_gateway(**settings)
    assert first.command("check").returncode == 0
    wait_until(lambda: server.command("EVAL", LIST_KEYS, 0), "the filter to be shared")
    assert first.get("/products/7").detail == "origin"
    second = start_gateway(install=False, **settings)
    wait_until(lambda: second.get("/products/7").detail in ("redis", "memory"))
    database.execute("DELETE FROM products WHERE id = 7")
    assert first.get("/products/7").status == 404
    first.get("/products/8")
    first.request("PUT", "/products/8", body=b"")
    first.post("/reload?wait=true")
    wait_until(lambda: used() >= set(GATEWAY_COMMANDS), "each command to be used")
    assert server.command("ACL", "LOG") == []


def test_a_failover_that_leaves_connections_open_is_followed(start_gateway, relay, own):
    old, new = own(Redis()), own(Redis())
    name = relay(old.port)
    gateway = start_gateway(redis={"url": f"redis://127.0.0.1:{name.port}", "timeout_ms": 2000}, share_filters=False)
    gateway.get("/products/100")
    wait_until(lambda: old.command("DBSIZE"))

    old.command("REPLICAOF", "127.0.0.1", new.port)
    name.target_port = new.port

    keys = itertools.cycle(range(1, 100))
    wait_until(lambda: gateway.get(f"/products/{next(keys)}", {"Cache-Control": "no-cache"}) and new.command("DBSIZE"))
