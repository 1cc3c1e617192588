"""The trackers' event formats, and the fields that `--column` can map."""

import tomllib
from importlib import resources

import msgspec

PLAIN = "plain"  # the name of our own format
BEHAVIOUR_PREFIX = "behaviour."
# Fields that only a mapping has. `anonymous` stands in for a missing user, and beside one is an `identify`.
# `unit_price` times the quantity stands in for a sale's missing amount.
DERIVED_FIELDS = ("anonymous", "unit_price")


class TrackerLayout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table of layouts.toml, which explains the fields."""

    signature: tuple[str, ...]
    column: dict[str, str]
    event_name: dict[str, str]
    behaviour: dict[str, str] = {}
    visits: tuple[str, ...] = ()
    header: str = ""


TRACKERS = msgspec.convert(
    tomllib.loads(resources.files(__package__).joinpath("layouts.toml").read_text("utf-8")),
    dict[str, TrackerLayout],
)
