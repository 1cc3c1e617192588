"""How soon a sold-out item leaves the API's windows, on Kafka with `combk serve` at its defaults."""

import json
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from kafka import KafkaProducer

from combk.streams.kafka.broker import Broker
from combk.streams.services.topics import ensure_topics
from tests.support import wire
from tests.support.broker import Kafka
from tests.support.services import Service
from tests.support.shops import HOUR, START, tastes

TRIES, UNITS = 40, 3
SHELVES = ("default", "mail")


def measure() -> list[dict]:
    with TemporaryDirectory() as scratch, Kafka(Path(scratch, "kafka")) as kafka:
        broker, clicks = Broker(broker=kafka.address), tastes(30_000, users=3000, kinds=8, items=100)
        ensure_topics(broker)
        clicks = replace(clicks, time=clicks.time + time.time() - START - 6 * HOUR)
        records = [{"key": u.encode(), "value": v} for u, v in zip(clicks.user, clicks.encode(), strict=True)]
        wire.send(broker, "events", records)
        wire.send(broker, "rules", [{"key": b"rules", "value": b'{"shelves": {"mail": {"k": 100, "w": 6}}}'}])
        env = {"COMBK_BROKER": kafka.address, "COMBK_STATE": f"{scratch}/state"}
        with (
            Service(Path(scratch, "log"), "serve", env=env) as serve,
            closing(KafkaProducer(**broker.client_options())) as shop,
        ):

            def kset(shelf: str) -> dict:
                status, body = serve.get(f"/v1/kset?shelf={shelf}")
                return json.loads(body) if status == 200 else {"fallback": True}

            def shown(item: str) -> bool:
                """Ask each shelf for a window of that item alone."""
                replies = (
                    serve.get(f"/v1/window?user=u1&shelf={shelf}&where=item:{item}")[1] for shelf in SHELVES
                )
                return any(json.loads(reply)["items"] for reply in replies)

            serve.wait(lambda: not any(kset(shelf)["fallback"] for shelf in SHELVES), timeout=600)
            rng, seconds = np.random.default_rng(0), {True: [], False: []}
            for number in range(TRIES):
                item, keyed = kset("mail")["items"][0], number % 2 == 0
                shop.send("stock", key=item.encode(), value=b'{"stock": %d}' % UNITS).get(30)
                for unit in range(UNITS):
                    time.sleep(rng.uniform(0, 1))
                    if not shown(item):
                        raise AssertionError(f"{item} left with {UNITS - unit} in stock")
                    user = f"u{rng.integers(3000)}"
                    order = wire.click(user, item, time.time(), type="order")
                    shop.send("events", key=user.encode() if keyed else None, value=order).get(30)
                began = time.monotonic()
                while shown(item):
                    time.sleep(0.02)
                seconds[keyed].append(time.monotonic() - began)
    return [
        {
            "orders": "keyed by user" if keyed else "with no key",
            "tries": len(each),
            "median": float(np.median(each)),
            "most": max(each),
        }
        for keyed, each in seconds.items()
    ]
