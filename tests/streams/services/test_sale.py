"""A sale from start to end, on a live shop."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jsonschema

from combk.streams.admin.edits import Load
from combk.streams.client import follow
from combk.streams.records.catalogue_changes import CatalogueChanges
from combk.streams.records.times import iso
from combk.streams.services.admin import KafkaShopAdmin
from tests.support import wire
from tests.support.cli import combk
from tests.support.deals import CATALOGUE
from tests.support.shops import HOUR, START, tastes

DEALS = ["k0-13", "k1-13", "k2-13", "kettle", "toaster"]
SALE = """
[shelves.mail]
k = 4
w = 2

[[campaigns]]
name = "Weekend"
shelves = ["default", "mail"]
start = {start}
end = {end}
where = {{sale = true}}
window.slots = {{1 = "kettle"}}
"""
SECONDS = 4  # from scheduling a start or an end until it comes


def test_a_sale_is_loaded_previewed_and_scheduled_sells_out_ends_and_is_undone(shop, start, tmp_path):
    env = {"COMBK_BROKER": shop.broker, "COMBK_TOPIC_PREFIX": shop.topic_prefix, "COMBK_AUTHOR": "Buying"}

    def run(*arguments, **options):
        return combk(*arguments, env=env, **options)

    def load(flag, name, text):
        (tmp_path / name).write_text(text)
        return run("load", flag, tmp_path / name)

    def get(path):
        status, body = serve.get(f"/v1/{path}")
        return json.loads(body) if status == 200 else {"status": status, "items": []}

    def until(shelf, condition):
        return serve.wait(
            lambda: "version" in (kset := get(f"kset?shelf={shelf}")) and condition(kset) and kset
        )

    clicks = tastes(3000)
    clicks = replace(clicks, time=clicks.time + time.time() - START - 6 * HOUR)
    wire.send(
        shop,
        "events",
        [{"key": u.encode(), "value": v} for u, v in zip(clicks.user, clicks.encode(), strict=True)],
    )
    load(
        "--catalogue",
        "range.csv",
        "item,name\n" + "".join(f"{item},{each.name}\n" for item, each in CATALOGUE.items()),
    )
    serve = start(
        "serve", "--k", 12, "--w", 3, "--groups", 4, "--dimension", 16, "--interval", "1h", "--rest", "1h"
    )
    until("default", lambda kset: not kset["fallback"])
    assert get("kset?shelf=mail")["status"] == 404

    # The sheet and the draft, which publishes nothing.
    rows = "".join(
        f"{item},Deal {item},9.5,{3 if item == 'kettle' else ''},yes,https://shop.test/{item}\n"
        for item in DEALS
    )
    assert "2 items added" in load(
        "--catalogue", "deals.csv", f"SKU,Title,Price,Units available,Sale,Link\n{rows}"
    )
    tomorrow = time.time() + 24 * HOUR
    (draft := tmp_path / "draft.toml").write_text(SALE.format(start=iso(tomorrow), end=iso(tomorrow + HOUR)))
    previewed = json.loads(
        run("preview", "--rules", draft, "--at", iso(tomorrow + 1), "--user", "u1", "--json")
    )
    assert (sorted(previewed["kset"]["items"]), previewed["window"][:2]) == (DEALS, ["kettle", "k1-13"])

    begins = time.time() + SECONDS
    load("--rules", "rules.toml", SALE.format(start=iso(begins), end=iso(tomorrow)))
    for shelf in ("default", "mail"):
        assert set(until(shelf, lambda kset: kset["campaigns"] == ["Weekend"])["items"]) <= set(DEALS)
    on_topic = [record for topic in ("kset", "ksets") for record in wire.read(shop, topic)]
    assert {(record.key, json.loads(record.value)["shelf"]) for record in on_topic} == {
        (b"kset", "default"),
        (b"mail", "mail"),
    }
    assert min(record.timestamp for record in on_topic if b"Weekend" in record.value) >= int(1000 * begins)
    window, description = (
        get("window?user=u1&shelf=mail&details=true"),
        json.loads(serve.get("/openapi.json")[1]),
    )
    jsonschema.validate(
        window, description["components"]["schemas"]["Window"] | {"components": description["components"]}
    )
    assert (window["shelf"], window["items"][0], len(window["items"])) == ("mail", "kettle", 2)
    assert [window["details"][0][name] for name in ("name", "price", "link")] == [
        "Deal kettle",
        9.5,
        "https://shop.test/kettle",
    ]
    assert get("window?user=u1&n=2&exclude=kettle,k1-13&where=category:k0,K1&where=price:..10")["items"] == [
        "k0-13"
    ]

    for wrong in ("where=categroy:k0", "where=price:5-20", "n=0", "shelf=mail&shelf=default"):
        assert get(f"window?user=u1&{wrong}")["status"] == 400

    # One deal sells out, on both shelves, and the windows stay full.
    order = wire.click("u1", "kettle", time.time(), type="order", quantity=3)
    wire.send(shop, "events", [{"key": b"u1", "value": order}])
    for shelf, w in (("default", 3), ("mail", 2)):
        until(shelf, lambda kset: "kettle" not in kset["items"])
        assert len(set(get(f"window?user=u2&shelf={shelf}")["items"]) - {"kettle"}) == w

    ends = time.time() + SECONDS
    load("--rules", "rules.toml", SALE.format(start=iso(begins), end=iso(ends)))
    for shelf in ("default", "mail"):
        assert (
            "k0-0"
            in until(shelf, lambda kset: not kset["campaigns"] and not set(kset["items"]) <= set(DEALS))[
                "items"
            ]
        )
    assert time.time() > ends
    assert "sold out" in run("explain", "deal kettle")
    exported = [json.loads(line) for line in run("window", "--all", "--shelf", "mail").splitlines()]
    assert (len(exported), {len(each["items"]) for each in exported}) == (300, {2})
    serve.wait(
        lambda: next(follow(shop, shelf="mail")).version == serve.metric("combk_kset_version", shelf="mail")
    )

    assert [each["action"] for each in json.loads(run("history", "--json"))] == [
        *["load rules.toml"] * 2,
        "load deals.csv",
        "load range.csv",
    ]
    assert "campaigns.Weekend.end" in run("undo")
    assert "campaign 'Weekend' removed" in run("undo")
    assert "2 items removed" in run("undo")
    serve.wait(lambda: get("kset?shelf=mail").get("status") == 404 and not wire.table(shop, "ksets"))
    assert {json.loads(row)["name"] for row in wire.table(shop, "catalogue").values()} == {
        each.name for each in CATALOGUE.values()
    }
    assert len(until("default", lambda kset: not kset["short"])["items"]) == 12


def test_editors_at_the_same_moment_lose_nothing_and_a_direct_write_is_a_revision(shop, tmp_path):
    def add(item):
        load = Load(action=item, author=item, catalogue=CatalogueChanges({item: {}}))
        return KafkaShopAdmin(shop).revise(load, item).number

    with ThreadPoolExecutor(3) as editors:
        assert sorted(editors.map(add, "abc")) == [1, 2, 3]
    assert set(wire.table(shop, "catalogue")) == {b"a", b"b", b"c"}

    flags = "--broker", shop.broker, "--topic-prefix", shop.topic_prefix
    wire.send(shop, "rules", [{"key": b"rules", "value": b'{"banned": ["a"]}'}])
    (rules := tmp_path / "rules.toml").write_text('banned = ["b"]')
    assert "in revision 4 (banned: added 'a')" in combk("load", "--rules", rules, *flags, fails=True)
    combk("undo", "--to", 3, *flags)
    assert wire.table(shop, "rules") == {b"rules": b"{}"}
