"""A shop's partitions behind the workers' router, with lists in place of Kafka."""

import json
from collections import Counter
from types import SimpleNamespace

from combk.streams.ingest.partition import Partition
from combk.streams.kafka.partitioner import partitions_of
from combk.streams.records.rules import ShopRules
from combk.streams.services.worker.router import Router, Source
from combk.streams.services.worker.served_filter import ServedFilter
from combk.streams.serving.broadcast import Broadcast
from combk.streams.settings import DAY, IngestSettings
from combk.streams.state.books import Books, PartitionBooks
from combk.streams.state.identities import resolve_users
from combk.streams.state.store import BOOKS, Store
from combk.streams.state.stored_settings import StoredSettings
from tests.support.shops import START, state


class Partitions:
    def __init__(self, path, count=3, broadcast=None, settings=None, decode=None, rules=None):
        self.rules = rules or ShopRules()
        self.broadcast, self.settings = broadcast or Broadcast(), settings or IngestSettings()
        self.routers = [Router(n, count, decode or StoredSettings().decode, str) for n in range(count)]
        self.stores = [Store(path / str(n)) for n in range(count)]
        self.waiting = [{topic: [] for topic in ("served", "rekeyed", "events")} for _ in range(count)]
        self.dead_letters, self.now = [], START + 1000 * DAY
        self.restart()

    def restart(self):
        """Keep only what the stores hold."""
        pairs = zip(self.stores, self.routers, strict=True)
        self.partitions = [Partition(store, self.settings, router.is_local) for store, router in pairs]

    def home(self, user):
        return int(partitions_of([user], len(self.routers))[0])

    def send(self, *events, topic="events", partition=None, headers=()):
        for event in events:
            number = self.home(event["user"]) if partition is None else partition
            self.append(topic, number, (None, json.dumps(event).encode(), headers))

    def checkpoint(self, number, limit=None):
        """Fold up to `limit` waiting records of each topic."""
        router, partition, waiting = self.routers[number], self.partitions[number], self.waiting[number]
        sources = [Source(topic, number, records[:limit]) for topic, records in waiting.items()]
        for records in waiting.values():
            del records[:limit]
        partition.configure(self.settings, self.rules)
        routed = router.fold(sources, partition, self.broadcast, ServedFilter(live=True), self.now)
        while partition.sweep(self.broadcast):
            pass
        changeset = partition.flush()
        router.post(changeset.messages, routed.moved)
        partition.store.write(changeset.rows)
        self.dead_letters += routed.dead_letters
        for (topic, target), records in routed.moved.items():
            for record in records:
                self.append(topic, target, record)
        return changeset

    def settle(self, rng=None):
        """Fold until nothing waits: each partition in turn, or any of them a random stretch further."""
        for turn in range(100_000):
            if not (busy := [n for n, topics in enumerate(self.waiting) if any(topics.values())]):
                return
            self.checkpoint(*(rng.choice(busy), rng.randint(1, 60)) if rng else [busy[turn % len(busy)]])
        raise AssertionError("records go round for ever")

    def get(self, keys):
        """As the API's replica would, which holds the rows of all partitions."""
        found = zip(*(store.get(keys) for store in self.stores), strict=True)
        return [next(filter(None, rows), None) for rows in found]

    def resolve(self, *ids):
        return resolve_users(self, ids)[0]

    def rows(self, *prefixes):
        return [key for store in self.stores for prefix in prefixes for key, _ in store.scan(prefix)]

    @property
    def state(self):
        return state(*self.partitions)

    @property
    def books(self):
        return Books(*(PartitionBooks(store.scan(BOOKS)) for store in self.stores))

    @property
    def counters(self):
        return Counter(self.state.aggregates.counters)

    @property
    def times(self):
        """The times of each user's entries, in seconds after START."""
        found = self.state
        entries, offsets = found.rows.histories.entries, found.rows.histories.offsets
        return {
            user: (entries["time"][offsets[n] : offsets[n + 1]] - START).tolist()
            for n, user in enumerate(found.users)
        }

    def append(self, topic, number, record):
        key, value, headers = record
        self.waiting[number][topic].append(SimpleNamespace(key=key, value=value, headers=headers, offset=0))
