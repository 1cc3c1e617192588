"""The settings that are stored with a shop's state on Kafka, so that all services run under the same ones.

The rest belong to one service each: the shelf's to the selector, `audit` to a worker, `device` to a trainer.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ..records.decoding import Decoded, decode, type_codes
from ..records.times import spell
from ..settings import IngestSettings, ModelSettings, Settings

EVENT_NAMES = "event_name"  # the shop's own names for types of event, stored beside the settings
INGEST = frozenset(IngestSettings.__struct_fields__) - {"audit"}
MODEL = frozenset(ModelSettings.__struct_fields__) - {"device"}
STORED = INGEST | MODEL | {EVENT_NAMES}

_DURATIONS = ("period", "attribution", "idle")


class StoredSettings(msgspec.Struct, frozen=True):
    """A setting is absent until a service is given it, or its owner starts and fixes its default."""

    values: dict[str, Any] = {}

    def applied_to(self, settings: Settings) -> Settings:
        return settings.updated(**{name: self.values[name] for name in self.values.keys() & (INGEST | MODEL)})

    @property
    def event_names(self) -> dict[str, str]:
        return dict(self.values.get(EVENT_NAMES, {}))

    def decode(self, records: Sequence[bytes | None]) -> Decoded:
        """Read records as the shop writes them."""
        return decode(records, type_codes(self.event_names))

    def merged(self, given: Mapping[str, Any], defaults: Mapping[str, Any], shop: str) -> "StoredSettings":
        """Add what a starting service was `given`, and the `defaults` that it owns. Refuse a conflict.

        `shop` is the flags that name this shop, so that the advice cannot be applied to another.
        """
        values = {**defaults, **given, **self.values}
        if names := {**given.get(EVENT_NAMES, {}), **self.event_names}:
            values[EVENT_NAMES] = names
        merged = StoredSettings(values)
        in_force = merged.in_force()
        conflicts = {
            name: value for name, value in given.items() if name != EVENT_NAMES and value != in_force[name]
        }
        if given.get(EVENT_NAMES, {}).items() - names.items():
            conflicts[EVENT_NAMES] = names | given[EVENT_NAMES]
        if conflicts:
            raise ValueError(_refusal(conflicts, in_force, shop))
        return merged

    def in_force(self) -> dict[str, Any]:
        """Every stored setting, with its default where it is absent."""
        values = with_limits(self.applied_to(Settings())) | {EVENT_NAMES: self.event_names}
        return {name: value for name, value in values.items() if name in STORED}


def _refusal(conflicts: Mapping[str, Any], in_force: Mapping[str, Any], shop: str) -> str:
    current, flags = as_flags({name: in_force[name] for name in conflicts}), as_flags(conflicts)
    refusal = f"this shop runs under {current}, not {flags}. Leave that out to use the shop's"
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
        words = (
            map("=".join, value.items())
            if name == EVENT_NAMES
            else [spell(value) if name in _DURATIONS else value]
        )
        flags += [f"--{name.replace('_', '-')} {word}" for word in words]
    return " ".join(flags)
