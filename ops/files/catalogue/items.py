"""Turns a catalogue's rows into the fields of its items."""

from collections import defaultdict
from collections.abc import Sequence, Set
from datetime import tzinfo
from itertools import repeat
from math import inf
from typing import Any

from msgspec import UNSET

from ....streams.records.catalogue import Item
from ....streams.records.catalogue_changes import counted, examples
from ..columns import plain
from ..reading import ReadOptions
from . import variants
from .account import Account
from .cells import Cells
from .columns import Meaning
from .ids import clean_id
from .layouts import PLAIN
from .values import feature, read_values
from .variants import Fields

# The fields of `Item` that a column of each kind may set, where it is not just its namesake.
_SETS = {
    "category": ("category", "categories"),
    "price": ("price", "currency"),
    "sale_price": ("price", "regular_price", "currency"),
    "sale_start": ("start",),
    "sale_end": ("end",),
    "sale_dates": ("start", "end"),
    "hidden": ("available",),
}


def read_rows(
    cells: Cells, meaning: Meaning, products: Sequence[int], reading: ReadOptions, zone: tzinfo
) -> list[Fields]:
    """Give each row's fields, with what it takes from its product."""
    values = read_values(variants.with_shared_stock(cells, meaning, products), meaning, reading, zone)
    features = {name: cells.convert(column, feature) for name, column in meaning.features.items()}
    variants.inherit(values, products)
    features = {name: variants.inherited(column, products) for name, column in features.items()}
    if deals := _apply_sales(values):
        features.setdefault("deal", deals)
    _lift_limits(values)
    if categories := values.get("category"):
        values["category"] = [each and each[0] for each in categories]
        values["categories"] = [each[1:] if each else () for each in categories]
    if "family" in values:
        features["family"] = cells.convert(meaning.fields["family"][0], clean_id)
    elif "parent" in values:
        ids = cells.convert(meaning.fields["item"][0], clean_id)
        features["family"] = [
            (ids[product] if product != row else None) or values["parent"][row] or ids[row]
            for row, product in enumerate(products)
        ]
    values = {name: column for name, column in values.items() if name in Item.__struct_fields__}
    if features or meaning.options:
        values["features"] = _by_row(features, len(cells))
        _add_options(values["features"], cells, meaning, products)
    rows = _by_row(values, len(cells))
    if len({part.columns for part in cells.parts}) > 1:
        _keep_given(rows, cells, meaning)
    if meaning.layout.unsold_unpriced and "price" in meaning.fields:
        _withdraw_unpriced(rows, cells, meaning, products)
    return rows


def collect(
    rows: list[Fields],
    ids: list[str | None],
    products: Sequence[int],
    cells: Cells,
    meaning: Meaning,
    known: Set[str],
    account: Account,
) -> dict[str, Fields]:
    """Make one item of the rows that have the same id."""
    key = cells.names[meaning.fields["item"][0]]
    images = variants.image_rows(cells, meaning, products)
    unlisted = _roll_up(rows, ids, products, known) if "parent" in meaning.fields else {}
    groups: dict[str, list[Fields]] = defaultdict(list)
    for row, (name, fields) in enumerate(zip(ids, rows, strict=True)):
        if row in images:
            account.leave_out(cells.line(row), "a further image")
        elif row in unlisted:
            account.leave_out(cells.line(row), unlisted[row])
        elif name is not None:
            groups[name].append(fields)
        elif meaning.layout is not PLAIN:
            account.leave_out(cells.line(row), f"a product or variant with no {key}")
        elif _is_note(cells, row):
            account.leave_out(cells.line(row), "a heading or a note")
        else:
            raise ValueError(f"{cells.place(row)}: `{key}` is empty, and every row needs an id")
    join = (
        meaning.layout.first_row_is_product
        or "location" in meaning.fields
        or meaning.fields["item"] == meaning.fields.get("family")
    )
    if repeated := [name for name, group in groups.items() if len(group) > 1]:
        if join:
            account.details.append(
                f"Joined: {counted(len(repeated), 'item')} from several rows, with their stock added up"
            )
        else:
            account.warnings.append(f"the last row counts where an item has several: {examples(repeated)}")
    merge = variants.joined if join else _last
    return {name: group[0] if len(group) == 1 else merge(group) for name, group in groups.items()}


def _is_note(cells: Cells, row: int) -> bool:
    """Whether a row with no id holds just a few words. The first row may be the rest of the header."""
    held = cells.row(row)
    return len(held) <= 1 and all(text[0].isalpha() for text in held) and bool(row or held)


def _last(rows: Sequence[Fields]) -> Fields:
    item = {name: value for fields in rows for name, value in fields.items()}
    if "features" in item:
        item["features"] = {name: value for fields in rows for name, value in fields["features"].items()}
    return item


def _roll_up(
    rows: list[Fields], ids: list[str | None], products: Sequence[int], known: Set[str]
) -> dict[int, str]:
    """Complete each product from its variations. If only one kind is known, return the other's rows."""
    families: dict[int, list[int]] = defaultdict(list)
    for row, product in enumerate(products):
        if product != row:
            families[product].append(row)
    for product, members in families.items():
        rows[product] = variants.with_variations(rows[product], [rows[row] for row in members])
    variations = [row for members in families.values() for row in members]
    products_known, variations_known = (
        any(ids[row] in known for row in kind) for kind in (families, variations)
    )
    if products_known == variations_known:
        return {}
    if products_known:
        return dict.fromkeys(variations, "a variation, since the known ids are products")
    return dict.fromkeys(families, "a product with variations, since the known ids are variations")


def _apply_sales(values: dict[str, list[Any]]) -> list[str | None] | None:
    """Offer an item at its sale price, between the sale's dates. Return which items are deals."""
    sale, former = values.get("sale_price"), values.get("former_price")
    for name, tightest in (("start", max), ("end", min)):
        if dates := values.get(f"sale_{name}"):
            # Some shops write 0 for no sale. A sale's dates with no column of prices hold for every row.
            rows = zip(values.get(name, repeat(None)), dates, sale or repeat(True), strict=False)
            values[name] = [tightest(own or date, date) if date and on else own for own, date, on in rows]
    if sale:
        regular = values.get("price", [None] * len(sale))
        held = (usual if offer else None for offer, usual in zip(sale, regular, strict=True))
        values["regular_price"] = list(held) if "price" in values else [UNSET] * len(sale)
        values["price"] = [offer or usual for offer, usual in zip(sale, regular, strict=True)]
        deals = [offer and offer < (usual or inf) for offer, usual in zip(sale, regular, strict=True)]
    elif former and "price" in values:
        deals = [now and was and now < was for now, was in zip(values["price"], former, strict=True)]
    else:
        return None
    return ["true" if deal else "false" for deal in deals]


def _lift_limits(values: dict[str, list[Any]]) -> None:
    """Stock that nobody tracks, or that may be oversold, limits nothing."""
    if "stock" in values and "tracker" in values:
        values["stock"] = [
            count if tracker else None
            for count, tracker in zip(values["stock"], values["tracker"], strict=True)
        ]
    if "stock" in values and "backorders" in values:
        values["stock"] = [
            None if allowed else count
            for count, allowed in zip(values["stock"], values["backorders"], strict=True)
        ]


def _withdraw_unpriced(rows: list[Fields], cells: Cells, meaning: Meaning, products: Sequence[int]) -> None:
    """WooCommerce sells nothing without a price, bar the types that take theirs from other products."""
    [(column, unsold)] = meaning.layout.unsold_unpriced.items()
    kinds = cells.text(found[0]).to_pylist() if (found := cells.find([column])) else [None] * len(rows)
    parents = {product for row, product in enumerate(products) if product != row}
    for row, (fields, kind) in enumerate(zip(rows, kinds, strict=True)):
        on_its_own = kind.partition(",")[0].lower() in unsold if kind else row not in parents
        if on_its_own and fields.get("price", UNSET) is None:
            fields["available"] = False


def _by_row(columns: dict[str, list[Any]], count: int) -> list[Fields]:
    if not columns:
        return [{} for _ in range(count)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _add_options(features: list[Fields], cells: Cells, meaning: Meaning, products: Sequence[int]) -> None:
    for names, values in meaning.options:
        pairs = zip(
            variants.inherited(cells.convert(names, plain), products),
            cells.convert(values, feature),
            strict=True,
        )
        for held, (name, value) in zip(features, pairs, strict=True):
            if name and value and value != "Default Title":  # Shopify's option of a product that has none
                held[name] = value


def _keep_given(rows: list[Fields], cells: Cells, meaning: Meaning) -> None:
    """Where records or files differ in their columns, each row changes only the fields that it has."""
    for fields, code in zip(rows, cells.table["part"].to_pylist(), strict=True):
        has = cells.parts[code].columns
        given = {
            each
            for name, columns in meaning.fields.items()
            if not has.isdisjoint(columns)
            for each in _SETS.get(name, (name,))
        }
        for name in fields.keys() - given - {"features"}:
            del fields[name]
        features = fields.get("features", {})
        for name, follows in (("family", {"family", "parent"}), ("deal", {"price"})):
            if name not in meaning.features and not given & follows:
                features.pop(name, None)
        for name, column in meaning.features.items():
            if column not in has:
                del features[name]
