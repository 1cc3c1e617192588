"""The services under test, and a supervisor that restarts them."""

import http.client
import itertools
import logging
import secrets
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.faults.load import PARTITIONS, TASTES
from benchmarks.faults.waiting import until
from combk.streams.kafka.broker import Broker
from tests.support.cluster import Host, Network
from tests.support.services import Service

log = logging.getLogger(__name__)

W, PERIOD_SECONDS = 5, 96.0

_TOKEN = secrets.token_urlsafe()
_SETTINGS = {
    "k": 20,
    "w": W,
    "groups": TASTES,
    "dimension": 8,
    "period": PERIOD_SECONDS,
    "members": 100,
    "partitions": len(PARTITIONS),
    "checkpoint": "500ms",
    "session_timeout": "3s",
    "interval": "2s",
    "rest": "20s",
    "token": _TOKEN,
}


class Process(Service):
    """One service through all its restarts, with a host, a state directory and a log of its own."""

    def __init__(self, folder: Path, name: str, host: Host, env: dict[str, str]) -> None:
        folder.mkdir()
        self.label, self.host, self.state = folder.name, host, folder / "state"
        self.trap, self.sprung = folder / "trap", folder / "sprung"
        self.lock = threading.Lock()  # held while it is down on purpose
        env = env | {
            "COMBK_HOST": host.address,
            "COMBK_STATE": str(self.state),
            "FAULT_TRAP": str(self.trap),
            "FAULT_NAMESPACE": host.namespace or "",
        }
        launcher = ("-P", Path(__file__).with_name("launcher.py"))
        super().__init__(folder.with_suffix(".log"), name, env=env, launcher=launcher)

    def get(self, path: str) -> tuple[int, str]:
        try:
            with closing(http.client.HTTPConnection(self.host.address, self.port, timeout=5)) as connection:
                connection.request("GET", path, headers={"Authorization": f"Bearer {_TOKEN}"})
                response = connection.getresponse()
                return response.status, response.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""


class Stack:
    """Without a network, all services are on loopback."""

    def __init__(self, folder: Path, broker: Broker, network: Network | None, *, unprotected: bool) -> None:
        self.services: tuple[Process, ...] = ()
        self.unasked_exits: list[str] = []
        self._folder, self._network, self._numbers = folder, network, itertools.count(1)
        settings = _SETTINGS | {"broker": broker.broker, "topic_prefix": broker.topic_prefix}
        self._env = {f"COMBK_{key.upper()}": str(value) for key, value in settings.items()}
        self._env["FAULT_UNPROTECTED"] = "1" * unprotected

    def close(self) -> None:
        for service in self.services:
            service.kill()
            shutil.rmtree(service.state, ignore_errors=True)

    def named(self, *names: str) -> list[Process]:
        return [service for service in self.services if service.name in names]

    def add(self, name: str) -> None:
        host = self._network.add_host() if self._network else Host("127.0.0.1")
        self.services += (Process(self._folder / f"{name}-{next(self._numbers)}", name, host, self._env),)

    def retire(self, service: Process) -> None:
        """Send SIGTERM, which must end it with status 0."""
        with service.lock:
            self.services = tuple(other for other in self.services if other is not service)
            try:
                if status := service.stop():
                    self._record_exit(service, f"ended with status {status} on SIGTERM")
            except subprocess.TimeoutExpired:
                self._record_exit(service, "did not end on SIGTERM")
            finally:
                service.kill()
                shutil.rmtree(service.state, ignore_errors=True)

    @contextmanager
    def down(self, service: Process) -> Iterator[None]:
        """Kill a service, and start it again afterwards."""
        with service.lock:
            self._notice_exit(service)
            service.kill()
            service.sprung.unlink(missing_ok=True)
            try:
                yield
            finally:
                service.start()

    def restart(self, service: Process) -> None:
        with self.down(service):
            pass

    def trap(self, moment: str, *services: Process) -> Process:
        """Return the first of the services to reach that moment of a commit."""
        for service in services:
            service.trap.write_text(moment)
        try:
            return until(
                lambda: next((each for each in services if not each.trap.exists()), None),
                f"a {services[0].name} to commit",
            )
        finally:
            for service in services:
                service.trap.unlink(missing_ok=True)

    def supervise(self, stop: threading.Event) -> None:
        while not stop.wait(0.1):
            for service in self.services:
                if service.lock.acquire(blocking=False):
                    try:
                        if service in self.services and self._notice_exit(service):
                            service.start()
                    finally:
                        service.lock.release()

    def _notice_exit(self, service: Process) -> bool:
        """Say whether it has ended, and count that unless its trap ended it."""
        if (status := service.process.poll()) is None:
            return False
        if status == -signal.SIGKILL and service.sprung.exists() and "die" in service.sprung.read_text():
            service.sprung.unlink()
        else:
            self._record_exit(service, f"ended unasked with status {status}")
        return True

    def _record_exit(self, service: Process, how: str) -> None:
        self.unasked_exits.append(service.label)
        log.error("%s %s:\n%s", service.label, how, service.log.read_text()[-1000:])
