"""Redis under Sentinel, and Redis Cluster. `config` is the gateway's "redis" setting."""

import random
from typing import Any

from testbed.process import LOOPBACK, Resource, free_port, run, wait_until
from testbed.redis import Redis

_QUICK_SYNC = "repl-diskless-sync-delay 0"


def _is_in_step(server: Redis) -> bool:
    return server.info().get("master_link_status") == "up"


class SentinelGroup(Resource):
    """A master, its replica and a sentinel."""

    NAME = "shop"

    def __init__(self) -> None:
        super().__init__()
        with self._closing_on_error():
            first = self.enter_context(Redis(_QUICK_SYNC))
            self.servers = [first, self.enter_context(Redis(_QUICK_SYNC, f"replicaof {LOOPBACK} {first.port}"))]
            wait_until(lambda: _is_in_step(self.servers[1]), "the replica")
            settings = [
                f"sentinel monitor {self.NAME} {LOOPBACK} {first.port} 1",
                f"sentinel down-after-milliseconds {self.NAME} 1000",
                f"sentinel failover-timeout {self.NAME} 2000",
            ]
            self.sentinel = self.enter_context(Redis(*settings, sentinel=True))
        self.config: dict[str, Any] = {"url": self.sentinel.url, "sentinel": self.NAME}

    def master(self) -> Redis:
        port = int(self.sentinel.command("SENTINEL", "get-master-addr-by-name", self.NAME)[1])
        return next(server for server in self.servers if server.port == port)

    def fail_over(self) -> None:
        """Kills the master, waits for its successor, and brings it back as a replica."""
        wait_until(lambda: any(map(_is_in_step, self.servers)), "a replica that can take over", 60)
        old = self.master()
        old.crash()
        wait_until(lambda: self.master() is not old, "a failover", 60)
        old.start()
        old.command("REPLICAOF", LOOPBACK, self.master().port)


class Cluster(Resource):
    """Three masters with a replica each."""

    def __init__(self) -> None:
        super().__init__()
        settings = [
            _QUICK_SYNC,
            "cluster-enabled yes",
            "cluster-node-timeout 1000",
            "cluster-replica-validity-factor 0",
        ]
        with self._closing_on_error():
            self.servers = [self.enter_context(Redis(*settings, f"cluster-port {free_port()}")) for _ in range(6)]
            self._manage("create", *map(_address, self.servers), "--cluster-replicas", "1")
            self._wait_until_whole()
        self.config: dict[str, Any] = {"url": [server.url for server in self.servers[:3]], "cluster": True}

    def masters(self) -> list[Redis]:
        return [server for server in self.servers if server.info()["role"] == "master"]

    def master(self) -> Redis:
        return self.masters()[0]

    def fail_over(self) -> None:
        """Kills a master, waits for its successor, and brings it back as a replica."""
        self._wait_until_whole()
        old = self.master()
        replicas = [server for server in self.servers if _is_in_step(server)]
        old.crash()
        wait_until(lambda: any(server.info()["role"] == "master" for server in replicas), "a failover", 60)
        old.start()
        self._wait_until_whole()

    def reshard(self, chance: random.Random, slots: int = 500) -> None:
        """Moves slots, with their keys, from the master that has most to another."""
        self._wait_until_whole()
        source, *others = sorted(self.masters(), key=_slot_count, reverse=True)
        ends = ["--cluster-from", _node_id(source), "--cluster-to", _node_id(chance.choice(others))]
        self._manage("reshard", _address(source), *ends, "--cluster-slots", str(slots))

    def _wait_until_whole(self) -> None:
        def is_whole() -> bool:
            views = [[slots[:2] + slots[2][:2] for slots in each.command("CLUSTER", "SLOTS")] for each in self.servers]
            return (
                all(b"cluster_state:ok" in server.command("CLUSTER", "INFO") for server in self.servers)
                and all(sorted(view) == sorted(views[0]) for view in views)
                and sum(map(_is_in_step, self.servers)) == 3
            )

        wait_until(is_whole, "the cluster to be whole", 60)

    def _manage(self, *arguments: str) -> None:
        run(["redis-cli", "--cluster", *arguments, "--cluster-yes"])


def _address(server: Redis) -> str:
    return f"{LOOPBACK}:{server.port}"


def _node_id(server: Redis) -> str:
    return str(server.command("CLUSTER", "MYID").decode())


def _slot_count(server: Redis) -> int:
    ranges = server.command("CLUSTER", "SLOTS")
    return sum(last - first + 1 for first, last, owner, *_ in ranges if owner[1] == server.port)
