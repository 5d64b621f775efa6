import json
import threading
from collections import Counter

import yaml

from testbed import ROOT, Client, Process, Reply, free_port, wait_until
from testbed.process import program

# Only a connection that could not be made is tried again, so a request that a replica drops shows.
HAPROXY_CONFIG = """
defaults
  mode http
  timeout connect 5s
  timeout client 30s
  timeout server 30s
listen gateways
  bind 127.0.0.1:{port}
  option httpchk GET /readyz
  option redispatch 1
  retry-on conn-failure
  timeout check 5s
  default-server check inter 50ms rise 1 fall 1
"""


def start_haproxy(replicas, directory, own):
    port = free_port()
    servers = [f"  server s{each.port} 127.0.0.1:{each.port} port {each.admin_port}\n" for each in replicas]
    (directory / "haproxy.cfg").write_text(HAPROXY_CONFIG.format(port=port) + "".join(servers))
    own(Process([program("haproxy"), "-db", "-f", "haproxy.cfg"], directory / "haproxy.log")).wait_for_port(port)
    return port


def test_a_rolling_restart_behind_haproxy_drops_no_request(start_gateway, origin, background, tmp_path, own):
    origin.handle("/orders", Reply(201, "placed"))
    replicas = [start_gateway() for _ in range(3)]
    port = start_haproxy(replicas, tmp_path, own)
    finished = threading.Event()

    def shop():
        statuses = Counter()
        with Client(port) as client:
            while not finished.is_set():
                statuses["present", client.get("/products/7").status] += 1
                statuses["absent", client.get("/products/7000").status] += 1
                statuses["order", client.request("POST", "/orders", body=b"teapot").status] += 1
        return statuses

    shoppers = [background(shop) for _ in range(8)]
    try:
        for replica in replicas:
            wait_until(lambda each=replica: each.outcomes().total() >= 100, "traffic before the restart")
            replica.stop()
            replica.start()
            wait_until(lambda each=replica: each.outcomes().total() >= 100, "traffic after the restart")
    finally:
        finished.set()

    statuses = sum((shopper.result() for shopper in shoppers), Counter())
    assert set(statuses) == {("present", 200), ("absent", 404), ("order", 201)}, statuses
    assert origin.count("/orders") == statuses["order", 201]


def test_the_kubernetes_config_serves_and_passes_its_probes(start_gateway, database, redis):
    manifests = {each["kind"]: each for each in yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())}
    config = json.loads(manifests["ConfigMap"]["data"]["bloomgate.json"])
    container = manifests["Deployment"]["spec"]["template"]["spec"]["containers"][0]
    secret = {"DATABASE_URL": database.url, "REDIS_URL": redis.url, "BLOOMGATE_ADMIN_TOKEN": "sesame"}
    assert secret.keys() == manifests["Secret"]["stringData"].keys()
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    assert config.pop("listen").endswith(f":{ports['http']}")
    assert config.pop("admin")["listen"].endswith(f":{ports['admin']}")
    del config["upstream"]

    gateway = start_gateway(**config, admin={"token": "sesame"}, env=secret)

    assert gateway.get("/products/7").status == 200
    for probe in ("livenessProbe", "readinessProbe"):
        as_kubelet = {"Authorization": None, "Host": "10.0.0.5:8081"}
        assert gateway.admin("GET", container[probe]["httpGet"]["path"], headers=as_kubelet).status == 200
