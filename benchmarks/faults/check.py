"""Compares what the services have committed with a plain fold of the log that uses none of their code."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

from combk.models.codec import unpack
from combk.models.data.counters import TREND
from combk.models.data.history import IMPRESSION, counted_clicks
from combk.models.hashing import keys_of
from combk.streams.kafka.broker import Broker
from combk.streams.state.aggregate_log import AggregateLog
from combk.streams.state.aggregates import Aggregates
from combk.streams.state.identities import Link
from combk.streams.state.store import AGGREGATES, LINK, USER
from combk.streams.state.users import UserStates
from tests.support.wire import read, table


def _decode_changelog(broker: Broker) -> tuple[list[str], UserStates, Aggregates]:
    """The committed users, their states and the merged aggregates."""
    stored, aggregate_logs = {}, defaultdict(AggregateLog)
    for record in read(broker, "changelog"):
        if record.key.startswith(USER):
            stored[record.partition, record.key[len(USER) :].decode()] = record.value
        elif record.key.startswith(AGGREGATES):
            aggregate_logs[record.partition].follow(record.key, record.value)
    stored = {key: row for key, row in stored.items() if row}
    users, rows = [user for _, user in stored], UserStates.decode(list(stored.values()))
    aggregates = Aggregates.merge(
        [part for aggregate_log in aggregate_logs.values() for part in aggregate_log.parts()]
    )
    return users, rows, aggregates


def _links(broker: Broker) -> dict[str, str]:
    rows = table(broker, "changelog").items()
    return {key[len(LINK) :].decode(): unpack(row, Link).user for key, row in rows if key.startswith(LINK)}


def compare(broker: Broker, period: float) -> dict[str, int]:
    events, bad = [], Counter()
    for record in read(broker, "events"):
        try:
            events.append(json.loads(record.value))
        except ValueError:
            bad[record.value] += 1
    # An id only ever signs in as one other, so the order of the sign-ins does not matter.
    sign_ins = {event["previous"]: event["user"] for event in events if "previous" in event}

    def user_of(event: dict[str, object]) -> str:
        user = event["user"]
        while user in sign_ins:
            user = sign_ins[user]
        return user

    clicks = Counter((user_of(each), each["item"], each["time"]) for each in events if "item" in each)
    windows = [json.loads(record.value) for record in read(broker, "served")]
    # An API writes a window again if it has not heard that Kafka has it.
    distinct = {window["request"]: window for window in windows}.values()
    shown = Counter((user_of(each), item, each["time"]) for each in distinct for item in each["items"])
    items = list({item for _, item, _ in clicks + shown})
    item_of = dict(zip(keys_of(items).tolist(), items, strict=True))

    users, rows, aggregates = _decode_changelog(broker)
    entries = zip(
        rows.histories.owners.tolist(), rows.histories.entries[["item", "time", "kind"]].tolist(), strict=True
    )
    found, found_shown = Counter(), Counter()
    for owner, (item, time, kind) in entries:
        (found_shown if kind == IMPRESSION else found)[users[owner], item_of[item], time] += 1
    letters = read(broker, "dead-letters")
    found.update(each.value for each in letters if dict(each.headers)["combk.reason"] != b"repeated")
    early = aggregates.counters.get("served/ahead", 0)  # read before their partition's first click

    trend, clock = Counter(), aggregates.clock
    votes = rows.histories.entries[counted_clicks(rows.histories.entries)]
    for item, time in votes[["item", "time"]].tolist():
        trend[item_of[item]] += 0.5 ** ((clock.now - clock.moment(time)) / period)
    sums = aggregates.item_counts.at(clock.now).get(keys_of(items))[:, TREND]
    sizes = np.bincount(rows.groups)
    assigned = {key.decode(): json.loads(row)["group"] for key, row in table(broker, "assignments").items()}
    # Nobody is assigned before the first model, which a short run may not see.
    groups = dict(zip(users, rows.groups.tolist(), strict=True)) if read(broker, "models") else {}
    counted = {
        "events/click": clicks.total(),
        "events/identify": len(events) - clicks.total(),
        "sign_ins": len(sign_ins),
        "rejected/malformed": bad.total(),
        "served/folded": found_shown.total(),
        "rejected/repeated": sum(len(window["items"]) for window in windows) - shown.total(),
        "arm_users/combk": len({user for user, _, _ in clicks + found_shown}),
    }
    versions = [json.loads(record.value)["version"] for record in read(broker, "kset")]
    return {
        "records": len(events) + bad.total(),
        "sign_ins": len(sign_ins),
        "windows": len(distinct),
        "ksets": len(versions),
        "lost": (clicks + bad - found).total() + abs((shown - found_shown).total() - early),
        "doubled": (found - clicks - bad).total() + (found_shown - shown).total(),
        "wrong_counters": sum(aggregates.counters.get(name, 0) != count for name, count in counted.items()),
        "wrong_sums": int((~np.isclose(sums, [trend[item] for item in items], rtol=1e-4, atol=1e-4)).sum()),
        "wrong_sizes": int((aggregates.group_sizes(len(sizes)) != sizes).sum()),
        "wrong_assignments": sum(assigned.get(user) != groups.get(user) for user in {*assigned, *groups}),
        "wrong_links": len(_links(broker).items() ^ sign_ins.items()),
        "versions_not_rising": sum(before >= after for before, after in pairwise(versions)),
    }
