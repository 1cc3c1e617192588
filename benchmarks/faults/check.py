"""Compares what the services have committed with a plain fold of the log that uses none of their code."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

from combk.models.data.counters import TREND
from combk.models.data.history import IMPRESSION, counted_clicks
from combk.models.hashing import keys_of
from combk.streams.kafka.broker import Broker
from combk.streams.state.aggregate_log import AggregateLog
from combk.streams.state.aggregates import Aggregates
from combk.streams.state.store import AGGREGATES, USER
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
    users, rows = [user for _, user in stored], UserStates.decode(list(stored.values()))
    aggregates = Aggregates.merge(
        [part for aggregate_log in aggregate_logs.values() for part in aggregate_log.parts()]
    )
    return users, rows, aggregates


def compare(broker: Broker, period: float) -> dict[str, int]:
    clicks, bad = Counter(), Counter()
    for record in read(broker, "events"):
        try:
            event = json.loads(record.value)
            clicks[event["user"], event["item"], event["time"]] += 1
        except ValueError:
            bad[record.value] += 1
    windows = [json.loads(record.value) for record in read(broker, "served")]
    # An API writes a window again if it has not heard that Kafka has it.
    distinct = {window["request"]: window for window in windows}.values()
    shown = Counter((each["user"], item, each["time"]) for each in distinct for item in each["items"])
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
        "rejected/malformed": bad.total(),
        "served/folded": found_shown.total(),
        "rejected/repeated": sum(len(window["items"]) for window in windows) - shown.total(),
        "arm_users/combk": len({user for user, _, _ in clicks + found_shown}),
    }
    versions = [json.loads(record.value)["version"] for record in read(broker, "kset")]
    return {
        "records": clicks.total() + bad.total(),
        "windows": len(distinct),
        "ksets": len(versions),
        "lost": (clicks + bad - found).total() + abs((shown - found_shown).total() - early),
        "doubled": (found - clicks - bad).total() + (found_shown - shown).total(),
        "wrong_counters": sum(aggregates.counters.get(name, 0) != count for name, count in counted.items()),
        "wrong_sums": int((~np.isclose(sums, [trend[item] for item in items], rtol=1e-4, atol=1e-4)).sum()),
        "wrong_sizes": int((aggregates.group_sizes(len(sizes)) != sizes).sum()),
        "wrong_assignments": sum(assigned.get(user) != group for user, group in groups.items()),
        "versions_not_rising": sum(before >= after for before, after in pairwise(versions)),
    }
