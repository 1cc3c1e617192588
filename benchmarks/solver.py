"""The solver against its targets and its peers, on simulated problems.

make bench-solver                                  # everything
make bench-solver ARGS="long-tail rules"           # some cases; the others keep their last figures
make bench-solver ARGS="uniform --scales 96 192"
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks.results import FIGURES, save, show, stored
from benchmarks.solver_cases import BRANDS, Shop, brands_and_colours, every_rule, long_tail, uniform
from benchmarks.solver_figure import plot
from combk.solver import Result, Rules, objective, solve, solve_blocks

SEEDS = range(1001, 1006)  # the search's constants were tuned on seeds below 1,000
SCALES = [3 * 2**step for step in range(10)]
EXACT_SECONDS = 60
SAME = 1 - 1e-12  # two sums of the same scores may differ in their last digits

Row = dict[str, object]


def timed(*arguments: object, repeats: int = 5, **options: object) -> tuple[Result, float]:
    """A result, and the median seconds of the whole call once its code is loaded."""
    result = solve(*arguments, **options)
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        solve(*arguments, **options)
        seconds.append(time.perf_counter() - began)
    return result, statistics.median(seconds)


def cpu_timed(*arguments: object, **options: object) -> tuple[Result, float]:
    """A result, and the CPU milliseconds of a second call, over all its threads."""
    solve(*arguments, **options)
    began = time.process_time()
    return solve(*arguments, **options), 1000 * (time.process_time() - began)


def against_the_paper(preferences: np.ndarray, repeats: int, **options: object) -> Row:
    ours, seconds = timed(preferences, 500, 40, repeats=repeats, **options)
    paper, paper_seconds = timed(preferences, 500, 40, repeats=repeats, method="rnhs-paper", **options)
    top = solve(preferences, 500, 40, method="topk", **options)
    return {
        "gap %": 100 * ours.gap,
        "ms": 1000 * seconds,
        "rnhs-paper / ours": paper.value / ours.value,
        "rnhs-paper ms": 1000 * paper_seconds,
        "topk / ours": top.value / ours.value,
    }


def group_level() -> Iterator[Row]:
    """1,000 x 16,801, K=500, W=40. Target: gap <= 0.01% within 100 ms, never below rnhs-paper"""
    for seed in SEEDS:
        preferences, sizes = long_tail(1000, 16_801, seed)
        row = against_the_paper(preferences, 5, sizes=sizes)
        met = row["gap %"] <= 0.01 and row["ms"] <= 100 and row["rnhs-paper / ours"] * SAME <= 1
        yield {"seed": seed, **row, "met": met}


def with_rules() -> Iterator[Row]:
    """The same with every rule active. Target: gap <= 0.5% within 1 s"""
    for seed in SEEDS:
        preferences, sizes = long_tail(1000, 16_801, seed)
        rules = every_rule(preferences, sizes, 500, 40, seed)
        row = against_the_paper(preferences, 1, sizes=sizes, rules=rules)
        yield {"seed": seed, **row, "met": row["gap %"] <= 0.5 and row["ms"] <= 1000}


def with_positions() -> Iterator[Row]:
    """2,000 x 1,500, K=500, W=40, position weights 1 / log2(1 + t). Target: gap <= 0.01%"""
    positions = 1 / np.log2(np.arange(2, 42))
    for seed in SEEDS:
        preferences, sizes = long_tail(2000, 1500, seed)
        row = against_the_paper(preferences, 3, sizes=sizes, positions=positions)
        _, seconds = timed(preferences, 500, 40, sizes=sizes)
        yield {"seed": seed, **row, "unweighted ms": 1000 * seconds, "met": row["gap %"] <= 0.01}


def with_quotas() -> Iterator[Row]:
    """2,000 x 5,000, K=500, W=40, position weights, 1,500 brands and 20 colours. Target: gap <= 0.01%"""
    for seed in SEEDS[:3]:
        preferences, sizes = long_tail(2200, 5000, seed)
        quotas = brands_and_colours(5000, 500, seed)
        for name, count in (("none", 0), ("brands", BRANDS), ("brands and colours", len(quotas))):
            options = {"positions": 1 / np.log2(np.arange(2, 42)), "rules": Rules(quotas=quotas[:count])}
            cold, cold_ms = cpu_timed(preferences[:2000], 500, 40, sizes=sizes[:2000], **options)
            options |= {"sizes": sizes[200:], "start": cold.items, "min_gain": 0.02}
            _, warm_ms = cpu_timed(preferences[200:], 500, 40, **options)
            row = {"gap %": 100 * cold.gap, "CPU ms": cold_ms, "warm CPU ms": warm_ms}
            yield {"seed": seed, "quotas": name, **row, "met": cold.gap <= 1e-4}


def with_min_gain() -> Iterator[Row]:
    """2,000 x 1,500, position weights, each solve replaces 200 users. Target: lose <= 0.1% at 0.02"""
    preferences, sizes = long_tail(4000, 1500, SEEDS[0])
    for k, w in ((500, 40), (50, 6)):
        free = None
        for min_gain in (0.0, 0.02, 0.05):
            options, start, figures = (
                {"positions": 1 / np.log2(np.arange(2, w + 2)), "min_gain": min_gain},
                (),
                [],
            )
            for rows in (slice(first, first + 2000) for first in range(0, 2001, 200)):
                result, ms = cpu_timed(preferences[rows], k, w, sizes=sizes[rows], start=start, **options)
                figures.append((len(np.setdiff1d(result.items, start)), result.value, result.gap, ms))
                start = result.items
            changes, value, gap, ms = np.mean(figures[1:], axis=0).tolist()
            free = free or value
            row = {"changes": changes, "lost %": 100 * (1 - value / free), "gap %": 100 * gap, "CPU ms": ms}
            yield {"k": k, "min_gain": min_gain, **row, "met": min_gain != 0.02 or row["lost %"] <= 0.1}


def against_submodlib() -> Iterator[Row]:
    """W=1, 1,000 x 7,292. Target: 5x as fast as submodlib's lazy greedy, value no lower"""
    from submodlib import FacilityLocationFunction

    for k in (500, 100):
        for seed in SEEDS:
            preferences, _ = long_tail(1000, 7292, seed)
            ours, seconds = timed(preferences, k, 1)
            kernel, peer_seconds = preferences.astype(np.float64), []  # the type that it takes without a copy
            for _ in range(3):
                peer = FacilityLocationFunction(7292, "dense", separate_rep=True, n_rep=1000, sijs=kernel)
                began = time.perf_counter()  # its set-up is not counted
                picks = peer.maximize(k, "LazyGreedy", show_progress=False)
                peer_seconds.append(time.perf_counter() - began)
            speed_up = statistics.median(peer_seconds) / seconds
            share = objective(preferences, [item for item, _ in picks], 1) / ours.value
            yield {
                "k": k,
                "seed": seed,
                "gap %": 100 * ours.gap,
                "ms": 1000 * seconds,
                "submodlib ms": 1000 * statistics.median(peer_seconds),
                "speed-up": speed_up,
                "submodlib / ours": share,
                "met": bool(speed_up >= 5 and share * SAME <= 1),
            }


def against_or_tools(scale: int) -> Iterator[Row]:
    """Section 5.6. Target: 0.999 of a proven optimum, no lower than OR-Tools at 60 s, 434x at Sc=96"""
    solve(*uniform(3, 0), method="exact")  # loads OR-Tools
    for seed in SEEDS[: 5 if scale <= 48 else 2 if scale == 96 else 1]:
        problem = uniform(scale, seed)
        ours, seconds = timed(*problem, repeats=3)
        paper, paper_seconds = timed(*problem, repeats=3, method="rnhs-paper")
        exact = solve(*problem, method="exact", time_limit=EXACT_SECONDS)
        speed_up = exact.seconds / seconds
        yield {
            "Sc": scale,
            "seed": seed,
            "OR-Tools s": exact.seconds,
            "proven": exact.stopped == "gap",
            "ours / OR-Tools": ours.value / exact.value,
            "gap %": 100 * ours.gap,
            "ms": 1000 * seconds,
            "speed-up": speed_up,
            "rnhs-paper / OR-Tools": paper.value / exact.value,
            "rnhs-paper speed-up": exact.seconds / paper_seconds,
            "met": ours.value >= exact.value * SAME and (scale != 96 or speed_up >= 434),
        }


def user_level() -> Iterator[Row]:
    """User level, 96,680 x 2,924, K=500, W=40. Target: gap <= 0.01% within 3 s"""
    for seed in SEEDS[:2]:
        row = against_the_paper(Shop.draw(96_680, 2924, seed).scores(), 1)
        yield {"seed": seed, **row, "met": row["gap %"] <= 0.01 and row["ms"] <= 3000}


def from_embeddings() -> Iterator[Row]:
    """User level, 3,357,660 x 7,292, K=500, W=40. Target: gap <= 0.1% within 5 minutes and 4 GB"""
    users = 3_357_660
    result = solve_blocks(Shop.draw(users, 7292, SEEDS[0]).scores, users, 500, 40)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    met = result.gap <= 1e-3 and result.seconds <= 300 and peak <= 4
    yield {"seed": SEEDS[0], "gap %": 100 * result.gap, "s": result.seconds, "peak GB": peak, "met": met}


CASES: dict[str, Callable[..., Iterator[Row]]] = {
    "long-tail": group_level,
    "rules": with_rules,
    "positions": with_positions,
    "quotas": with_quotas,
    "min-gain": with_min_gain,
    "submodlib": against_submodlib,
    "uniform": against_or_tools,
    "users": user_level,
    "embeddings": from_embeddings,
}


def collect(name: str, *arguments: int) -> list[Row]:
    return list(CASES[name](*arguments))


def run(name: str, *arguments: int) -> list[Row]:
    """Run a case in a fresh process, so that its memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(collect, name, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--scales", nargs="+", type=int, default=SCALES, help="for the uniform case")
    chosen = parser.parse_args()
    if unknown := set(chosen.cases) - set(CASES):
        parser.error(f"no such case as {', '.join(unknown)}: choose from {', '.join(CASES)}")

    figures = stored("solver")
    for name in chosen.cases or CASES:
        if name == "uniform":
            rows = [row for row in figures.get(name, []) if row["Sc"] not in chosen.scales]
            rows += [row for scale in chosen.scales for row in run(name, scale)]
            figures[name] = sorted(rows, key=lambda row: row["Sc"])
        else:
            figures[name] = run(name)
        save("solver", figures)
        show(f"{name}: {CASES[name].__doc__}", figures[name])
        if name == "uniform":
            plot(figures[name], FIGURES / "solver-figure-6.svg")


if __name__ == "__main__":
    main()
