"""Gives the simulator's items names, brands, prices and stock, from products.toml."""

import tomllib
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import resources
from itertools import product

import msgspec
import numpy as np

from ....models.arrays import Indices
from ....streams.records.catalogue import Item

PICTURES = "/pictures/"

_REDUCED, _DISCOUNTS = 0.45, (0.1, 0.15, 0.2, 0.25, 0.3, 0.4)  # the share of items on sale, and by how much
_SCARCE = 0.06  # the share of items with so few units that they may sell out


class Product(msgspec.Struct, frozen=True):
    name: str
    price: float  # the median
    shapes: list[str]


class Category(msgspec.Struct, frozen=True):
    name: str
    brands: list[str]
    products: list[Product]


class Range(msgspec.Struct, frozen=True):
    lines: list[str]
    colours: dict[str, str]
    categories: list[Category]


RANGE = msgspec.convert(
    tomllib.loads(resources.files(__package__).joinpath("products.toml").read_text("utf-8")), Range
)


@dataclass(frozen=True)
class Article:
    item: Item
    product: Product
    colour: str  # as #rrggbb


def articles(ids: list[str], categories: Indices, counted_at: float, seed: int) -> dict[str, Article]:
    """An article of its category for each id. No two have the same name."""
    rng, colours, made = np.random.default_rng(seed), list(RANGE.colours), {}
    models = [list(product(each.products, each.brands, RANGE.lines)) for each in RANGE.categories]
    for item, number in zip(ids, categories.tolist(), strict=True):
        kind, brand, line = models[number].pop(rng.integers(len(models[number])))
        colour, regular = colours[rng.integers(len(colours))], kind.price * rng.lognormal(0, 0.2)
        discount = rng.choice(_DISCOUNTS) if rng.random() < _REDUCED else 0
        entry = Item(
            item,
            name=f"{brand} {line} {kind.name}",
            category=RANGE.categories[number].name,
            price=_price(regular * (1 - discount)),
            regular_price=_price(regular) + 1 if discount else None,
            currency="EUR",
            stock=float(rng.integers(4, 30) if rng.random() < _SCARCE else rng.integers(80, 600)),
            stock_time=datetime.fromtimestamp(counted_at, UTC),
            features={"brand": brand, "colour": colour, "type": kind.name},
            image=f"{PICTURES}{item}.svg",
        )
        made[item] = Article(entry, kind, RANGE.colours[colour])
    return made


def _price(amount: float) -> float:
    return round(float(np.ceil(amount)) - 0.01, 2)
