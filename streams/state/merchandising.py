"""All that merchandisers decide: the catalogue, the rules and each shelf's mode."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..records.catalogue import Catalogue
from ..records.control import Control
from ..records.rules import ShopRules
from ..records.shelves import DEFAULT_SHELF


@dataclass(frozen=True)
class Merchandising:
    catalogue: Catalogue = field(default_factory=dict)
    rules: ShopRules = field(default_factory=ShopRules)
    controls: Mapping[str, Control] = field(default_factory=dict)  # by shelf
    is_range: bool = False  # a catalogue file has been loaded, so that other items are not eligible

    def control(self, shelf: str) -> Control:
        return self.controls.get(shelf) or Control()


def shelf_key(key: bytes, shelf: str) -> bytes:
    """The key of a row that each shelf has. The shelf `default` has the bare one."""
    return key if shelf == DEFAULT_SHELF else key + b"/" + shelf.encode()


def shelf_of(key: bytes) -> str:
    return key.partition(b"/")[2].decode() or DEFAULT_SHELF
