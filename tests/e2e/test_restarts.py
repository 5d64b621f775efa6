"""serve --takeover, and socket activation. RESTARTS=100 makes the runs under load long."""

import os
import signal
import socket
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from testbed import Client, Process, Reply, free_port, wait_until
from testbed.gateway import binary
from testbed.http2 import Http2Client
from testbed.process import LOOPBACK, is_listening, program, without_root
from testbed.products import ABSENT_PATH

RESTARTS = int(os.environ.get("RESTARTS", "3"))


@pytest.fixture
def serve(own, tmp_path):
    """serve(gateway, *arguments) starts another process with that config, which must not crash."""
    started = []

    def start(gateway, *arguments, wrapper=()):
        command = [*wrapper, binary(), "serve", "--config", gateway.config_path, *arguments]
        started.append(own(Process(command, tmp_path / f"{len(started)}.log")))
        return started[-1]

    yield start
    for process in started:
        assert process.stop() in (0, 1, -signal.SIGKILL), process.log
        assert "Sanitizer" not in process.log, process.log


@pytest.fixture
def take_over(serve):
    def start(gateway):
        return logged(serve(gateway, "--takeover"), "took over")

    return start


@pytest.fixture
def stall_loads(database):
    """stall_loads() keeps filters from loading, until its result is closed."""
    blocker = database.connect()

    def stall():
        blocker.cursor().execute("LOCK products")
        return blocker

    yield stall
    blocker.close()


def logged(process, text):
    process.wait_until(lambda: text in process.log, f"logging {text!r}")
    return process


def refusal(process):
    assert process.wait() == 1, process.log
    return process.log


@contextmanager
def load(gateway, background):
    """Yields counts of (path, status, stage). No client tries again, so a refusal or a reset fails the test."""
    finished, lock, seen = threading.Event(), threading.Lock(), Counter()

    def shop(keeps_alive):
        while not finished.is_set():
            with gateway.connect() as client:
                is_open = True
                while is_open and not finished.is_set():
                    for method, path in ("GET", ABSENT_PATH), ("POST", "/orders"), ("GET", "/products/7"):
                        answer = client.request(method, path, body=b"teapot" if method == "POST" else None)
                        with lock:
                            seen[path, answer.status, answer.detail if path == ABSENT_PATH else ""] += 1
                        if answer.headers.get("Connection") == "close":
                            break
                    is_open = keeps_alive and answer.headers.get("Connection") != "close"

    def flow():
        before = total()
        wait_until(lambda: total() > before + 20 or any(each.done() for each in clients), "traffic")

    def total():
        with lock:
            return seen.total()

    clients = [background(shop, keeps_alive) for keeps_alive in (True, False) * 3]
    try:
        yield seen, flow
    finally:
        finished.set()
    for client in clients:
        client.result()
    print(seen)


@pytest.mark.parametrize("secure", [False, True])
def test_takeovers_under_load_fail_no_request_and_stay_protected(
    start_gateway, take_over, origin, authority, background, secure
):
    origin.handle("/orders", Reply(201, "placed"))
    tls = {"tls": authority.issue().config, "client_tls": authority.client_context()} if secure else {}
    gateway = start_gateway(**tls)
    processes = [gateway.process]
    with load(gateway, background) as (seen, flow):
        for _ in range(RESTARTS):
            flow()
            processes.append(take_over(gateway))
            assert gateway.is_ready()
        flow()
    assert set(seen) == {(ABSENT_PATH, 404, "filter"), ("/orders", 201, ""), ("/products/7", 200, "")}
    assert origin.count("/orders") == seen["/orders", 201, ""]
    assert [process.wait() for process in processes[:-1]] == [0] * RESTARTS


def test_the_404_is_learned_before_the_first_request(gateway, take_over):
    assert "learned the 404" in take_over(gateway).log.partition("took over")[0]


def test_a_slow_request_finishes_while_the_new_process_serves(gateway, take_over, origin, background):
    hold = origin.hold("/products/7")
    slow = background(gateway.get, "/products/7")
    hold.wait_for_arrival()
    take_over(gateway)
    gateway.wait_for_log("draining")
    assert gateway.get("/products/8").status == 200
    assert all(gateway.is_ready() for _ in range(10))
    hold.release()
    assert slow.result().status == 200
    assert gateway.wait_for_exit() == 0


def test_idle_connections_move_to_the_newest_process(gateway, take_over):
    with gateway.connect() as used, gateway.connect() as unused:
        used.get("/products/7")
        second = take_over(gateway)
        take_over(gateway)
        assert (gateway.wait_for_exit(), second.wait()) == (0, 0)
        for client in used, unused:
            answer = client.get(ABSENT_PATH)
            assert (answer.detail, answer.headers.get("Connection")) == ("filter", "")


def test_idle_tls_connections_are_told_to_go_before_they_close(start_gateway, take_over, authority):
    gateway = start_gateway(tls=authority.issue().config, client_tls=authority.client_context())
    with gateway.connect() as idle, Http2Client(gateway.port, tls=authority.client_context()) as http2:
        with Client(gateway.admin_port) as admin:
            admin.get("/healthz")
            take_over(gateway)
            assert admin.is_closed_by_peer()  # so the time in which a stop closes idle connections has passed
        assert http2.is_closed_by_peer()
        assert {code for code, _ in http2.goaways} == {0}
        answer = idle.get("/products/7")
        assert (answer.status, answer.headers["Connection"]) == (200, "close")
    assert gateway.wait_for_exit() == 0


def test_a_kill_switch_stays_on_even_if_thrown_during_the_takeover(gateway, serve, stall_loads):
    blocker = stall_loads()
    new = logged(serve(gateway, "--takeover"), "serves until")
    gateway.post("/mode?mode=off")
    blocker.close()
    logged(new, "took over")
    logged(serve(gateway, "--takeover"), "took over")
    assert new.wait() == 0
    assert gateway.route_status()["mode"] == "off"


def test_a_key_that_only_the_origin_knows_gets_no_404_after_a_takeover(gateway, take_over, origin):
    origin.handle("/products/5000", Reply(200, "kept elsewhere"), probes=True)
    wait_until(lambda: gateway.get("/products/5000").status == 200)
    take_over(gateway)
    assert gateway.wait_for_exit() == 0
    assert gateway.get("/products/5000").status == 200


def test_with_no_gateway_running_it_just_starts(make_gateway, serve):
    gateway = make_gateway()
    logged(serve(gateway, "--takeover"), "ready")
    assert gateway.get("/products/7").status == 200


def test_a_new_process_that_cannot_serve_as_well_leaves_the_old_one(gateway, serve, database):
    assert "add --takeover" in refusal(serve(gateway))
    database.execute("CREATE TABLE gadgets (id int PRIMARY KEY)")
    (route,) = gateway.config["routes"]
    for renamed in {}, {"name": "gadgets"}:
        gateway.write_config(routes=[{**route, "table": "gadgets", **renamed}])
        log = refusal(serve(gateway, "--takeover"))
        assert "would not be protected" in log
        assert log.splitlines()[-1].count("--config") == 1
    gateway.write_config(routes=[route], threads="many")
    assert "threads" in refusal(serve(gateway, "--takeover"))
    assert gateway.get(ABSENT_PATH).detail == "filter"
    assert "draining" not in gateway.log


def test_it_waits_for_an_origin_that_does_not_answer(gateway, serve, origin):
    origin.stop()
    new = logged(serve(gateway, "--takeover"), "not taking over yet")
    assert gateway.get(ABSENT_PATH).detail == "filter"
    assert "draining" not in gateway.log
    origin.start()
    assert "learned the 404" in logged(new, "took over").log.partition("took over")[0]


def test_it_waits_for_a_new_address_that_does_not_answer(start_gateway, serve):
    gateway, url = start_gateway(learn=False), f"http://{LOOPBACK}:{free_port()}"
    gateway.write_config(upstream=url)
    logged(serve(gateway, "--takeover"), f"{url}, which does not answer")
    assert gateway.get("/products/7").status == 200


def test_it_does_not_wait_for_an_origin_that_now_wants_a_login(gateway, take_over, origin):
    origin.handle("/products/*", Reply(401), probes=True)
    take_over(gateway)
    assert gateway.wait_for_exit() == 0
    assert gateway.get(ABSENT_PATH).status == 401


def test_one_that_is_stuck_or_dies_takes_no_traffic_and_blocks_no_other(gateway, serve, stall_loads):
    blocker = stall_loads()
    logged(serve(gateway, "--takeover"), "serves until").kill()
    gateway.wait_for_log("did not take over")
    stuck = logged(serve(gateway, "--takeover"), "listens on")
    assert {(gateway.get(ABSENT_PATH).detail, gateway.is_ready()) for _ in range(20)} == {("filter", True)}
    latest = serve(gateway, "--takeover")
    assert f"process {latest.pid} started a later takeover" in refusal(stuck)
    blocker.close()
    logged(latest, "took over")
    assert gateway.wait_for_exit() == 0


def test_of_takeovers_at_once_one_process_remains(gateway, serve):
    rivals = [serve(gateway, "--takeover") for _ in range(3)]
    assert gateway.wait_for_exit() == 0
    wait_until(lambda: sum(each.exit_code is None for each in rivals) == 1)
    assert gateway.get(ABSENT_PATH).status == 404


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_if_the_old_process_ends_first_the_new_one_serves_at_once(gateway, serve, stall_loads, end):
    blocker = stall_loads()
    new = logged(serve(gateway, "--takeover"), "listens on")
    getattr(gateway, end)()
    assert gateway.get("/other").status == 404
    assert not gateway.is_ready()
    blocker.close()
    new.wait_until(gateway.is_ready, "being ready")


def test_the_admin_address_can_change(gateway, take_over):
    old_port, gateway.admin_port = gateway.admin_port, free_port()
    gateway.write_config(admin={"listen": f"{LOOPBACK}:{gateway.admin_port}"})
    take_over(gateway)
    assert gateway.wait_for_exit() == 0
    assert gateway.is_ready()
    assert not is_listening(old_port)


def test_a_gateway_on_another_address_is_left_alone(gateway, serve):
    gateway.write_config(listen=f"{LOOPBACK}:{free_port()}")
    assert f"cannot listen on {LOOPBACK}:{gateway.admin_port}" in refusal(serve(gateway, "--takeover"))
    assert gateway.is_ready()


def test_another_program_on_the_port_is_left_alone(make_gateway, serve):
    gateway = make_gateway()
    with socket.create_server((LOOPBACK, gateway.port)):
        assert "held by another program" in refusal(serve(gateway, "--takeover"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run as another user")
def test_another_user_gets_no_sockets(gateway):
    script = (
        "import socket; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET);"
        f"s.connect('\\0bloomgate/{LOOPBACK}:{gateway.port}'); print(len(s.recv(99)))"
    )
    assert subprocess.check_output([*without_root(), "/usr/bin/python3", "-c", script], cwd="/", timeout=20) == b"0\n"
    assert gateway.is_ready()


def activator(port):
    return [program("systemd-socket-activate"), "--listen", f"{LOOPBACK}:{port}"]


def test_systemd_can_pass_the_socket_and_then_keeps_it(make_gateway, serve):
    gateway = make_gateway()
    logged(serve(gateway, wrapper=activator(gateway.port)), "Listening on")
    assert gateway.get("/products/7").status == 200
    assert "systemctl restart" in refusal(serve(gateway, "--takeover"))
    assert gateway.get("/products/7").status == 200


def test_a_passed_socket_must_be_the_configs(make_gateway, serve):
    gateway, port = make_gateway(), free_port()
    process = serve(gateway, wrapper=activator(port))
    wait_until(lambda: is_listening(port))
    assert f"systemd passed a socket on {LOOPBACK}:{port}" in refusal(process)


def test_restarts_on_a_socket_that_systemd_holds_fail_no_request(make_gateway, origin, background, own):
    origin.handle("/orders", Reply(201, "placed"))
    gateway = make_gateway()
    gateway.install()
    held = own(socket.create_server((LOOPBACK, gateway.port)))
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec setpriv --pdeathsig=TERM "$@" 3<&0 </dev/null'

    def start():
        return subprocess.Popen(["sh", "-c", script, "sh", binary(), "serve", "-c", gateway.config_path], stdin=held)

    process = start()
    try:
        with load(gateway, background) as (seen, flow):
            for _ in range(RESTARTS):
                flow()
                process.terminate()
                assert process.wait(30) == 0
                process = start()
            flow()
    finally:
        process.terminate()
        process.wait(30)
    assert {each[:2] for each in seen} == {(ABSENT_PATH, 404), ("/orders", 201), ("/products/7", 200)}
