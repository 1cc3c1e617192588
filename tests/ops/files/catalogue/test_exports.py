"""Exports of Shopify, WooCommerce and Merchant Center are known by their header."""

import gzip
from datetime import UTC, datetime

import pytest

from combk.streams.records.catalogue import Item

EPOCH = datetime.fromtimestamp(0, UTC)
MARCH = datetime(2026, 3, 5, tzinfo=UTC).timestamp()

SHOPIFY_HEADERS = [
    "Handle,Title,Body (HTML),Vendor,Type,Published,Option1 Name,Option1 Value,Variant SKU,"
    "Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Variant Price,"
    "Variant Compare At Price,Image Src,Cost per item,Status",
    "URL handle,Title,Description,Vendor,Type,Published on online store,Option1 name,Option1 value,SKU,"
    "Inventory tracker,Inventory quantity,Continue selling when out of stock,Price,"
    "Compare-at price,Product image URL,Cost per item,Status",
]
SHOPIFY = """
tee,Tee,"<p>Soft,
12"" wide</p>",Acme,Shirts,TRUE,Size,S,T-S,shopify,0,deny,15.00,,https://cdn.example/t1.jpg,4.00,active
tee,,,,,,,M,T-M,shopify,7,DENY,19.00,25.00,,4.00,
tee,,,,,,,L,T-L,shopify,-2,deny,21.00,,,4.00,
tee,,,,,,,,,,,,,,https://cdn.example/t2.jpg,,
mug,Mug,,Acme,Kitchen,true,Title,Default Title,'0042,shopify,0,deny,9.00,,,,active
mug,,,,,,,,,,,,,,https://cdn.example/m2.jpg,,
ebook,E-book,,,,true,Title,Default Title,E-1,,0,deny,5.00,,,,active
sofa,Sofa,,,,true,Title,Default Title,S-1,shopify,-1,continue,500.00,,,,active
cap,Cap,,,,true,Size,S,C-S,shopify,3,deny,8.00,,,,draft
cap,,,,,,,M,C-M,shopify,3,deny,8.00,,,,
"""


def reasons(items, now=MARCH):
    sold_out = {
        name: "sold out" for name, item in items.items() if item.stock is not None and item.stock <= 0
    }
    return {name: item.unavailable(now) for name, item in items.items()} | sold_out


@pytest.mark.parametrize("header", SHOPIFY_HEADERS)
def test_shopify_by_sku(read, header):
    catalogue = read(header + SHOPIFY)
    items = catalogue.items(0)
    assert reasons(items) == {
        **dict.fromkeys(["T-S", "T-L", "0042"], "sold out"),
        **dict.fromkeys(["T-M", "E-1", "S-1"]),
        **dict.fromkeys(["C-S", "C-M"], "unavailable"),
    }
    assert items["T-M"] == Item(
        "T-M",
        "Tee",
        "Shirts",
        price=19,
        stock=7,
        stock_time=EPOCH,
        available=True,
        link="/products/tee",
        image="https://cdn.example/t1.jpg",
        features={"brand": "Acme", "family": "tee", "size": "M", "deal": "true"},
    )
    assert {"Read as: Shopify", "Left out: row 6 and 1 more, as a further image"} < set(
        catalogue.account.lines()
    )


@pytest.mark.parametrize("header", SHOPIFY_HEADERS)
def test_shopify_by_product_where_the_known_ids_are_handles(read, header):
    items = read(header + SHOPIFY, known={"tee", "mug"}).items(0)
    assert reasons(items) == {
        "tee": None,
        "mug": "sold out",
        "ebook": None,
        "sofa": None,
        "cap": "unavailable",
    }
    tee = items["tee"]
    assert (tee.name, tee.category, tee.price, tee.stock) == ("Tee", "Shirts", 19, 7)
    assert (tee.link, tee.features["size"]) == ("/products/tee", "S, M, L")


def test_shopifys_inventory_export_adds_up_its_locations(read):
    header = "Handle,Title,Option1 Value,SKU,Location,Available (not editable),On hand (current)\n"
    rows = "tee,Tee,S,T-S,Shop,2,3\ntee,Tee,S,T-S,Depot,5,5\n"
    rows += "tee,Tee,M,T-M,Shop,0,1\ntee,Tee,M,T-M,Depot,not stocked,\n"
    assert {name: item.stock for name, item in read(header + rows).items(0).items()} == {"T-S": 7, "T-M": 0}


def test_shopifys_inventory_export_may_have_a_column_for_each_location(read):
    text = "Handle,Title,Option1 Value,SKU,HS Code,COO,Warehouse,Seoul,Cost,Rank\n"
    text += "tee,Tee,S,T-S,6109,PT,2,5,3,1\ntee,Tee,M,T-M,6109,PT,0,not stocked,3,2\n"
    text += "tee,Tee,L,T-L,6109,PT,-2,1,3,3\n"
    file = read(text, column={"feature": "Rank"})
    assert {name: item.stock for name, item in file.items(0).items()} == {"T-S": 7, "T-M": 0, "T-L": 1}
    assert any("stock=Warehouse + Seoul," in line for line in file.account.lines())


def test_woocommerce_is_read_in_british_english_too(read):
    text = "ID,Type,SKU,Published,Visibility in catalogue\n1,simple,mug,1,visible\n2,simple,pan,1,hidden\n"
    assert {name: item.available for name, item in read(text).items(0).items()} == {"mug": True, "pan": False}


def test_columns_added_to_an_export_are_read_and_hold_for_every_variant(read):
    text = "Handle,Title,Variant SKU,Start date,Country\ntee,Tee,T-S,2026-04-01,DE\ntee,,T-M,,\n"
    medium = read(text).items(0)["T-M"]
    assert (medium.unavailable(MARCH), medium.features["country"]) == ("not started", "DE")


WOOCOMMERCE = """\ufeffID,Type,SKU,Name,Published,"Visibility in catalog","Date sale price starts",\
"Date sale price ends","In stock?",Stock,"Backorders allowed?","Sale price","Regular price",\
Categories,Images,Parent,"Attribute 1 name","Attribute 1 value(s)"
10,variable,tee,Tee,1,visible,,,1,,0,,,"Clothes > Shirts, Hats\\, caps",\
"https://a.example/1.jpg, https://a.example/2.jpg",,Size,"S, M"
11,variation,tee-s,Tee - S,1,visible,,,0,0,0,,"15,00",,,tee,Size,S
12,variation,tee-m,Tee - M,1,visible,,,1,4,0,,"19,00",,,tee,Size,M
20,variable,,Belt,1,visible,,,1,6,0,,,Clothes,,,,
21,variation,belt-l,Belt - L,1,visible,,,1,parent,0,,30,,,id:20,,
30,simple,mug,Mug,1,visible,2026-03-01,2026-03-05,1,,0,"7,50",9,Cups &amp; mugs,,,,
31,simple,sofa,Sofa,1,visible,,,backorder,'-3,notify,,500,,,,,
32,simple,pan,Pan,1,visible,,,0,,0,,20,,,,,
33,simple,cap,Cap,'-1,visible,,,1,,0,,8,,,,,
34,simple,key,Key,1,hidden,,,1,,0,,8,,,,,
"""


def test_woocommerce(read):
    catalogue = read(WOOCOMMERCE)
    items = catalogue.items(0)
    assert reasons(items) == {
        **dict.fromkeys(["tee", "tee-m", "belt-l", "mug", "sofa"]),
        **dict.fromkeys(["pan", "cap", "key"], "unavailable"),
        "tee-s": "sold out",
    }
    tee, medium, mug = items["tee"], items["tee-m"], items["mug"]
    assert (tee.price, tee.stock, items["belt-l"].stock) == (19, 4, 6)
    assert (medium.category, medium.categories) == ("Clothes > Shirts", ("Hats, caps",))
    assert (medium.image, medium.features["family"], medium.features["size"]) == (
        "https://a.example/1.jpg",
        "tee",
        "M",
    )
    assert (mug.price, mug.category, mug.features["deal"]) == (7.5, "Cups & mugs", "true")
    assert [mug.unavailable(MARCH + hours * 3600) for hours in (-97, 23, 24)] == [
        "not started",
        None,
        "expired",
    ]
    assert "Left out: row 5, as a product or variant with no SKU" in catalogue.account.lines()


@pytest.mark.parametrize("published", [("", ""), (",Published", ",1")])
def test_woocommerce_sells_nothing_without_a_price(read, published):
    rows = (
        'mug,"simple, virtual",,',
        "gift,simple,0,",
        "set,grouped,,",
        "partner,external,,",
        "tee,variable,,",
        "tee-s,variation,,tee",
        "tee-m,variation,9,tee",
        "hat,variable,,",
        "hat-s,variation,,hat",
    )
    text = f"SKU,Type,Regular price,Parent{published[0]}\n" + "".join(
        f"{row}{published[1]}\n" for row in rows
    )
    items = read(text).items(0)
    assert {name for name, item in items.items() if item.unavailable(MARCH)} == {
        "mug",
        "tee-s",
        "hat",
        "hat-s",
    }
    assert not read("item,price\nmug,\n").items(0)["mug"].unavailable(MARCH)


def test_sales_may_be_left_unread(read):
    mug = read(WOOCOMMERCE, column={"sale_price": ""}).items(0)["mug"]
    assert (mug.price, mug.start, mug.end, mug.features) == (9, None, None, {"family": "mug"})


def test_woocommerce_lists_products_or_variations_as_the_known_ids_do(read):
    simple = {"30", "31", "32", "33", "34"}
    assert read(WOOCOMMERCE, known={"10", "30"}).changes.items.keys() - simple == {"10", "20"}
    assert read(WOOCOMMERCE, known={"12", "30"}).changes.items.keys() - simple == {"11", "12", "21"}


SALE = "2026-03-01T00:00+0100/2026-03-07T23:59+0100"
ATTRIBUTES, *OFFERS = (
    line.split("|")
    for line in (
        "id|title|link|price|sale_price|sale_price_effective_date|availability|item_group_id|product_type",
        't-s|"Big" tee|https://a.example/t|15.00 USD|||out_of_stock|tee|Clothes > Shirts',
        f't-m|Tee 12"|https://a.example/t|19.00 USD|17.00 USD|{SALE}|in stock|tee|Clothes > Shirts',
        "mug|Mug & lid|https://a.example/m|1,009.00 USD|||preorder||Kitchen",
    )
)


def elements(offer):
    pairs = zip(ATTRIBUTES, offer, strict=True)
    shipping = "<g:shipping><g:price>4.95 USD</g:price></g:shipping>"
    return shipping + "".join(f"<g:{name}><![CDATA[{text}]]></g:{name}>" for name, text in pairs if text)


RSS = (
    '<?xml version="1.0"?>\n<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Shop</title>\n'
    + "".join(f"<item>{elements(offer)}</item>\n" for offer in OFFERS)
    + "</channel></rss>"
)
FEEDS = {
    "tsv": "".join("\t".join(row) + "\n" for row in (ATTRIBUTES, *OFFERS)),
    "rss": RSS,
    "rss in utf-16": RSS.encode("utf-16"),
    "rss in gzip": gzip.compress(RSS.encode()),
    "atom": "<feed><id>shop</id>"
    + "".join(f"<entry>{elements(offer)}<id>tag:{offer[0]}</id></entry>" for offer in OFFERS)
    + "</feed>",
}


@pytest.mark.parametrize("form", FEEDS)
def test_merchant_center(read, form):
    items = read(FEEDS[form]).items(0)
    assert reasons(items) == {"t-s": "unavailable", "t-m": None, "mug": None}
    assert (items["t-s"].name, items["mug"].price) == ('"Big" tee', 1009)
    assert items["t-m"] == Item(
        "t-m",
        'Tee 12"',
        "Clothes > Shirts",
        price=17,
        regular_price=19,
        currency="USD",
        start=datetime(2026, 2, 28, 23, tzinfo=UTC),
        end=datetime(2026, 3, 7, 22, 59, tzinfo=UTC),
        available=True,
        link="https://a.example/t",
        features={"family": "tee", "deal": "true"},
    )


def test_a_feed_in_an_encoding_that_it_does_not_declare(read):
    assert (
        read(RSS.replace("Mug &", "Café &").encode("cp1252"), encoding="cp1252").items(0)["mug"].name
        == "Café & lid"
    )


def test_merchant_center_by_group_where_the_known_ids_are_groups(read):
    items = read(RSS, known={"tee", "mug"}).items(0)
    assert reasons(items) == {"tee": None, "mug": None}
    assert items["tee"].price == 17


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE rss [<!ENTITY shop "Acme">]><rss><item><id>&shop;</id></item></rss>', "entity 'shop'"),
        (RSS[:-30], "not well-formed XML"),
        (RSS.replace("<title>Shop", "<title>Shop & Co"), "not well-formed XML.* line 2"),
        ("<html><body>Not found</body></html>", "no RSS or Atom feed"),
    ],
    ids=["entity", "cut short", "ampersand", "web page"],
)
def test_a_bad_feed_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
