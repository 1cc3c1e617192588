"""The options for reading files, and the known layouts that `--format` names."""

import re
import tomllib
from importlib import resources
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ...streams.records.layouts import PLAIN, TRACKERS
from .side_options import SideOptions

TIME_FORMATS = ("day-first", "month-first", "epoch", "excel")


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One table of layouts.toml, which explains the fields."""

    header: str | None = None
    column: dict[str, str] = {}
    event_name: dict[str, str] = {}
    needs: tuple[str, ...] = ()
    events: str = "FROM cells"
    several_categories: bool = False


LAYOUTS = msgspec.convert(
    tomllib.loads(resources.files(__package__).joinpath("layouts.toml").read_text("utf-8")), dict[str, Layout]
)
FORMATS = (PLAIN, *TRACKERS, *LAYOUTS)


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True):
    format: Annotated[str | None, Meta(description=f"A known layout: {', '.join(FORMATS)}.")] = None
    column: Annotated[
        dict[str, str], Meta(description="Your name or path for a field, as in item=cart.sku. Repeatable.")
    ] = {}
    event_name: Annotated[
        dict[str, str],
        Meta(description="What a type of yours means, as in buy=order or *=ignore. Repeatable."),
    ] = {}
    header: Annotated[
        str | None, Meta(description="The columns of a log that has no header, as in user,item,time.")
    ] = None
    time_format: Annotated[
        str | None,
        Meta(description=f"Settles ambiguous times: {', '.join(TIME_FORMATS)} or a strptime pattern."),
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, Meta(description="Settles ambiguous numbers, such as 1,234.")
    ] = None
    separator: Annotated[str | None, Meta(description="The character between cells, if it is unusual.")] = (
        None
    )
    encoding: Annotated[
        str | None, Meta(description="Of text files that are not UTF-8, such as cp1252 or utf-16.")
    ] = None

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise ValueError(f"--format {self.format} is not a known layout: choose {', '.join(FORMATS)}")
        if self.time_format not in (None, *TIME_FORMATS) and "%" not in str(self.time_format):
            raise ValueError(
                f"--time-format {self.time_format} is unknown: "
                f"give {', '.join(TIME_FORMATS)} or a pattern such as '%d/%m/%Y %H:%M'"
            )
        if self.separator is not None and not re.fullmatch(r"[\t !#-~]", self.separator):
            raise ValueError(f"--separator {self.separator!r} must be one ASCII character, and no quote")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"--encoding {self.encoding} is unknown: try cp1252 or utf-16") from None

    @property
    def layout(self) -> Layout:
        return LAYOUTS.get(self.format or PLAIN, Layout())


class SideFiles(SideOptions, frozen=True):
    catalogue: Annotated[
        str | None, Meta(description="A table of items: names, categories, prices, stock, side features.")
    ] = None
    rules: Annotated[str | None, Meta(description="A TOML file of pins, bans, quotas and limits.")] = None
    user_features: Annotated[str | None, Meta(description="A table of users' side features.")] = None
