"""What an embedded state runs under. It is stored, so a later run need not repeat it."""

from functools import cached_property
from typing import ClassVar

import msgspec
from msgspec import structs

from ...models.codec import Migrations
from ..records.catalogue import Item
from ..records.rules import ShopRules
from ..settings import Settings
from . import migrations


class Setup(msgspec.Struct, frozen=True, dict=True):
    MIGRATIONS: ClassVar[Migrations] = (migrations.setup_1_to_2,)

    settings: Settings = Settings()
    catalogue: dict[str, Item] = {}
    rules: ShopRules = msgspec.field(default_factory=ShopRules)
    user_features: dict[str, dict[str, str]] = {}
    is_range: bool = False  # see `Merchandising`
    described: dict[str, Item] = {}  # the names and prices that logs have given

    @cached_property
    def items(self) -> dict[str, Item]:
        """The catalogue, with what it lacks filled in from the logs."""
        items = self.described | self.catalogue
        for name in self.described.keys() & self.catalogue.keys():
            logged, listed = self.described[name], self.catalogue[name]
            price = logged.price if listed.price is None else listed.price
            items[name] = structs.replace(listed, name=listed.name or logged.name, price=price)
        return items
