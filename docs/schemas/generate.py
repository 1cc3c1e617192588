"""Writes a JSON Schema for each public topic: `python docs/schemas/generate.py`."""

import json
from pathlib import Path
from typing import Any

import msgspec

from combk.streams.records.catalogue import Item
from combk.streams.records.events import MAX_RECORD_BYTES, REASONS, TYPES, Event
from combk.streams.records.kset import KSet
from combk.streams.records.lists import Items
from combk.streams.records.outputs import Assignment, Effect
from combk.streams.records.rules import ShopRules
from combk.streams.records.served import Enrolment, ServedWindow
from combk.streams.records.stock import StockRecord

Schema = dict[str, Any]


def _of(record: type, description: str, **notes: str) -> Schema:
    """The record's own schema, with a note for each of its fields."""
    _, parts = msgspec.json.schema_components([record], ref_template="#/$defs/{name}")
    schema = parts.pop(record.__name__) | {"description": description} | ({"$defs": parts} if parts else {})
    for name, note in notes.items():
        schema["properties"][name]["description"] = note
    return schema


def _events() -> Schema:
    schema = _of(
        Event,
        f"Keyed by user, and at most {MAX_RECORD_BYTES:,} bytes. An integer is the same id as its digits.",
        time="ISO 8601 (UTC where it has no zone), or epoch seconds, milli-, micro- or nanoseconds.",
        item="Left out of `forget`, `identify`, `enrol`, a whole order's `refund` and a list of `items`.",
        type=f"One of {', '.join(TYPES)}, or a name that --event-name maps to one.",
        id="An event with the id, type and item of one of its user's counts once. A refund has its order's.",
        behaviour="Post-click behaviours, by name.",
        amount="An order's value. With `items`, the whole order's.",
        request="Joins a click or an impression to its window: the `request` in the API's reply.",
        source="`shelf`, or anywhere else on the site.",
        shelf="The shelf's name. The source `shelf` alone means `default`.",
        position="The item's place in the list shown, from 1; with `items`, the first's. 0 is read as none.",
        quantity="Units ordered or refunded; one where absent. An order of fewer than none is a refund.",
        previous="In an `identify`: the anonymous id that `user` had.",
        experiment="In an `enrol`: the experiment that `user` has been served under.",
        arm="In an `enrol`: their arm.",
    )
    schema["properties"]["items"] = {"description": "In place of `item`, and not read beside it."}
    [items], definitions = msgspec.json.schema_components([Items], ref_template="#/$defs/{name}")
    return schema | {
        "anyOf": [
            {"required": ["item"], "properties": {"item": {"not": {"type": "null"}}}},
            {"required": ["items"], "properties": {"items": items}},
            {"required": ["type"], "properties": {"type": {"const": "forget"}}},
            {"required": ["type", "previous"], "properties": {"type": {"const": "identify"}}},
            {"required": ["type", "experiment", "arm"], "properties": {"type": {"const": "enrol"}}},
            {"required": ["type", "id"], "properties": {"type": {"const": "refund"}}},
        ],
        "$defs": definitions,
    }


def _served() -> Schema:
    window = _of(
        ServedWindow,
        "A window that the API gave out.",
        time="Epoch seconds, by the API's clock.",
        items="In the order given. None where the shop shows its own shelf.",
        position="The first item's. A window too large for one record is split, under one request.",
        version="The K-set's.",
    )
    enrolment = _of(Enrolment, "A user was served under an experiment. It is repeated about hourly.")
    return {
        "title": "Served",
        "description": "Keyed by user. Each is also a valid record of `events`.",
        "type": "object",
        "properties": dict.fromkeys(window["properties"] | enrolment["properties"], True),
        "oneOf": [window, enrolment],
    }


def _dead_letters() -> Schema:
    text, number = {"type": "string"}, {"type": "string", "pattern": "^[0-9]+$"}
    headers = {
        "combk.reason": {"enum": list(REASONS)},
        "combk.detail": text | {"description": "What was wrong."},
        "combk.topic": text | {"description": "Where the record was read."},
        "combk.partition": number,
        "combk.offset": number,
    }
    cut = {"combk.cut": text | {"description": "What was too large to keep whole."}}
    return {
        "description": "The headers, as UTF-8 text. Key, value and other headers are the original ones.",
        "type": "object",
        "properties": headers | cut,
        "required": list(headers),
    }


def render() -> dict[Path, str]:
    schemas = {
        "events": _events(),
        "served": _served(),
        "kset": _of(KSet, "Compacted, under the key `kset`. The newest record is the live K-set."),
        "assignments": _of(
            Assignment,
            "Compacted, and keyed by user. A null value says that the user was forgotten or has expired.",
            group="An index into the K-set's `groups`.",
            model_version="The model that placed the user.",
        ),
        "catalogue": _of(
            Item,
            "Compacted, and keyed by item. A null value removes the item.",
            price="What an order brings where events carry no amount.",
            cost="What promoting the item takes from the budget.",
            value="Multiplies the item's worth to the objective, such as a margin.",
            stock="Orders take from it. At 0 or below, the item leaves the shelf.",
            listed="False where only `combk replay` has described it, which is outside a loaded range.",
            stock_time="When `stock` was counted. By default, when the record was written.",
            start="RFC 3339; UTC where it has no zone.",
            end="RFC 3339; UTC where it has no zone.",
            features="Side features for the network.",
        ),
        "stock": _of(
            StockRecord, "Compacted, and keyed by item. A null value leaves the catalogue's figure."
        ),
        "rules": _of(
            ShopRules,
            "Compacted, under the key `rules`. Each record replaces all the rules.",
            minimum="Items by category.",
            maximum="Items by category.",
            budget="Over the catalogue's costs.",
            max_changes="New items in one period.",
        ),
        "dead-letters": _dead_letters(),
        "effects": _of(
            Effect,
            "From `offset` of this topic and partition on, clicks count against another K-set.",
            version="The K-set's.",
        ),
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        Path(__file__).with_name(f"{topic}.json"): json.dumps(dialect | schema | {"title": topic}, indent=2)
        + "\n"
        for topic, schema in schemas.items()
    }


if __name__ == "__main__":
    for path, content in render().items():
        path.write_text(content)
