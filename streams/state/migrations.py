"""Steps from each stored type's earlier formats to its present one. See `models.codec`.

They work on plain dicts and name every field, so that later changes to the classes cannot alter them.
"""

from collections import Counter
from typing import Any

Plain = dict[str, Any]


def aggregate_record_1_to_2(record: Plain) -> Plain:
    """The value model gets a version of its own, and the arms' counters add up to `users` and `clicks`."""
    aggregates, counters = record.pop("tally"), Counter[str]()
    for name, count in aggregates["counters"].items():
        counters[name.removeprefix("arm_").partition("/")[0] if name.startswith("arm_") else name] += count
    aggregates["counters"] = dict(counters)
    version = aggregates.pop("space")
    aggregates |= {"encoder_version": version, "value_version": version}
    renamed = {
        "items": "item_counts",
        "cells": "group_item_counts",
        "clicks": "clicks_by_period",
        "seen": "item_activity",
        "names": "item_ids",
        "labels": "label_sums",
    }
    aggregates = {renamed.get(name, name): value for name, value in aggregates.items()}
    return record | {
        "aggregates": aggregates,
        "watermark": record.pop("clock"),
        "is_full": record.pop("snapshot"),
    }


def models_1_to_2(models: Plain) -> Plain:
    """The release's one version number stands for all the parts."""
    version = models["clicks"]["space"]["version"]
    versions = dict.fromkeys(("version", "forecast_version", "value_version"), version)
    return models | versions | {"click_model": models.pop("clicks"), "value_model": models.pop("worth")}


def snapshot_1_to_2(snapshot: Plain) -> Plain:
    """The trending window, which could hold any item, becomes an order of the K-set's own items."""
    items, scored = snapshot["kset"]["items"], snapshot.pop("board")
    trending = [item for item in snapshot["trending"] if item in items]
    scored["features"] = scored.pop("live")
    return snapshot | {
        "scored": scored,
        "trending": list(dict.fromkeys([*trending, *items])),
        "forecast_version": snapshot["kset"]["model_version"],
        "settings": _three_records(snapshot["settings"]),
    }


def setup_1_to_2(setup: Plain) -> Plain:
    return setup | {"settings": _three_records(setup["settings"])}


def _three_records(flat: Plain) -> Plain:
    records = {
        "shelf": ("k", "w", "selection", "members", "explore"),
        "ingest": ("period", "attribution", "idle", "gamma", "holdout", "audit"),
        "model": ("objective", "groups", "dimension", "strategy", "seed", "device"),
    }
    return {record: {name: flat[name] for name in names} for record, names in records.items()}
