"""The settings that are stored with a shop's state on Kafka, so that all services run under the same ones.

The rest belong to one service each: the shelf's to the selector, `audit` to a worker, `device` to a trainer.
"""

import functools
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ..records.layouts import PLAIN, TRACKERS
from ..records.times import spell
from ..settings import IngestSettings, ModelSettings, Settings

if TYPE_CHECKING:
    from ..records.decoding import Decoded

# How the shop writes its events, stored beside the settings. The last two are tables of names.
FORMAT, COLUMNS, EVENT_NAMES = "format", "column", "event_name"
EVENTS_TOPIC = "events_topic"  # a topic of the shop's own that workers also read
INGEST = frozenset(IngestSettings.__struct_fields__) - {"audit"}
MODEL = frozenset(ModelSettings.__struct_fields__) - {"device"}
STORED = INGEST | MODEL | {FORMAT, COLUMNS, EVENT_NAMES, EVENTS_TOPIC}

_Pairs = tuple[tuple[str, str], ...]

_TABLES = (COLUMNS, EVENT_NAMES)
_DURATIONS = ("period", "attribution", "idle")


class StoredSettings(msgspec.Struct, frozen=True):
    """A setting is absent until a service is given it, or its owner starts and fixes its default."""

    values: dict[str, Any] = {}

    def applied_to(self, settings: Settings) -> Settings:
        return settings.updated(**{name: self.values[name] for name in self.values.keys() & (INGEST | MODEL)})

    @property
    def event_format(self) -> dict[str, Any]:
        return {FORMAT: self.values.get(FORMAT)} | {name: dict(self.values.get(name, {})) for name in _TABLES}

    @property
    def has_tracker(self) -> bool:
        return self.values.get(FORMAT) in TRACKERS

    def decode(self, records: Sequence[bytes | None]) -> "Decoded":
        """Read records as the shop writes them, and any in our own format."""
        name, column, event_names = self.event_format.values()
        return _decoder(name, tuple(column.items()), tuple(event_names.items()))(records)

    def merged(self, given: Mapping[str, Any], defaults: Mapping[str, Any], shop: str) -> "StoredSettings":
        """Add what a starting service was `given`, and the `defaults` that it owns. Refuse a conflict.

        `shop` is the flags that name this shop, so that the advice cannot be applied to another.
        """
        values = {**defaults, **given, **self.values}
        for table in values.keys() & _TABLES:
            values[table] = {**given.get(table, {}), **self.values.get(table, {})}
        merged = StoredSettings(values)
        in_force = merged.in_force()
        wanted = {name: in_force[name] | value if name in _TABLES else value for name, value in given.items()}
        conflicts = {name: value for name, value in wanted.items() if value != in_force[name]}
        if conflicts:
            raise ValueError(_refusal(conflicts, in_force, shop))
        return merged

    def in_force(self) -> dict[str, Any]:
        """Every stored setting, with its default where it is absent."""
        values = with_limits(self.applied_to(Settings())) | self.event_format
        values[EVENTS_TOPIC] = self.values.get(EVENTS_TOPIC)
        return {name: value for name, value in values.items() if name in STORED}


def to_store(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keep what is stored. One configuration also serves files, whose formats and fields are no topic's."""
    from ..records.mapping import is_event_field

    values = {name: value for name, value in given.items() if name in STORED}
    if values.get(FORMAT, PLAIN) not in (PLAIN, *TRACKERS):
        del values[FORMAT]
    if COLUMNS in values:
        values[COLUMNS] = {name: path for name, path in values[COLUMNS].items() if is_event_field(name)}
    return values


@functools.lru_cache(maxsize=4)
def _decoder(name: str, column: _Pairs, names: _Pairs) -> Callable[[Sequence[bytes | None]], "Decoded"]:
    from ..records.decoding import decode, type_codes  # `--help` imports this module, and must not load NumPy
    from ..records.mapping import EventMapping, paths_of

    if (layout := TRACKERS.get(name)) or column:
        return EventMapping(paths_of(dict(column), layout), dict(names), layout).decode
    return functools.partial(decode, codes=type_codes(dict(names)))


def _refusal(conflicts: Mapping[str, Any], in_force: Mapping[str, Any], shop: str) -> str:
    current, flags = as_flags({name: in_force[name] for name in conflicts}), as_flags(conflicts)
    refusal = f"this shop runs under {current or 'none'}, not {flags}. Leave that out to use the shop's"
    if "period" in conflicts:
        return (
            f"{refusal}. Once an event has been folded, another period needs a new --topic-prefix. "
            f"Until then, stop the workers and run: combk settings {shop} {flags}"
        )
    shorter = conflicts.get("idle", in_force["idle"]) < in_force["idle"]
    cost = ", which deletes for good the users who have been silent for longer" if shorter else ""
    return f"{refusal}, or change the shop's on purpose{cost}: combk settings {shop} {flags}"


def with_limits(settings: Settings) -> dict[str, Any]:
    """Every setting by name, with the two whose defaults follow the period worked out."""
    ingest = settings.ingest
    return settings.flat() | {"attribution": ingest.attribution_window, "idle": ingest.idle_limit}


def as_flags(values: Mapping[str, Any]) -> str:
    """Spell settings as they are given on the command line."""
    flags = []
    for name, value in values.items():
        if name in _TABLES:
            words = [shlex.quote("=".join(pair)) for pair in value.items()]
        else:
            words = [spell(value) if name in _DURATIONS else value] if value not in (None, "") else []
        flags += [f"--{name.replace('_', '-')} {word}" for word in words]
    return " ".join(flags)
