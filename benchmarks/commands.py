"""Times every command and API call on small, usual and tenfold simulated inputs, with peak memory.

Arguments choose among the parts: small, usual, tenfold, and with 500,000 items console and console-kafka.
"""

import http.client
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks import commands_console
from benchmarks.results import save, show, stored
from tests.support.broker import Kafka
from tests.support.services import Service

# Users and periods of the simulated shop, then the rows of the solver's matrix.
SIZES = {"small": (1000, 16, 100), "usual": (35_000, 48, 1000), "tenfold": (350_000, 48, 10_000)}
CONSOLE = ("console", "console-kafka")
COLUMNS = 5000
REQUESTS = 500

Timing = tuple[str, float, float | None]  # what, seconds, peak MB


def combk(*arguments: object, name: str | None = None, env: dict[str, str] | None = None) -> Timing:
    began = time.perf_counter()
    command = [sys.executable, "-m", "combk.ops", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, **(env or {})})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"combk {arguments[0]} failed")
    return name or str(arguments[0]), time.perf_counter() - began, usage.ru_maxrss / 1024


def write_inputs(folder: Path, rows: int) -> None:
    """Make a CSV log whose clicks carry a dwell time, and a matrix for the solver."""
    import duckdb

    duckdb.sql(f"""SELECT "user", item, epoch_ms(time) AS time, type, category, amount,
        behaviour ->> 'all_dwell_time' AS all_dwell_time FROM '{folder}/log.parquet'""").write_csv(
        f"{folder}/log.csv"
    )
    rng = np.random.default_rng(0)
    tastes = np.exp(rng.normal(size=(rows, 8)) @ rng.normal(size=(8, COLUMNS)) / 3)
    np.save(folder / "matrix.npy", (tastes / np.arange(1, COLUMNS + 1)).astype(np.float32))


def embedded(folder: Path, users: int, periods: int, rows: int) -> Iterator[Timing]:
    log, state = folder / "log.csv", ("--state", folder / "state")
    shop = "--users", users, "--periods", periods, "--catalogue-out", folder / "items.csv"
    yield combk("simulate", folder / "log.parquet", *shop)
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # a child's peak memory starts at its parent's
        pool.apply(write_inputs, (folder, rows))
    yield combk("check", log)
    yield combk("run", log, *state)
    (folder / "users").write_text("".join(f"u{user}\n" for user in range(users)))
    yield combk("window", "u1", *state, name="window, one user")
    yield combk("window", "--users", folder / "users", *state, name="window, every user")
    yield combk("explain", "sku1", *state)
    yield combk("label", log)
    yield combk("solve", folder / "matrix.npy")


def environment(folder: Path, broker: str) -> dict[str, str]:
    return {
        "COMBK_BROKER": broker,
        "COMBK_TOPIC_PREFIX": f"{folder.name}-",
        "COMBK_STATE": str(folder / "live"),
    }


def streamed(folder: Path, broker: str) -> Iterator[Timing]:
    events = count_events(folder)
    env = environment(folder, broker)
    yield combk("replay", folder / "log.csv", env=env)
    yield combk("load", "--catalogue", folder / "items.csv", env=env)
    began = time.perf_counter()
    service = Service(folder / "serve.log", "serve", "--rest", "1h", env=env)
    try:
        peak = 0

        def current() -> bool:
            nonlocal peak
            parent = psutil.Process(service.process.pid)
            peak = max(peak, sum(each.memory_info().rss for each in (parent, *parent.children())))
            status, body = service.get("/v1/kset")
            return status == 200 and not (kset := json.loads(body))["fallback"] and kset["events"] >= events

        service.wait(current, timeout=900)
        yield "serve, to a model's K-set of all events", time.perf_counter() - began, peak / 2**20
        yield "GET /v1/kset, median", request_seconds(service.port, ["/v1/kset"] * REQUESTS), None
        paths = [f"/v1/window?user=u{user}" for user in range(REQUESTS)]
        yield "GET /v1/window, median", request_seconds(service.port, paths), None
    finally:
        service.stop()
    yield combk("tail", "--once", env=env)
    yield combk("shelf", "status", env=env, name="shelf status")
    yield combk("explain", "sku1", env=env, name="explain, on Kafka")


def request_seconds(port: int, paths: list[str]) -> float:
    connection, seconds = http.client.HTTPConnection("127.0.0.1", port), []
    for path in paths:
        began = time.perf_counter()
        connection.request("GET", path)
        response = connection.getresponse()
        if not response.read() or response.status != 200:
            raise RuntimeError(f"GET {path} gave {response.status}")
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def count_events(folder: Path) -> int:
    with (folder / "log.csv").open("rb") as log:
        return sum(1 for _ in log) - 1


def timings(folder: Path, size: str, broker: str) -> Iterator[Timing]:
    yield from embedded(folder, *SIZES[size])
    yield min(combk("--help") for _ in range(5))
    yield from streamed(folder, broker)
    report = "--report", folder / "report.html"
    yield combk("backtest", folder / "log.csv", "--folds", 1, *report, name="backtest, one fold")
    if size == "small":
        yield combk("demo")


def large_inputs(folder: Path) -> tuple[Path, tuple[object, ...]]:
    """A log, and the flags for a catalogue of 500,000 items and its rules."""
    log, items, rules = folder / "log.parquet", folder / "items.parquet", folder / "rules.toml"
    combk("simulate", log, *commands_console.SHOP)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(commands_console.write_catalogue, (items,))
    rules.write_text(commands_console.RULES)
    return log, ("--catalogue", items, "--rules", rules)


def console_on_a_folder(folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    (log, files), state = large_inputs(folder), ("--state", folder / "state")
    yield _row(combk("run", log, *files, *state))
    yield _row(combk("window", "u1", *state))
    yield _row(combk("load", *files[2:], "--dry-run", *state, name="load --rules --dry-run"))
    yield from commands_console.console(folder, *state)


def console_on_kafka(folder: Path, broker: str) -> Iterator[tuple[str, dict[str, float]]]:
    """Beside `combk serve`, whose selector goes on solving every ten seconds."""
    (log, files), env = large_inputs(folder), environment(folder, broker)
    combk("replay", log, env=env)
    yield _row(combk("load", *files, env=env))
    service = Service(folder / "serve.log", "serve", "--rest", "1h", env=env)
    try:
        service.wait(lambda: '"fallback":false' in service.get("/v1/kset")[1], timeout=900)
        yield from commands_console.console(folder, env=env)
    finally:
        service.stop()


def _row(timing: Timing) -> tuple[str, dict[str, float]]:
    return f"combk {timing[0]}", {"median": timing[1], "mb": timing[2]}


def main() -> None:
    if unknown := set(parts := sys.argv[1:] or [*SIZES, *CONSOLE]) - {*SIZES, *CONSOLE}:
        sys.exit(f"there is no part {min(unknown)}: choose among {', '.join([*SIZES, *CONSOLE])}")
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch) / "kafka") as kafka:
        for size in parts:
            (folder := Path(scratch) / size).mkdir()
            if size in CONSOLE:
                rows = dict(
                    console_on_a_folder(folder)
                    if size == "console"
                    else console_on_kafka(folder, kafka.address)
                )
                save("commands", stored("commands") | {size: rows})
                show(f"{size}: seconds", [{"what": name, **each} for name, each in rows.items()])
                continue
            figures, events = {}, 0
            for name, seconds, peak in timings(folder, size, kafka.address):
                figures[name] = {"seconds": seconds, "peak_mb": peak}
                events = count_events(folder) if name == "check" else events
                save("commands", stored("commands") | {size: {"events": events, "commands": figures}})
            show(f"{size}: {events:,} events", [{"command": name, **each} for name, each in figures.items()])


if __name__ == "__main__":
    main()
