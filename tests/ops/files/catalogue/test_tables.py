"""A shop's own table gives the clean file's items, or a message that names the cause."""

from datetime import UTC, datetime

import pytest

from combk.ops.files.catalogue.reader import read_catalogue
from combk.ops.files.reading import ReadOptions, SideFiles
from combk.streams.records.catalogue import Item

NOW = datetime(2026, 3, 1, tzinfo=UTC)
MUG = Item(
    "007",
    "Mug, large",
    "kitchen",
    price=1234.5,
    stock=1500,
    stock_time=NOW,
    end=datetime(2026, 3, 21, tzinfo=UTC),
    features={"colour": "red"},
)
CATALOGUES = [
    "item,name,category,price,stock,end,colour\n"
    '007,"Mug, large",kitchen,1234.5,1500,2026-03-20,red\nNA,,,,,,\n',
    "\ufeffSpring range\r\nSKU;Product name;Category;Price;Units available;End date;Colour\r\n"
    "007;Mug, large;kitchen;1.234,50;1.500;20/03/2026;red\r\n\r\nNA;;;n/a\r\n",
    '{"item": "007", "name": "Mug, large", "category": "kitchen", "price": 1234.5, "stock": 1500,'
    ' "end": 1774051200, "colour": "red"}\n{"item": "NA"}\n',
]


@pytest.mark.parametrize("text", CATALOGUES)
def test_catalogues_as_people_keep_them(read, text):
    assert read(text).items(NOW.timestamp()) == {"007": MUG, "NA": Item("NA")}


def test_a_list_of_items_is_a_catalogue_and_9999_is_never(read):
    assert read("item\na\nb").items(0) == {"a": Item("a"), "b": Item("b")}
    assert read("item,end\na,9999-12-31\n", time_zone="America/Lima").items(0)["a"].end.year == 9999


def test_a_file_or_a_record_gives_only_the_fields_that_it_has(read, tmp_path):
    assert read("item,stock\na,3\nb,\n").changes.items == {"a": {"stock": 3}, "b": {"stock": None}}
    records = '{"item": "a", "stock": 3}\n{"item": "b", "start": null, "size": "L"}\n'
    assert read(records).changes.items == {
        "a": {"stock": 3, "features": {}},
        "b": {"start": None, "features": {"size": "L"}},
    }
    (tmp_path / "1.csv").write_text("item,name\na,Mug\n")
    (tmp_path / "2.csv").write_text("item,qty\na,0\n")
    both = read_catalogue(SideFiles(str(tmp_path / "*.csv")), ReadOptions())
    assert both.changes.items == {"a": {"name": "Mug", "stock": 0}}


def test_dates_are_in_the_shops_zone_and_an_end_date_includes_its_day(read):
    text = (
        "item,Start date,End date\n"
        "days,2026-03-28,2026-03-29\n"  # the clocks go forward on the 29th
        "hours,28 Mar 2026 9:00 AM,2026-03-29 00:00\n"
        "zoned,2026-03-28T09:00Z,2026-03-29T09:00-0500\n"
    )
    items = read(text, time_zone="europe/berlin").items(0)
    assert {name: f"{item.start:%d %H} {item.end:%d %H}" for name, item in items.items()} == {
        "days": "27 23 29 22",
        "hours": "28 08 28 23",
        "zoned": "28 09 29 14",
    }


def test_prices_with_their_currencies(read):
    prices = ["11.00 USD", "129,00 kr", "R$ 129,00", "€1.299,50", "CHF 1'200.-", "9.5"]
    catalogue = read("item;price\n" + "".join(f"i{n};{price}\n" for n, price in enumerate(prices)))
    assert [(item.price, item.currency) for item in catalogue.items(0).values()] == [
        *((11, "USD"), (129, "kr"), (129, "BRL"), (1299.5, "EUR"), (1200, "CHF"), (9.5, None))
    ]
    assert "several currencies" in catalogue.account.warnings[0]
    assert read("item,Price (GBP)\na,3\n").changes.items == {"a": {"price": 3, "currency": "GBP"}}


@pytest.mark.parametrize(
    ("column", "off", "on"),
    [
        ("Stock", "Sold out", "yes"),
        ("Available", "0", "12"),
        ("Available", "No", "Yes"),
        ("Status", "discontinued", "Active"),
        ("availability", "https://schema.org/OutOfStock", "https://schema.org/InStock"),
        ("IsHidden", "TRUE", "FALSE"),
        ("Sold out", "x", ""),
    ],
)
def test_availability_in_words(read, column, off, on):
    items = read(f"item,{column}\noff,{off}\non,{on}\n").items(0)
    assert (items["off"].stock, items["off"].available) in [(0, None), (None, False)]
    assert items["on"].available is not False
    assert items["on"].stock == (12 if on == "12" else None)


def test_a_deal_price_makes_a_deal_between_its_dates(read):
    items = read("item,Deal price,Sale end\na,5,2026-03-01\nb,,2026-03-01\n").items(0)
    assert items["a"] == Item("a", price=5, end=datetime(2026, 3, 2, tzinfo=UTC), features={"deal": "true"})
    assert items["b"] == Item("b", features={"deal": "false"})


def test_a_deal_price_leaves_the_regular_one_to_come_back(read):
    catalogue = {name: Item(name, price=20, currency="EUR") for name in "ab"}
    for sheet, prices in (
        ("a,5\nb,", [(5, 20), (20, None)]),
        ("a,4", [(4, 20), (20, None)]),
        ("a,", [(20, None)] * 2),
    ):
        catalogue = read(f"item,Deal price\n{sheet}\n").changes.applied_to(catalogue, replace=False, now=0)
        assert [(each.price, each.regular_price, each.currency) for each in catalogue.values()] == [
            (*pair, "EUR") for pair in prices
        ]


def test_every_column_that_takes_an_item_off_sale_counts(read):
    text = "item,Active,Web shop,Hidden\na,no,in stock,\nb,yes,sold out,\nc,yes,in stock,yes\nd,yes,,no\n"
    items = read(text, column={"available": "Web shop"}).items(0)
    assert [item.available for item in items.values()] == [False, False, False, True]


def test_lists_are_several_categories_or_a_feature(read):
    record = '{"ItemId": "a", "Categories": ["toys", "gifts, small"], "Labels": ["x", "y"], "Deal": true}\n'
    features = {"labels": "x, y", "deal": "true"}
    assert read(record).items(0)["a"] == Item(
        "a", None, "toys", categories=("gifts, small",), features=features
    )
    assert read('item,categories\na,"toys, gifts"\n').items(0)["a"].categories == ("gifts",)
    assert read('item,category\na,"Home, Garden"\n').items(0)["a"].category == "Home, Garden"


def test_texts_that_look_alike_are_equal(read):
    item = read("item,category,brand\na,Cafe\u0301\u00a0bar,Acme  Ltd\n").items(0)["a"]
    assert (item.category, item.features) == ("Café bar", {"brand": "Acme Ltd"})


def test_cells_under_no_name_are_ignored_and_said_to_be(read):
    catalogue = read("item,name,,\na,Mug,,check this\n,,,and this\n")
    assert catalogue.changes.items == {"a": {"name": "Mug"}}
    assert "Ignored: unnamed column 4" in catalogue.account.lines()


def test_stock_adds_up_over_locations_and_otherwise_the_last_row_counts(read):
    assert read("sku,warehouse,qty\na,North,3\na,South,0\n").items(0)["a"].stock == 3
    repeated = read("sku,qty\na,3\na,0\n")
    assert repeated.items(0)["a"].stock == 0
    assert repeated.account.warnings == ["the last row counts where an item has several: 'a'"]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("Total,,9", "a total"),
        (",Grand total:,9", "a total"),
        (",,9", "a total"),
        ("Prices include VAT,,", "a heading or a note"),
        (",Kitchen,", "a heading or a note"),
        ("item,name,stock", "a repeat of the header"),
    ],
)
def test_rows_that_are_no_items_are_left_out_and_named(read, row, reason):
    catalogue = read(f"item,name,stock\ns1,Mug,4\ns2,Total Care,5\n{row}\n")
    assert list(catalogue.changes.items) == ["s1", "s2"]
    assert f"Left out: row 4, as {reason}" in catalogue.account.lines()


def test_an_item_may_be_called_total(read):
    assert "total" in read("item\ns1\ntotal\n", known={"total"}).changes.items
    assert list(read("item\nsum-41\ntotal-gym\nTotal Recall\n").changes.items) == [
        "sum-41",
        "total-gym",
        "Total Recall",
    ]


@pytest.mark.parametrize(
    ("column", "cell", "field"),
    [
        ("Offer begins", "2026-03-01", "start"),
        ("LastDay", "20 Mar 2026", "end"),
        ("Pieces remaining", "0", "stock"),
        ("Web shop", "out of stock", "available"),
    ],
)
def test_a_column_that_may_limit_an_offer_is_never_silently_a_feature(read, column, cell, field):
    text = f"item,{column}\na,{cell}\n"
    with pytest.raises(ValueError, match=f'--catalogue-column "{field}={column}"'):
        read(text)
    assert list(read(text, column={field: column}).changes.items["a"]) == [field]
    assert list(read(text, column={"feature": column}).items(0)["a"].features.values()) == [cell]
    assert read(text, column={"ignore": column}).changes.items == {"a": {}}


def test_other_columns_are_features_and_other_dates_are_pointed_out(read):
    catalogue = read("item,Units sold,Ships from,Created,Week,Status\na,7,Leeds,2026-01-01,2026-03-02,used\n")
    assert list(catalogue.items(0)["a"].features) == ["units_sold", "ships_from", "created", "week", "status"]
    assert [warning[:18] for warning in catalogue.account.warnings] == ["'Week' holds dates"]
    [warning] = read("item,Brand,Month\na,Brand 1909,March 2026\n").account.warnings
    assert warning.startswith("'Month' holds dates")


def test_the_column_of_ids_is_the_one_that_is_known(read):
    text = "Item,SKU,EAN\nMug,m-1,4006381333931\n"
    assert read(text, known={"m-1"}).items(0)["m-1"].name == "Mug"
    assert list(read(text, known={"4006381333931"}).changes.items) == ["4006381333931"]
    assert list(read("item\n101.0\n'007\n7.10\n").changes.items) == ["101", "007", "7.10"]


@pytest.mark.parametrize(
    ("damaged", "whole", "cause"),
    [
        ("4.00638E+12", "4006381333931", "rounded by a spreadsheet"),
        ("1234567890123460000", "1234567890123456789", "kept 15 digits"),
        ("7", "007", "leading zeros"),
        ("1 001", "1001", "formatted as a number"),
        ("1-Mar", "MAR1", "made a date of it"),
        ("cafÃ©", "café", "wrong encoding"),
        ("caf?", "café", "lacks some letters"),
        ("cafe\u0301", "café", "accent"),
        ("SKU9", "sku9", "letter case"),
    ],
)
def test_a_damaged_id_is_an_error_that_names_the_cause(read, damaged, whole, cause):
    text = f"item,name\na,A\n{damaged},B\n"
    with pytest.raises(ValueError, match=f"row 3: the id .*{cause}"):
        read(text, known={"a", whole})
    assert damaged in read(text, known={"a", whole}, exact_ids=True).changes.items


def test_a_catalogue_of_new_items_is_fine_and_said_to_be_so(read):
    catalogue = read("item\nnew1\nnew2\n", known={"old1"})
    assert catalogue.account.lines()[0] == "2 items, 0 of them already known"
    assert catalogue.account.warnings[0].startswith("every item is new")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("item,price\n", {}, "is empty"),
        ("item,Offer,\n,,Stock\na,x,0\n", {}, "row 2: `item` is empty"),
        ("ref,price\na,1\n", {}, "--catalogue-column item=NAME"),
        ("item,price\na,1\n,2\n", {}, "row 3: `item` is empty"),
        ("item,Price\na,1\nb,from 2\n", {}, "row 3: `Price` 'from 2' is not a number"),
        (
            "item,price,stock\na,x,1\nb,1,?\nc,y,1\nd,x,1\n",
            {},
            "row 2: `price`.*rows 4, 5.*Also.*row 3: `stock`",
        ),
        ("item,price\na,-1\n", {}, "row 2: `price` '-1' is negative"),
        ('item,price\na,"1,500"\n', {}, "--catalogue-decimal"),
        ("item;stock\na;1.500\n", {}, "--catalogue-decimal"),
        ("item,stock\na,#N/A\n", {}, "formula's error"),
        ("item,price,stock,note\na,1,299.00,0,\nb,9.50,12,\n", {}, "row 2: 5 cells"),
        ("item,end\na,01/02/2026\n", {}, "--catalogue-time-format day-first"),
        ("item,end\na,46082\n", {}, "--catalogue-time-format excel"),
        ("item,Start date,Start time\na,2026-03-01,09:00\n", {}, "belong in one cell"),
        ("item,Stock,Units available\na,90,0\n", {}, "`stock`, beside 'Stock'"),
        ("item,Active,Web shop\na,yes,sold out\n", {}, "`available`, beside 'Active'"),
        ("item,availability\na,ask us\n", {}, "'ask us' does not say"),
        ("item,Price (EUR),Price (USD)\na,1,2\n", {}, "may both be the `price`"),
        ("item,name\na,Crème\n".encode("cp1252"), {}, "--catalogue-encoding cp1252"),
        ("item,Größe\na,L\n".encode("cp1252"), {}, "--catalogue-encoding cp1252"),
        ("item,Qty left\na,0\n", {"column": {"stock": "Qty lft"}}, "the nearest is 'Qty left'"),
        (
            "item,Qty left\na,0\n",
            {"reading": ReadOptions(column={"stock": "Qty lft"})},
            "nearest is 'Qty left'",
        ),
        ("item\na\n", {"column": {"stok": "Qty"}}, "the nearest is 'stock'"),
        ("item\na\n", {"time_zone": "Europe/Berln"}, "such as Europe/Berlin"),
        ("item\na\n", {"sheet": "March"}, "is no workbook"),
    ],
)
def test_a_bad_catalogue_is_an_error_that_names_the_cause(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


@pytest.mark.parametrize("name", ["Withdrawn", "Do not promote", "Item discontinued", "Not available", "OOS"])
@pytest.mark.parametrize(("mark", "no_mark"), [("yes", "no"), ("x", ""), ("1", "0")])
def test_a_mark_that_takes_items_off_is_refused_with_advice_that_takes_them_off(read, name, mark, no_mark):
    text = f"SKU,Price,{name}\na,5,{mark}\nb,5,{no_mark}\n"
    with pytest.raises(ValueError, match=f'"hidden={name}"'):
        read(text)
    items = read(text, column={"hidden": name}).items(0)
    assert [bool(item.unavailable(0)) for item in items.values()] == [True, False]


@pytest.mark.parametrize("status", ["Expired", "Cancelled", "Rejected", "On hold"])
def test_the_status_of_a_deal_takes_it_off(read, status):
    items = read(f"SKU,Status\na,Approved\nb,{status}\n").items(0)
    assert [item.available for item in items.values()] == [True, False]


@pytest.mark.parametrize("dates", ["2026-03-01 - 2026-03-09", "1-9 March", "2026-03-01"])
def test_one_column_for_a_deals_dates_is_refused(read, dates):
    with pytest.raises(ValueError, match="two columns, `Start date` and `End date`"):
        read(f"SKU,Deal dates\na,{dates}\n")
