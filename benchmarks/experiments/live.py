"""A simulated shop under an experiment, through Kafka and the API. A worker is killed half-way.

The control is the shop's own shelf of best sellers. The simulator knows what each of combk's visitors would
have done there, and so the true lift. Some shoppers come under an anonymous id, and sign in later.
"""

import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from combk.ops.files.rules import read_rules
from combk.ops.files.writing import write_catalogue
from combk.ops.simulator.effects import ShelfEffects
from combk.ops.simulator.settings import ShopSettings
from combk.ops.simulator.shop import Shop
from combk.streams.kafka.broker import Broker
from combk.streams.records.events import CLICK, ORDER, TYPES, Events
from combk.streams.settings import HOUR
from tests.support import wire
from tests.support.cli import combk
from tests.support.recount import differences, recount
from tests.support.services import Service, wait

K, W, WARM_UP = 60, 8, 12
RULES = """
time_zone = "Pacific/Auckland"

[[campaigns]]
name = "Sale"

[[experiments]]
name = "against-ours"
arms = {combk = 0.6, external = 0.4}
measure = "clicks"
"""


class _Shoppers:
    def __init__(self, broker: Broker, users: int) -> None:
        settings = ShopSettings(users=users, items=300, new_items=0, visits=0.1)
        self.shop, self._broker = Shop(settings, ShelfEffects(position_bias=0.5)), broker
        self.sent: list[dict] = []
        self.expected = np.zeros(2)  # clicks of combk's visitors, as served and on the shop's own shelf
        self._rng, self._ids, self._unrefunded = np.random.default_rng(0), {}, []

    def warm_up(self) -> None:
        history = Events.concat([self.shop.browse() for _ in range(WARM_UP)])
        ago = self.shop.now + HOUR / 10 - history.time
        self._send(self._records(history, {}, time.time() - ago))

    def visit(self, api: Service) -> None:
        own, visitors = self.shop.best_sellers(W), self.shop.visitors()
        # A fifth start under an anonymous id, and each of their later visits may bring a sign-in.
        signing_in = [
            user for user in visitors if self._ids.get(user, user) != user and self._rng.random() < 0.5
        ]
        for user in visitors:
            self._ids.setdefault(user, f"anon-{user}" if user.endswith(("0", "5")) else user)
        with ThreadPoolExecutor(4) as pool:
            bodies = pool.map(lambda user: api.get(f"/v1/window?user={self._ids[user]}")[1], visitors)
            replies = dict(zip(visitors, map(json.loads, bodies), strict=True))
        treated = [each["arm"] == "combk" for each in replies.values()]
        windows = [each["items"] for each in replies.values()]
        self.expected += [
            self.shop.expect(each).clicks for each in (windows, [own * each for each in treated])
        ]
        events = self.shop.serve(lambda _: [each or own for each in windows], browse=True)
        self.expected += np.sum(
            (events.type == CLICK)
            & (events.source != "shelf")
            & np.isin(events.user, np.array(visitors)[treated])
        )
        records = self._records(events, replies, time.time() + 0.002 * (events.type == ORDER))
        now = time.time() + 0.005
        records += [
            {"type": "refund", "user": each["user"], "id": each["id"], "time": now}
            for each in self._unrefunded
        ]
        self._unrefunded = [each for each in records if each["type"] == "order"][::7]
        # They go on calling the API under the anonymous id, as a page does, and send events under their own.
        records += [
            {"type": "identify", "user": user, "previous": self._ids[user], "time": now}
            for user in signing_in
        ]
        self._send(records)
        time.sleep(0.01)

    def _records(self, events: Events, replies: dict[str, dict], times: np.ndarray) -> list[dict]:
        records, clicked = (
            [],
            set(zip(events.user[events.type == CLICK], events.item[events.type == CLICK], strict=True)),
        )
        for at in np.flatnonzero(np.isin(events.type, (CLICK, ORDER))).tolist():
            user, item, kind = events.user[at], events.item[at], TYPES[events.type[at]]
            if (user, item) not in clicked:  # the click was in the period before
                continue
            name = f"{len(self.sent)}-{at}"
            record = {
                "type": kind,
                "user": self._ids.get(user, user),
                "item": item,
                "time": float(times[at]),
                "id": name,
            }
            if kind == "order":
                record["amount"] = round(float(events.amount[at]), 2)
            elif events.source[at] == "shelf" and replies[user]["items"]:
                record["request"] = replies[user]["request"]
            else:
                record["source"] = "site"
            records.append(record)
        return records

    def _send(self, records: list[dict]) -> None:
        self.sent += records
        ordered = sorted(records, key=lambda each: each["time"])
        wire.send(
            self._broker,
            "events",
            [{"key": each["user"].encode(), "value": json.dumps(each).encode()} for each in ordered],
        )


def play(broker: Broker, folder: Path, users: int, periods: int, *, trainer: bool = True) -> dict:
    shoppers, place = (
        _Shoppers(broker, users),
        ("--broker", broker.broker, "--topic-prefix", broker.topic_prefix),
    )
    write_catalogue(shoppers.shop.catalogue(), folder / "items.csv")
    (folder / "rules.toml").write_text(RULES)
    combk("load", "--catalogue", folder / "items.csv", "--rules", folder / "rules.toml", *place)
    shoppers.warm_up()
    with ExitStack() as stack:

        def start(name: str, *flags: object) -> Service:
            state = ("--state", folder / "state") * (name in ("worker", "api"))
            return stack.enter_context(Service(folder / f"{name}.log", name, *place, *state, *flags))

        worker, api = start("worker", "--checkpoint", "500ms", "--session-timeout", "6s"), start("api")
        selector = start("selector", "--k", K, "--w", W, "--interval", "2s")
        services = worker, api, selector, *([start("trainer")] if trainer else [])

        def folded() -> bool:
            return worker.metric("combk_events_total") == len(shoppers.sent) and not worker.metric(
                "combk_lag_events"
            )

        wait(lambda: folded() and api.ready() and api.get("/v1/kset")[0] == 200, *services)
        wait(
            lambda: not trainer or json.loads(api.get("/v1/kset")[1])["model_version"], *services, timeout=300
        )
        for period in range(periods):
            shoppers.visit(api)
            if period == periods // 2:
                worker.kill()
            elif period == periods // 2 + 2:
                worker.start()
            time.sleep(0.5)
        wait(lambda: not api.metric("combk_served_windows_waiting"), *services)
        served = [json.loads(record.value) for record in wire.read(broker, "served")]
        showings = sum(len(each.get("items", ())) for each in served)
        wait(lambda: folded() and worker.metric("combk_served_impressions_total") == showings, *services)
        merged = len({each["user"] for each in shoppers.sent if each["type"] == "identify"})
        wait(lambda: worker.metric("combk_sign_ins_total") == merged and _is_quiet(worker), *services)
        report = json.loads(combk("results", "--experiment", "against-ours", "--json", *place))
        combk("results", "--out", folder / "results.csv", *place)
        lift = report["arms"][0]["figures"]["clicks"]["against_control"]
        exported = {"measure": "clicks", "bound": "low"}
        wait(
            lambda: abs(selector.metric("combk_experiment_lift_ratio", **exported) - lift["low"]) < 1e-9,
            *services,
        )
    rows, entered = recount([*served, *shoppers.sent], read_rules(folder / "rules.toml").rules, HOUR)
    return {
        "shoppers": len(entered),
        "sign-ins": merged,
        "showings": showings,
        "events": len(shoppers.sent),
        "rows recounted": len(rows),
        "figures that differ": len(differences(_columns(folder / "results.csv"), report, rows, entered)),
        "saw another arm": sum(arm["crossed"] for arm in report["arms"]),
        "true lift": float(shoppers.expected[0] / shoppers.expected[1] - 1),
        **{name: lift[name] for name in ("lift", "low", "high")},
        "status": report["status"],
    }


def faults(rows: list[dict]) -> list[str]:
    [row] = rows
    found = ["the results differ from the recount"] * bool(row["figures that differ"])
    return found + ["the interval misses the true lift"] * (not row["low"] <= row["true lift"] <= row["high"])


def _is_quiet(worker: Service) -> bool:
    """Whether the records that partitions pass to each other have been folded too."""
    time.sleep(1.5)
    return not worker.metric("combk_lag_events")


def _columns(path: Path) -> dict[str, list]:
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    numbers = ("showings", "clicks", "orders", "revenue")
    return {name: [float(row[name]) if name in numbers else row[name] for row in rows] for name in rows[0]}
