"""Relates a catalogue's variants to their products, and joins several rows into one item."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .cells import Cells
from .columns import Meaning
from .layouts import Layout
from .values import both

Fields = dict[str, Any]

# What a variant takes from its product, where it has none of its own.
_INHERITED = ("name", "category", "link", "image", "currency", "cost", "value", "start", "end")


def with_own_families(cells: Cells, layout: Layout) -> Cells:
    """Where an export's families may serve as ids, a product without variants is a family of its own."""
    ids = cells.find(layout.columns["item"])
    for family in set(ids).intersection(cells.find(layout.columns.get("family", ()))):
        cells = cells.with_text(family, pc.coalesce(cells.text(family), cells.text(ids[0])))
    return cells


def product_rows(cells: Cells, meaning: Meaning) -> list[int]:
    """For each row, the row that describes its product, which may be itself."""
    fields = meaning.fields
    if "parent" in fields:  # WooCommerce names a parent by its SKU, or as id:12
        rows = {
            prefix + text: row
            for column, prefix in (("sku", ""), ("id", "id:"))
            if column in cells.columns
            for row, text in enumerate(cells.text(column).to_pylist())
            if text
        }
        return [
            rows.get(parent, row) for row, parent in enumerate(cells.text(fields["parent"][0]).to_pylist())
        ]
    if meaning.layout.first_row_is_product and "family" in fields:
        families = cells.text(fields["family"][0]).to_pylist()
        named = pc.is_valid(cells.text(fields.get("name", fields["family"])[0])).to_pylist()
        rows = {}
        for row in sorted(
            range(len(cells)), key=lambda row: not named[row]
        ):  # a spreadsheet may have sorted them
            rows.setdefault(families[row], row)
        return [row if family is None else rows[family] for row, family in enumerate(families)]
    return list(range(len(cells)))


def with_shared_stock(cells: Cells, meaning: Meaning, products: Sequence[int]) -> Cells:
    """WooCommerce writes `parent` for the stock of a variation that draws on its product's."""
    for column in meaning.fields.get("stock", ()) if "parent" in meaning.fields else ():
        stock = cells.text(column)
        cells = cells.with_text(
            column, pc.if_else(pc.equal(stock, "parent"), stock.take(pa.array(products)), stock)
        )
    return cells


def image_rows(cells: Cells, meaning: Meaning, products: Sequence[int]) -> set[int]:
    """The rows that only add an image to their product."""
    if not meaning.layout.first_row_is_product:
        return set()
    own = [*meaning.ids, *(value for _, value in meaning.options)]
    own += [column for name in ("price", "stock") for column in meaning.fields.get(name, ())]
    held = (
        pc.is_valid(cells.text(each)).to_pylist()
        for each in own
        if each not in meaning.fields.get("family", ())
    )
    return {
        row
        for row, (product, *filled) in enumerate(zip(products, *held, strict=True))
        if product != row and not any(filled)
    }


def inherit(values: dict[str, list[Any]], products: Sequence[int]) -> None:
    for name in values.keys() & _INHERITED:
        values[name] = inherited(values[name], products)
    if available := values.get("available"):
        values["available"] = [
            both(own, available[product]) for own, product in zip(available, products, strict=True)
        ]


def inherited(values: list[Any], products: Sequence[int]) -> list[Any]:
    return [values[product] if own is None else own for own, product in zip(values, products, strict=True)]


def joined(variants: Sequence[Fields]) -> Fields:
    """One item for several variants or locations. It can be bought if any can, from the lowest such price."""
    offered = [each for each in variants if each.get("available") is not False] or variants
    stocked = [each for each in offered if each.get("stock") is None or each["stock"] > 0] or offered
    cheapest = min(stocked, key=lambda each: (each.get("price") is None, each.get("price")))
    offer = ("price", "regular_price", "currency", "available")
    item = {name: value for name, value in variants[0].items() if name not in offer}
    item |= {name: cheapest[name] for name in offer if name in cheapest}
    for name, rows, combine in (
        ("stock", offered, lambda counts: sum(max(count, 0.0) for count in counts)),
        ("start", stocked, min),
        ("end", stocked, max),
    ):
        if name in item:
            values: list[Any] = [each.get(name) for each in rows]
            item[name] = None if None in values else combine(values)
    if "features" in item:
        names = dict.fromkeys(name for each in variants for name in each["features"])
        texts = {name: dict.fromkeys(each["features"].get(name) for each in variants) for name in names}
        item["features"] = {name: ", ".join(filter(None, held)) or None for name, held in texts.items()}
        if "deal" in names:
            item["features"]["deal"] = cheapest["features"].get("deal")
    return item


def with_variations(product: Fields, variations: Sequence[Fields]) -> Fields:
    """A product that has a row of its own, with what only its variations say."""
    whole = joined(variations)
    said = ("price", "regular_price", "currency", "stock", "start", "end")
    product = product | {name: whole[name] for name in said if name in whole and product.get(name) is None}
    if "available" in whole:
        product["available"] = whole["available"]
    if "deal" in whole.get("features", ()):
        product["features"] = product["features"] | {"deal": whole["features"]["deal"]}
    return product
