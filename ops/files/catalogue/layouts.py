"""The known layouts of a catalogue, from layouts.toml, which explains their fields."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from importlib import resources

import msgspec


class Layout(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    columns: dict[str, list[str]]
    signatures: list[list[str]] = []
    features: dict[str, str] = {}
    options: tuple[str, str] | None = None
    lists: list[str] = []
    ignored: str = ""
    states: dict[str, bool] = {}
    link: str = "{}"
    locations_after: str | None = None
    first_row_is_product: bool = False
    unsold_unpriced: dict[str, list[str]] = {}

    def ignores(self, column: str) -> bool:
        return bool(self.ignored and re.fullmatch(self.ignored, stem(column)))

    def is_option(self, column: str) -> bool:
        return re.sub(r"\d+", "", stem(column)) in map(stem, self.options or ())


class _Data(msgspec.Struct, forbid_unknown_fields=True):
    words: dict[str, list[str]]
    suspects: dict[str, str]
    layouts: dict[str, Layout]


@lru_cache(maxsize=2**13)
def stem(column: str) -> str:
    """The form in which columns' names are compared: `Price (EUR)`, `price €` and `g:price` are one."""
    name = unicodedata.normalize("NFC", column).strip().lower()
    return re.sub(r"^g:|(?<=.)[(\[][^()\[\]]*[)\]]\W*$|[\W_]", "", name)


def word(text: str) -> str:
    """The form in which words are compared: `Out of stock`, `out_of_stock` and schema.org's are one."""
    return re.sub(r"^https?://schema\.org/|(?<=\w)[\s_-]+|\.0$", "", text.strip().lower())


def _meaning(true: str, false: str) -> dict[str, bool]:
    return {word(each): name == true for name in (true, false) for each in _DATA.words[name]}


_DATA = msgspec.convert(
    tomllib.loads(resources.files(__package__).joinpath("layouts.toml").read_text("utf-8")), _Data
)
LAYOUTS, SUSPECTS = _DATA.layouts, _DATA.suspects
PLAIN = LAYOUTS["plain"]
FIELDS = tuple(dict.fromkeys(name for layout in (PLAIN, *LAYOUTS.values()) for name in layout.columns))
BOOLEANS = _meaning("yes", "no")
STATES = _meaning("on_sale", "off_sale")  # whether an item in that state can be bought


def layout_of(header: Iterable[str]) -> Layout:
    held = set(map(stem, header))
    known = (
        each for each in LAYOUTS.values() if any(held >= set(map(stem, names)) for names in each.signatures)
    )
    return PLAIN if "item" in held else next(known, PLAIN)
