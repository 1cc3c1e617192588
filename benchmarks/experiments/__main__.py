"""Experiments: false winners, coverage, the pre-period adjustment, and a live shop against a recount."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import results
from benchmarks.experiments import live, peeking, retail
from combk.streams.kafka.broker import Broker
from tests.support.broker import Kafka


def _live() -> list[dict]:
    with TemporaryDirectory() as folder, Kafka(Path(folder, "kafka")) as kafka:
        return [live.play(Broker(broker=kafka.address), Path(folder), users=6000, periods=30)]


PARTS = {
    "peeking": (peeking.measure, peeking.faults, "1,000 simulated tests each, looked at every period"),
    "retail": (retail.measure, retail.faults, "Order lines by Online Retail's customers, in two equal arms"),
    "live": (_live, live.faults, "A simulated shop through Kafka and the API, with a worker killed"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    figures, faults = results.stored("experiments"), []
    for name in parser.parse_args().parts or PARTS:
        measure, check, title = PARTS[name]
        figures[name] = measure()
        results.show(title, figures[name])
        results.save("experiments", figures)
        faults += check(figures[name])
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
