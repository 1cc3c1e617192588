"""Views: what the services and the commands know by reading topics. No record can stop one."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

import msgspec

from ...models.codec import unpack
from ..kafka.reader import Record, RecordBatch
from ..records.catalogue import Item
from ..records.control import CONTROL_KEY, Control
from ..records.rules import RULES_KEY, ShelfRules
from ..records.topics import CATALOGUE, CHANGELOG, CONTROL, MODELS, PROPOSALS, RULES, SETTINGS, SHELVES
from ..selection.eligibility import Eligibility
from ..selection.kset_history import KSetHistory
from ..serving import broadcast
from ..serving.broadcast import Broadcast
from ..serving.snapshot import ServingSnapshot
from ..state import store
from ..state.aggregate_log import AggregateLog
from ..state.aggregates import Aggregates
from ..state.chunks import Assembler
from ..state.store import AGGREGATES, USER
from ..state.stored_settings import StoredSettings
from ..state.traffic import Traffic
from ..state.user_sample import UserSample
from ..state.users import is_user_state

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class View(Protocol):
    TOPICS: ClassVar[tuple[str, ...]]

    def take(self, batch: RecordBatch) -> None: ...

    def clear(self) -> None:
        """Forget all, before the topics are read again from their start."""


def changelog_rows(batch: RecordBatch) -> Iterator[tuple[bytes, bytes | None]]:
    """The changelog's rows, less any that no worker wrote and that would not decode."""
    for record in batch.records:
        key, value = record.key, record.value
        if key and not (key.startswith(USER) and not _is_user_row(key, value)):
            yield key, value
        else:
            _ignore(batch, record, "combk did not write it")


class BroadcastView:
    """The latest models, centres and serving snapshot."""

    TOPICS: ClassVar[tuple[str, ...]] = (MODELS, SHELVES)

    def __init__(self) -> None:
        self.broadcast = Broadcast()
        self.trained_at = 0.0  # when the models were published
        self.clear()

    def clear(self) -> None:
        self._assembler = Assembler()  # nothing here is ever deleted, so the rest may stay

    def take(self, batch: RecordBatch) -> None:
        latest: dict[bytes, bytes] = {}
        for record in batch.records:
            if record.key and record.value and (blob := self._assembler.add(record.key, record.value)):
                latest[key := record.key.rpartition(b"/")[0]] = blob
                self.trained_at = record.timestamp / 1000 if key == store.MODELS else self.trained_at
        for key in filter(latest.__contains__, broadcast.KEYS):
            self.broadcast = self.broadcast.load(key, latest[key])


class AggregatesView:
    """Every partition's aggregates, and a sample of the users, from the changelog."""

    TOPICS: ClassVar[tuple[str, ...]] = (CHANGELOG,)

    def __init__(self, entries: int) -> None:
        self._entries = entries
        self.clear()

    def clear(self) -> None:
        self.sample = UserSample(self._entries)
        self.logs: defaultdict[int, AggregateLog] = defaultdict(AggregateLog)  # by partition

    def take(self, batch: RecordBatch) -> None:
        users = []
        for key, value in changelog_rows(batch):
            if key.startswith(USER):
                users.append((key, value))
            elif key.startswith(AGGREGATES) and value:
                self.logs[batch.partition].follow(key, value)
        self.sample.follow(users)

    def parts(self) -> list[Aggregates]:
        return [part for _, each in sorted(self.logs.items()) for part in each.parts()]

    @property
    def time(self) -> float:
        """The latest watermark."""
        return max((each.watermark.time for each in self.logs.values()), default=0.0)

    @property
    def traffic_now(self) -> float:
        """The event time that the traffic has reached, which no lone event moves far."""
        return Traffic.merge([each.traffic for each in self.logs.values()]).clock.now

    @property
    def arrivals(self) -> int:
        return sum(Aggregates(counters=each.counters).arrivals for each in self.logs.values())


class CatalogueView:
    """The catalogue, the rules and the control. Past an unreadable record, the last good one stands."""

    TOPICS: ClassVar[tuple[str, ...]] = (CATALOGUE, RULES, CONTROL)

    def __init__(self, on_ignored: Callable[[], None] = lambda: None) -> None:
        self._on_ignored = on_ignored
        self.revision = 0  # rises with every change
        self.clear()

    def clear(self) -> None:
        self.catalogue: dict[str, Item] = {}
        self.control = Control()
        self.rules: ShelfRules | None = None  # until a readable record comes
        self._rules_unreadable = False
        self._shared = False  # another thread may be reading the catalogue

    def take(self, batch: RecordBatch) -> None:
        self.revision += 1
        if batch.topic == CATALOGUE and self._shared:
            self.catalogue, self._shared = dict(self.catalogue), False
        for record in batch.records:
            try:
                self._take(batch.topic, record)
            except (ValueError, RecursionError) as error:
                _ignore(batch, record, error)
                self._on_ignored()
                self._rules_unreadable |= batch.topic == RULES
                if batch.topic == CATALOGUE:  # with no good record, this may be what took the item off sale
                    item = (record.key or b"").decode(errors="replace")
                    self.catalogue.setdefault(item, Item(item, stock=0))

    def eligibility(self, now: float, live: ServingSnapshot | None, *, shared: bool = False) -> Eligibility:
        """If compaction has left only unreadable rules, those of the `live` snapshot stand.

        The result is good until the next `take` or, if `shared`, for good and on any thread.
        """
        self._shared |= shared
        fallback = live.rules if live and self._rules_unreadable else ShelfRules()
        return Eligibility(self.catalogue, self.rules or fallback, now)

    def _take(self, topic: str, record: Record) -> None:
        if topic == CATALOGUE:
            if record.value:
                item = _decode(record.value, Item)
                self.catalogue[item.item] = item
            else:
                self.catalogue.pop((record.key or b"").decode(), None)
        elif topic == RULES and record.key == RULES_KEY:
            self.rules = _decode(record.value or b"{}", ShelfRules)
        elif topic == CONTROL and record.key == CONTROL_KEY:
            self.control = _decode(record.value or b"{}", Control)
        else:
            raise ValueError(f"its key is {record.key!r:.80}, and should be {topic!r}")


class KSetHistoryView:
    """The solver's latest proposal, and the sets of items that were proposed or live before."""

    TOPICS: ClassVar[tuple[str, ...]] = (PROPOSALS,)

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.history = KSetHistory()

    def take(self, batch: RecordBatch) -> None:
        for record in batch.records:
            try:
                self.history.apply({record.key or b"": record.value})
            except (ValueError, RecursionError) as error:
                _ignore(batch, record, error)


class SettingsView:
    """The shop's stored settings."""

    TOPICS: ClassVar[tuple[str, ...]] = (SETTINGS,)

    def __init__(self) -> None:
        self.stored = StoredSettings()

    def clear(self) -> None:
        """Nothing here is ever deleted."""

    def take(self, batch: RecordBatch) -> None:
        for record in batch.records:
            try:
                if not (record.key == store.SETTINGS and record.value):
                    raise ValueError("combk did not write it")
                self.stored = unpack(record.value, StoredSettings)
            except ValueError as error:
                _ignore(batch, record, error)


def _ignore(batch: RecordBatch, record: Record, why: object) -> None:
    log.error("Ignored offset %d of %s: %s", record.offset, batch.topic, why)


def _is_user_row(key: bytes, value: bytes | None) -> bool:
    is_text = key.isascii() or key.decode(errors="replace").encode() == key
    return is_text and (value is None or is_user_state(value))


def _decode(value: bytes, kind: type[_T]) -> _T:
    given = msgspec.json.decode(value, type=dict[str, Any])
    for name in given.keys() & {"item", "category", "pinned", "banned"}:
        given[name] = _as_text(given[name])
    return msgspec.convert(given, kind)


def _as_text(ids: object) -> object:
    """A JSON integer is the same id as its digits."""
    if isinstance(ids, Sequence) and not isinstance(ids, str):
        return [_as_text(each) for each in ids]
    return str(ids) if type(ids) is int else ids
