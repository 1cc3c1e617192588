"""The records of the `catalogue` topic."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated

import msgspec

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class Item(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One record on the `catalogue` topic, keyed by item."""

    item: str
    name: str | None = None
    category: str | None = None
    price: Amount | None = None  # what an order brings where events carry no amount
    cost: Amount | None = None  # what promoting it takes from the budget
    value: Amount | None = None  # multiplies its worth to the objective, such as a margin
    stock: float | None = None
    start: datetime | None = None  # UTC where it has no zone
    end: datetime | None = None
    features: dict[str, str] = {}  # other fields: rules can name them, and the network learns from them
    categories: tuple[str, ...] = ()  # those that it is in besides `category`
    available: bool | None = None  # False where the shop says so in words, or hides the item
    stock_time: datetime | None = None  # when `stock` was counted: later orders take from it
    currency: str | None = None  # of `price`
    link: str | None = None
    image: str | None = None
    regular_price: Amount | None = None  # where `price` is that of a sale
    listed: bool = True  # False where only a replayed log has described it: that does not put it in the range

    def unavailable(self, now: float) -> str | None:
        """Say why the item cannot be promoted at `now`, if it cannot, whatever its stock."""
        if self.available is False:
            return "unavailable"
        if self.start is not None and now < epoch(self.start):
            return "not started"
        if self.end is not None and now >= epoch(self.end):
            return "expired"
        return None


Catalogue = Mapping[str, Item]


def epoch(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def span_of(start: datetime | None, end: datetime | None) -> tuple[float, float]:
    return epoch(start) if start else -math.inf, epoch(end) if end else math.inf


def currency_of(catalogue: Catalogue) -> str | None:
    """That of the first items' prices, if they agree."""
    currencies = {entry.currency for entry in islice(catalogue.values(), 1000)} - {None}
    return currencies.pop() if len(currencies) == 1 else None
