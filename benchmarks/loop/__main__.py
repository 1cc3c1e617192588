"""Whether combk learns from its own shelf better than its peers: `make bench-loop ARGS="PART..."`.

Each run replaces its own entry in build/bench/loop.json, so parts, worlds and seeds can be run apart.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context

from benchmarks.loop.parts import Job
from benchmarks.loop.report import PEERS, YARDSTICKS, Report
from benchmarks.loop.world import score
from benchmarks.loop.worlds import KAFKA_WORLD, LONG_WORLD, SEEDS, WORLDS
from benchmarks.results import save, show, stored

PARTS = ("long", "command-line", "embedded", "peers", "kafka")  # the longest jobs first
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def jobs_of(part: str, worlds: Sequence[str], seeds: tuple[int, ...] | None) -> Iterator[Job]:
    """Unless seeds are given, the slower ways of driving combk play the first alone."""
    for world in worlds:
        if part == "peers":
            yield from (Job(peer, world, seeds or SEEDS) for peer in (*PEERS, *YARDSTICKS))
        elif world == {"kafka": KAFKA_WORLD, "long": LONG_WORLD}.get(part, world):
            default = SEEDS if part == "embedded" else SEEDS[:1]
            yield from (Job(part, world, (seed,)) for seed in seeds or default)


def run(jobs: Sequence[Job], processes: int) -> int:
    """Store each job's runs as it ends, so that one failure loses no other figure. Count the failures."""
    failures = 0
    pool = ProcessPoolExecutor(processes, get_context("spawn"))
    try:
        started = {pool.submit(job.run): job for job in jobs}
        for number, future in enumerate(as_completed(started), 1):
            job = started[future]
            if error := future.exception():
                failures += 1
                outcome = f"FAILED: {error!r}{error.__cause__ or ''}"
            else:
                _store(job, future.result())
                outcome = ", ".join(f"{score(each['clicks']):,.0f}" for each in future.result().values())
            print(f"{number}/{len(jobs)} {job.world}, {job.policy}: {outcome}", file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)
    return failures


def _store(job: Job, found: dict[int, dict]) -> None:
    runs = stored("loop").get("runs", {})
    runs.setdefault(job.world, {}).setdefault(job.policy, {}).update({str(s): r for s, r in found.items()})
    save("loop", {"runs": runs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all), or report to run none"
    )
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS), metavar="WORLD")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help=f"(default: {SEEDS})")
    parser.add_argument("--processes", type=int, default=2, help="each with one thread (default: 2)")
    given = parser.parse_args()
    if unknown := set(given.parts).difference(PARTS, ["report"]):
        parser.error(f"there is no part {', '.join(unknown)}")
    if given.processes < 1:
        parser.error(f"--processes {given.processes} runs nothing: give 1 or more")
    seeds = given.seeds and tuple(dict.fromkeys(given.seeds))
    jobs = {
        part: list(jobs_of(part, given.worlds, seeds)) for part in PARTS if part in (given.parts or PARTS)
    }
    if idle := [part for part in given.parts if jobs.get(part) == []]:
        parser.error(
            f"{idle[0]} plays none of those worlds: long plays {LONG_WORLD}, and kafka {KAFKA_WORLD}"
        )

    os.environ.update(dict.fromkeys(THREADS, "1"))  # the pool's processes inherit them
    live = jobs.pop("kafka", [])  # runs against the wall clock, and so with nothing beside it
    failures = run([job for each in jobs.values() for job in each], given.processes) + run(live, 1)

    runs = stored("loop").get("runs", {})
    tables = Report(runs, seeds or SEEDS).tables()
    save("loop", {"tables": tables, "runs": runs})
    for title, rows in tables.items():
        show(title, [{name: _rounded(value) for name, value in row.items()} for row in rows])
    if failures:
        sys.exit(f"{failures} jobs failed: the tables lack their figures, or hold earlier ones.")


def _rounded(value: object) -> object:
    return f"{value:.3f}" if isinstance(value, float) else value


if __name__ == "__main__":
    main()
