"""From the stored runs to tables, and to a verdict on each target."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, geometric_mean

import numpy as np

from benchmarks.loop.world import score
from benchmarks.loop.worlds import KAFKA_WORLD, LONG_WORLD, WORLDS

PEERS = ("random", "trending", "own-first", "thompson", "vowpal")
YARDSTICKS = ("regression", "oracle")
RATIOS = ("over best peer", "over regression", "of oracle")
MEAN = "geometric mean"

MEAN_LEAD = 1.15  # over the best peer
POSITION_ERROR = 0.10
DRAWS = 2000  # of clicks by position, for the ideal estimate
BLOCK = 10  # periods of the long run that are pooled
FALL = 0.01  # a block may be this far below the best before it, since exploration is random

Runs = Mapping[str, Mapping[str, Mapping[str, dict]]]  # by world, policy and seed
Row = dict[str, object]


class Report:
    """Of the runs on `seeds`. Two policies are compared only on seeds that both have played."""

    def __init__(self, runs: Runs, seeds: Sequence[int]) -> None:
        self._runs, self._seeds = runs, [str(seed) for seed in seeds]

    def tables(self) -> dict[str, list[Row]]:
        tables = {
            "Peers: simulated clicks in the scored periods": list(self._peers()),
            "The settings that hindsight chose": list(self._settings()),
            "combk, embedded": self._comparison("embedded"),
            "combk, from the command line": self._comparison("command-line"),
            "combk, through Kafka and the API": self._comparison("kafka"),
            "Periods in which the services fell out of step": list(self._out_of_step()),
            "The long run": list(self._long()),
            "Position weights: the largest relative error": list(self._positions()),
            "CPU time": list(self._times()),
            "Targets": list(self._targets()),
        }
        return {title: rows for title, rows in tables.items() if rows}

    def _played(self, world: str, *policies: str) -> list[str]:
        """The seeds on which all of these have played."""
        runs = self._runs.get(world, {})
        return [seed for seed in self._seeds if all(seed in runs.get(policy, ()) for policy in policies)]

    def _scores(self, world: str, *policies: str) -> dict[str, float]:
        runs, seeds = self._runs.get(world), self._played(world, *policies)
        return {each: fmean(score(runs[each][s]["clicks"]) for s in seeds) for each in policies if seeds}

    def _peers(self) -> Iterator[Row]:
        for world in WORLDS:
            if scores := self._scores(world, *PEERS, *YARDSTICKS):
                seeds = len(self._played(world, *scores))
                yield {"world": world, "seeds": seeds} | {name: round(each) for name, each in scores.items()}

    def _settings(self) -> Iterator[Row]:
        for world in WORLDS:
            for seed in self._played(world, *PEERS)[:1]:
                yield {"world": world} | {
                    peer: self._runs[world][peer][seed]["setting"] for peer in PEERS[1:]
                }

    def _comparison(self, driver: str) -> list[Row]:
        rows = []
        for world in WORLDS:
            if scores := self._scores(world, driver, *PEERS, *YARDSTICKS):
                seeds, ours = len(self._played(world, *scores)), scores.pop(driver)
                rivals = max(scores[peer] for peer in PEERS), scores["regression"], scores["oracle"]
                rows.append(
                    {"world": world, "seeds": seeds, "combk": round(ours)}
                    | {name: round(each) for name, each in scores.items()}
                    | {name: ours / rival for name, rival in zip(RATIOS, rivals, strict=True)}
                )
        if len(rows) > 1:
            rows.append(
                {"world": MEAN} | {name: geometric_mean(row[name] for row in rows) for name in RATIOS}
            )
        return rows

    def _out_of_step(self) -> Iterator[Row]:
        for seed in self._played(KAFKA_WORLD, "kafka"):
            run = self._runs[KAFKA_WORLD]["kafka"][seed]
            yield {"seed": seed} | {name: each for name, each in run.items() if name.startswith("periods_")}

    def _long(self) -> Iterator[Row]:
        for seed in self._played(LONG_WORLD, "long"):
            run, best = self._runs[LONG_WORLD]["long"][seed], 0.0
            for start in range(0, len(run["clicks"]), BLOCK):
                clicks, ceiling = (sum(run[name][start : start + BLOCK]) for name in ("clicks", "ceilings"))
                yield {
                    "world": LONG_WORLD,
                    "seed": seed,
                    "periods": f"{start + 1} to {start + BLOCK}",
                    "clicks": round(clicks),
                    "of the visitors' best windows": clicks / ceiling,
                    "over the best block before": clicks / ceiling / best if best else None,
                }
                best = max(best, clicks / ceiling)

    def _positions(self) -> Iterator[Row]:
        for world in WORLDS:
            errors, noise = {}, []
            for seed in self._played(world, "embedded"):
                run = self._runs[world]["embedded"][seed]
                if run["position_weights"]:
                    ratios = np.divide(run["position_weights"], run["true_position_weights"])
                    errors[f"seed {seed}"] = float(np.abs(ratios - 1).max())
                    noise.append(sampling_errors(sum(run["clicks"]), np.array(run["true_position_weights"])))
            if errors:
                ideals = ("ideal, by place", "ideal, one slope")
                floors = dict(zip(ideals, np.mean(noise, axis=0).tolist(), strict=True))
                yield {"world": world, "mean": fmean(errors.values())} | errors | floors

    def _times(self) -> Iterator[Row]:
        seconds: dict[str, float] = {}
        for world, policies in self._runs.items():
            for policy, runs in policies.items():
                for seed in self._played(world, policy):
                    seconds[policy] = seconds.get(policy, 0) + runs[seed]["cpu_seconds"]
        return ({"policy": policy, "seconds": round(each)} for policy, each in seconds.items())

    def _targets(self) -> Iterator[Row]:
        for driver, worlds in (("embedded", WORLDS), ("command-line", WORLDS), ("kafka", [KAFKA_WORLD])):
            rows = {row["world"]: row for row in self._comparison(driver)}
            for ratio, rival in zip(RATIOS, ("the best peer", "the regression"), strict=False):
                found = {world: rows[world][ratio] for world in worlds if world in rows}
                missed = {world: each for world, each in found.items() if each < 1}
                yield _verdict(f"{driver}: level with {rival} in every world", found, missed, len(worlds))
            if len(worlds) > 1:
                found = {MEAN: rows[MEAN][RATIOS[0]]} if len(rows) > len(worlds) else {}
                missed = {name: each for name, each in found.items() if each < MEAN_LEAD}
                yield _verdict(f"{driver}: {MEAN_LEAD}× the best peer in the {MEAN}", found, missed, 1)
        found = {
            f"seed {row['seed']}, periods {row['periods']}": ratio
            for row in self._long()
            if (ratio := row["over the best block before"]) is not None
        }
        missed = {name: each for name, each in found.items() if each < 1 - FALL}
        yield _verdict("Clicks do not fall in the long run", found, missed, 1)
        found = {row["world"]: row["mean"] for row in self._positions()}
        missed = {world: each for world, each in found.items() if each > POSITION_ERROR}
        yield _verdict(f"Position weights within {POSITION_ERROR:.0%}", found, missed, len(WORLDS))


def sampling_errors(clicks: float, weights: np.ndarray) -> tuple[float, float]:
    """The mean largest error of two ideal estimates of position weights, from so many Poisson clicks.

    Both have windows in random order, and lose no click by it. One counts each place's clicks.
    The other knows the curve but for a power of the position.
    """
    shares, logs = weights / weights.sum(), np.log(np.arange(1, len(weights) + 1))
    counts = np.random.default_rng(0).poisson(clicks * shares, (DRAWS, len(weights))) / weights
    by_place = np.abs(counts / counts[:, :1].clip(1) - 1).max(axis=1).mean()
    slope_error = 1 / np.sqrt(clicks * shares @ (logs - shares @ logs) ** 2)  # the Cramér-Rao bound
    return float(by_place), float(np.sqrt(2 / np.pi) * slope_error * logs[-1])


def _verdict(target: str, found: Mapping[str, float], missed: Mapping[str, float], needed: int) -> Row:
    verdict = "NOT MET" if missed else "met" if len(found) >= needed else "not measured in full"
    figures = ", ".join(f"{name} {each:.3f}" for name, each in missed.items())
    if not missed and found:
        figures = " to ".join(dict.fromkeys(f"{pick(found.values()):.3f}" for pick in (min, max)))
    return {"target": target, "verdict": verdict if found else "not measured", "figures": figures}
