"""Child processes that never outlive us, free ports, scratch folders and waiting."""

import contextlib
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")
Command = Sequence[str | int | Path]

ROOT = Path(__file__).resolve().parent.parent
LOOPBACK = "127.0.0.1"

# The kernel signals a child when the thread that started it ends, so one lasting thread starts them all.
_starter = ThreadPoolExecutor(1)
_ports_given: set[int] = set()


class Resource:
    """Something that close(), or the end of a `with`, cleans up. What it acquired last is released first."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()

    def enter_context(self, manager: contextlib.AbstractContextManager[T]) -> T:
        return self._stack.enter_context(manager)

    def callback(self, function: Callable[[], object]) -> None:
        self._stack.callback(function)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


def wait_until(condition: Callable[[], T | None], what: str = "a condition", timeout: float = 20) -> T:
    """Returns the first true value of `condition`, or raises TimeoutError."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.025)
    return value


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        if port not in _ports_given:
            with contextlib.suppress(OSError), socket.socket() as trial:
                trial.bind((LOOPBACK, port))
                _ports_given.add(port)
                return port


def is_listening(port: int) -> bool:
    with socket.socket() as trial:
        return trial.connect_ex((LOOPBACK, port)) == 0


def wait_for_port(port: int) -> None:
    wait_until(lambda: is_listening(port), f"port {port}")


def without_root() -> list[str]:
    """A prefix for commands that refuse to run as root."""
    if os.geteuid() != 0:
        return []
    nobody = pwd.getpwnam("nobody")
    return ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]


@contextlib.contextmanager
def scratch_directory(*, unprivileged: bool = False) -> Iterator[Path]:
    """With `unprivileged`, it belongs to the user of without_root()."""
    with tempfile.TemporaryDirectory(prefix="bloomgate-", ignore_cleanup_errors=True) as name:
        if unprivileged and os.geteuid() == 0:
            shutil.chown(name, "nobody")
        yield Path(name)


def program(name: str) -> str:
    """Finds a program, also in the sbin folders that an ordinary user's PATH lacks."""
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not found:
        raise FileNotFoundError(f"{name} is not installed")
    return found


def run(command: Command, cwd: Path | None = None) -> str:
    """Runs a command to its end and returns its output, which a failure's exception includes."""
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(done.args)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def exit_on_signals() -> None:
    """Makes a program unwind, and so clean up, when it is told to stop."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


class Process(Resource):
    """A running program whose output is appended to `log_path`."""

    def __init__(
        self,
        command: Command,
        log_path: Path,
        *,
        env: Mapping[str, str] | None = None,
        unprivileged: bool = False,
        stop_signal: signal.Signals = signal.SIGTERM,
    ) -> None:
        super().__init__()
        self.log_path = log_path
        self._name = Path(str(command[0])).name
        self._stop_signal = stop_signal
        words = [*(without_root() if unprivileged else []), "setpriv", f"--pdeathsig={stop_signal.name}", *command]
        with log_path.open("ab") as log:
            self._child = _starter.submit(
                lambda: subprocess.Popen(
                    [str(word) for word in words],
                    cwd=log_path.parent,
                    env={**os.environ, **(env or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            ).result()
        self.pid = self._child.pid
        self.callback(self.stop)

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
        """Like wait_until, but gives up, showing the log, as soon as the program exits."""

        def checked() -> T | None:
            if self.exit_code is not None:
                raise RuntimeError(f"{self._name} exited with {self.exit_code} before {what}:\n{self.log[-4000:]}")
            return condition()

        return wait_until(checked, f"{self._name}: {what}", timeout)

    def wait_for_port(self, port: int) -> None:
        self.wait_until(lambda: is_listening(port), "listening")

    def family(self) -> list[int]:
        """The IDs of the process and its living descendants, parents first."""
        pids = [self.pid] if self.exit_code is None else []
        for pid in pids:
            with contextlib.suppress(OSError):
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    pids.extend(int(child) for child in children.read_text().split())
        return pids

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def freeze(self) -> None:
        self.send_signal(signal.SIGSTOP)  # the parent first, so that it starts no more children
        self._signal_family(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_family(signal.SIGCONT)

    def kill(self) -> None:
        self.send_signal(signal.SIGSTOP)
        killed = self._signal_family(signal.SIGKILL)
        self._child.wait()
        wait_until(lambda: not any(map(_is_running, killed)), "killed processes to end")

    def wait(self, timeout: float | None = 30) -> int:
        return self._child.wait(timeout)

    def stop(self, timeout: float = 30) -> int:
        """Asks the program to end, kills it after `timeout`, and returns its exit code."""
        self.thaw()
        self.send_signal(self._stop_signal)
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            return self.wait()

    def cpu_seconds(self) -> float:
        """CPU time of the whole family, with that of children which have ended."""
        ticks = sum(int(field) for pid in self.family() for field in _stat(pid)[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def cpu_clock(self) -> Callable[[], float]:
        """A finer and quicker reading of the CPU time of those who are in the family now."""
        readings = dict.fromkeys(self.family(), 0.0)

        def read() -> float:
            for pid in readings:
                with contextlib.suppress(OSError):
                    readings[pid] = time.clock_gettime(~pid << 3 | 2)  # the ID that clock_getcpuclockid(3) gives
            return sum(readings.values())

        return read

    def memory_bytes(self, *, peak: bool = False) -> int:
        """Resident memory of the first process."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024

    def _signal_family(self, number: int) -> list[int]:
        pids = self.family()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids


def _stat(pid: int) -> list[str]:
    """The fields of proc(5)'s stat file from the state on, or none if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def _is_running(pid: int) -> bool:
    return _stat(pid)[:1] not in ([], ["Z"])
