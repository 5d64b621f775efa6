"""A bloomgate process and its admin API."""

import json
import os
import re
import ssl
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from testbed import wire
from testbed.client import Client, Response
from testbed.process import LOOPBACK, ROOT, Process, Resource, free_port, scratch_directory
from testbed.products import ABSENT_PATH

Config = dict[str, Any]

_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|\w+\.\w+:\d+:\d+: runtime error:")


class GatewayError(Exception):
    """The gateway crashed, reported a fault in itself, or refused a command."""


def binary() -> Path:
    path = Path(os.environ.get("BLOOMGATE", ROOT / "build/bloomgate")).resolve()
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: build it, or name the program in $BLOOMGATE")
    return path


def run_bloomgate(
    *arguments: str | Path, env: Mapping[str, str] | None = None, timeout: float = 60
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. It may fail, but not crash."""
    done = subprocess.run(
        [binary(), *arguments], env={**os.environ, **(env or {})}, capture_output=True, text=True, timeout=timeout
    )
    if done.returncode < 0 or _SANITIZER_REPORT.search(done.stderr):
        raise GatewayError(f"bloomgate {arguments} crashed with {done.returncode}:\n{done.stderr}")
    return done


class Gateway(Resource):
    """A config file with free ports, until start() makes it a process. A setting whose value is None is left out.

    Closing raises GatewayError if the process crashed, exited with an error or printed a sanitizer's report.
    `wrapper` is a command, such as prlimit or taskset, that executes the program.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        *,
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__()
        self.config: Config = {"listen": f"{LOOPBACK}:{free_port()}", **config}
        self.config["admin"] = {"listen": f"{LOOPBACK}:{free_port()}", **config.get("admin", {})}
        self.address, self.port = _endpoint(self.config["listen"])
        self.admin_port = _endpoint(self.config["admin"]["listen"])[1]
        self.tls = tls  # what connect() trusts
        self.directory = self.enter_context(scratch_directory())
        self.config_path = self.directory / "bloomgate.json"
        self._log_path = self.directory / "bloomgate.log"
        self._log_path.touch()
        self._env = env
        self._wrapper = wrapper
        self._running = False
        self._baseline: Config = {}
        self.write_config()

    def write_config(self, **changes: Any) -> None:
        """Writes `config`, after `changes`, to the file. The process is not told."""
        self.config.update(changes)
        self.config_path.write_text(json.dumps(_without_none(self.config), indent=2))

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs a command, such as check, with this config."""
        return run_bloomgate(*arguments, "--config", self.config_path, env=self._env)

    def install(self) -> None:
        if (done := self.command("install")).returncode != 0:
            raise GatewayError(f"install failed:\n{done.stdout}{done.stderr}")

    def start(self) -> None:
        """Starts serving, also after stop() or kill(), and waits for the ports to open."""
        command = [*self._wrapper, str(binary()), "serve", "--config", str(self.config_path)]
        self.process = self.enter_context(Process(command, self._log_path, env=self._env))
        self.callback(self.stop)
        self._running = True
        self._baseline = {}
        self.process.wait_for_port(self.admin_port)
        if self.address == LOOPBACK:
            self.process.wait_for_port(self.port)

    def stop(self) -> None:
        """Sends SIGTERM and waits for a clean exit."""
        if self._running:
            self._running = False
            self._check_end(self.process.stop())

    def kill(self) -> None:
        self._running = False
        earlier_exit = self.process.exit_code
        self.process.kill()
        self._check_end(earlier_exit or 0)

    def wait_for_exit(self) -> int:
        """For an exit that is expected, with whatever code."""
        code = self.process.wait()
        self._running = False
        self._check_end(min(code, 0))
        return code

    def send_signal(self, number: int) -> None:
        self.process.send_signal(number)

    @property
    def log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def wait_for_log(self, pattern: str, timeout: float = 30) -> re.Match[str]:
        return self.process.wait_until(lambda: re.search(pattern, self.log), f"logging {pattern!r}", timeout)

    def connect(self, timeout: float = 20) -> Client:
        return Client(self.port, address=self.address, tls=self.tls, timeout=timeout)

    def get(self, target: str, headers: wire.Fields = ()) -> Response:
        return self.request("GET", target, headers)

    def request(self, method: str, target: str, headers: wire.Fields = (), body: bytes | None = None) -> Response:
        """One request on a connection of its own."""
        with self.connect() as client:
            return client.request(method, target, headers, body)

    def admin(
        self,
        method: str,
        target: str,
        body: object = None,
        headers: Mapping[str, str | None] | None = None,
        timeout: float = 60,
    ) -> Response:
        """Calls the admin API with the config's token. A body that is not bytes is sent as JSON."""
        token = self.config["admin"].get("token")
        fields = {"Host": f"{LOOPBACK}:{self.admin_port}", "Authorization": token and f"Bearer {token}"}
        if body is not None and not isinstance(body, bytes):
            body, fields["Content-Type"] = json.dumps(body).encode(), "application/json"
        with Client(self.admin_port, timeout=timeout) as client:
            return client.request(method, target, {**fields, **(headers or {})}, body)

    def post(self, target: str, body: object = None, timeout: float = 60) -> Any:
        """An admin POST that must succeed; returns its JSON."""
        return _json_of(self.admin("POST", target, b"" if body is None else body, timeout=timeout))

    def status(self) -> Any:
        return _json_of(self.admin("GET", "/status"))

    def route_status(self, route: int | str = 0) -> Any:
        """A route's part of /status, by position or name."""
        routes = self.status()["routes"]
        return routes[route] if isinstance(route, int) else {each["name"]: each for each in routes}[route]

    def outcomes(self, route: int | str = 0) -> Counter[str]:
        """How the route's requests ended since reset_counters(); zeros are left out."""
        return self._counted("outcomes", route)

    def events(self, route: int | str = 0) -> Counter[str]:
        return self._counted("events", route)

    def reset_counters(self) -> None:
        self._baseline = {route["name"]: route for route in self.status()["routes"]}

    def is_ready(self) -> bool:
        return self.admin("GET", "/readyz").status == 200

    def is_protecting(self) -> bool:
        """Whether it is ready and every route that enforces is protecting."""
        status = self.status()
        return status["ready"] and all(route["protecting"] for route in status["routes"] if route["mode"] == "enforce")

    def wait_until_ready(self, timeout: float = 30) -> None:
        self.process.wait_until(self.is_ready, "being ready", timeout)

    def wait_until_protecting(self, timeout: float = 30) -> None:
        try:
            self.process.wait_until(self.is_protecting, "protecting", timeout)
        except TimeoutError as error:
            error.add_note(str([route.get("why_not") for route in self.status()["routes"]]))
            raise

    def learn_404(self, target: str = ABSENT_PATH, headers: wire.Fields = (), route: int | str = 0) -> None:
        """Asks for an absent key until the filter answers, which takes the gateway's probes of the origin."""
        before = self.outcomes(route)["filter"]

        def rejected() -> bool:
            self.get(target, headers)
            return self.outcomes(route)["filter"] > before

        self.process.wait_until(rejected, f"rejecting {target} by the filter")

    def _counted(self, kind: str, route: int | str) -> Counter[str]:
        now = self.route_status(route)
        return Counter(now[kind]) - Counter(self._baseline.get(now["name"], {}).get(kind, {}))

    def _check_end(self, code: int) -> None:
        if code != 0 or _SANITIZER_REPORT.search(self.log):
            raise GatewayError(f"the gateway exited with {code}:\n{self.log[-8000:]}")


def _endpoint(text: str) -> tuple[str, int]:
    address, _, port = text.rpartition(":")
    return address.strip("[]"), int(port)


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_none(item) for name, item in value.items() if item is not None}
    return [_without_none(item) for item in value] if isinstance(value, list) else value


def _json_of(response: Response) -> Any:
    if response.status >= 300:
        raise GatewayError(f"the admin API answered {response.status}: {response.text}")
    return response.json()
