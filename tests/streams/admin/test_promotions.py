"""A merchandiser's work, through the commands, on a state folder."""

import json
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec import structs

from combk.ops.cli.main import main
from combk.streams.embedded import Engine
from combk.streams.records.rules import ShopRules
from combk.streams.records.times import iso
from combk.streams.state import revisions
from tests.support.deals import BOUGHT, CATALOGUE
from tests.support.shops import HOUR, START, as_csv, events, tastes

NOW = START + 6 * HOUR
SATURDAY, MONDAY = iso(NOW + 48 * HOUR), iso(NOW + 96 * HOUR)


def windows(shop, *more):
    lines = map(json.loads, shop("window", "--all", *more).splitlines())
    return {line["user"]: line["items"] for line in lines}


def happen(shop, *rows):
    """Fold events and solve, as `combk run` does apart from training."""
    with Engine(shop.state) as engine:
        engine.fold(events(*rows))
        return engine.select()


def warnings(shop, *arguments):
    result = CliRunner().invoke(
        main, [*map(str, arguments), "--state", str(shop.state)], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stderr


def test_shelves_come_and_go_each_with_its_own_shape_range_and_mode(shop):
    shop.rules(
        'banned = ["k1-1"]\n[shelves.mail]\nk = 5\nw = 2\nobjective = "revenue"\nwhere = {category = "books"}'
    )
    mail = shop.live("mail")
    assert (mail.k, mail.w, mail.objective, shop.live().objective) == (5, 2, "revenue", "clicks")
    assert {item[:2] for item in mail.items} == {"k1"}
    assert "k1-1" not in mail.items
    assert {len(window) for window in windows(shop, "--shelf", "mail").values()} == {2}
    shop("shelf", "mode", "frozen", "--shelf", "mail")
    assert [line.split(",")[0] for line in shop("shelf", "list").splitlines()] == [
        "default: auto",
        "mail: frozen",
    ]
    shop.rules("")
    assert "no shelf 'mail'" in shop("window", "u1", "--shelf", "mail", fails=True)


def test_a_promised_item_goes_to_those_it_costs_least(shop):
    shop.rules('k = 24\n[window]\nshares = {"k2-9" = 0.2}')
    holders = Counter(int(user[1:]) % 4 for user, window in windows(shop).items() if "k2-9" in window)
    assert holders.total() == pytest.approx(60, rel=0.15)
    assert holders[2] > 0.8 * holders.total()


def test_what_was_bought_is_hidden_until_it_is_refunded(shop):
    before = windows(shop)
    assert sum(item in before[user] for user, item in list(BOUGHT.items())[:9]) > 4
    shop.rules('window = {hide_bought = "30d"}')
    shown = windows(shop)
    assert not any(item in shown[user] for user, item in BOUGHT.items())
    happen(shop, ("u0", BOUGHT["u0"], 6 * HOUR + 1, "refund"))
    assert BOUGHT["u0"] in windows(shop)["u0"]


def test_windows_do_not_flicker_between_ksets(shop):
    shop.rules('pinned = ["k0-9"]\nwindow = {shares = {"k2-9" = 0.2}, maximum_per = {brand = 1}}')
    before, version = windows(shop), shop.live().version
    assert happen(shop, *((f"u{n}", f"k{n % 4}-{n % 5}", 6 * HOUR + n) for n in range(5))).version > version
    after = windows(shop)
    assert np.mean([set(after[user]) == set(window) for user, window in before.items()]) > 0.9


def test_the_cap_on_changes_counts_for_a_period(shop):
    first = set(shop.live().items)
    shop.rules("max_changes = 2\nboost = {deal = {true = 100}}")
    for second in (1, 2, 3):
        assert len(set(happen(shop, ("u1", "k1-0", 6 * HOUR + second)).items) - first) == 2
    waiting = next(item for item in (f"k{kind}-5" for kind in range(4)) if item not in shop.live().items)
    assert "max_changes are spent" in shop("explain", waiting)
    assert len(set(happen(shop, ("u1", "k1-0", 7 * HOUR + 5)).items) - first) == 4


def test_stock_runs_down_and_a_sheet_loaded_again_puts_none_back(shop):
    sheet = "item,stock\nk0-0,3\n"
    shop.sheet(sheet)
    assert "k0-0" not in happen(shop, *((f"u{n}", "k0-0", 6 * HOUR + 5, "order") for n in range(3))).items
    assert "--recount" in warnings(shop, "load", "--catalogue", shop.file("again.csv", sheet))
    assert "sold out" in shop("explain", "k0-0")
    shop.sheet(sheet, "--recount")
    assert "k0-0" in shop.live().items


def test_scarce_stock_is_paced_to_the_end_of_its_deal(shop):
    shop.rules("k = 40")
    before = windows(shop)
    shop.sheet(f"item,stock,end\nk0-0,200,{iso(NOW + 24 * HOUR)}\nk1-0,200,\n")
    happen(shop, *((f"v{n}", f"k{n % 2}-0", 6 * HOUR + n, "order") for n in range(1, 41)))
    after = windows(shop)
    reach = {
        item: [sum(item in each[user] for user in before) for each in (before, after)]
        for item in ("k0-0", "k1-0")
    }
    assert 0 < reach["k0-0"][1] < 0.8 * reach["k0-0"][0]
    assert reach["k1-0"][1] >= 0.9 * reach["k1-0"][0]  # it has no end to last until
    assert "180 left in stock, so it is paced" in shop("explain", "k0-0")


def test_a_loaded_catalogue_is_the_range(shop):
    shop.sheet("item\nk0-3\nk1-4\n", "--replace")
    assert sorted(shop.live().items) == ["k0-3", "k1-4"]
    shop.rules("uncatalogued = true")
    assert len(shop.live().items) == 12


def test_campaigns_start_and_end_by_themselves_and_can_be_previewed(shop):
    shop.rules(
        f'[[campaigns]]\nname = "Weekend"\nstart = {SATURDAY}\nend = {MONDAY}\n'
        f'window.slots = {{1 = "k3-14"}}\n'
        f'[[campaigns]]\nname = "Books"\nstart = {SATURDAY}\nwhere = {{category = ["Books", "Home"]}}'
    )
    version, then = (
        shop.live().version,
        json.loads(shop("preview", "--at", SATURDAY, "--user", "u0", "--json")),
    )
    assert (then["kset"]["campaigns"], then["window"][0]) == (["Weekend", "Books"], "k3-14")
    assert (shop.live().version, shop.live().campaigns) == (version, [])
    assert {item[:2] for item in happen(shop, ("u1", "k1-0", 54 * HOUR)).items} == {"k1", "k3"}
    assert {window[0] for window in windows(shop).values()} == {"k3-14"}
    assert happen(shop, ("u1", "k1-0", 102 * HOUR)).campaigns == ["Books"]


def test_a_draft_says_what_it_costs_and_a_boost_is_no_gain(shop):
    for draft in ('window.slots = {1 = "k3-14"}', "boost = {price = {19 = 50}}"):
        assert json.loads(shop("preview", "--rules", shop.file("draft.toml", draft), "--json"))["cost"] > 1
    assert shop("history") == "Nothing has been changed yet.\n"


@pytest.mark.parametrize("named", [True, False])
def test_approvals_are_solved_for_their_time_and_wait_in_turn(shop, named):
    shop.sheet(f"item,start,end\nk0-0,{SATURDAY},\nk1-0,,{MONDAY}\n")
    shop("shelf", "mode", "approval")
    name = [json.loads(shop("shelf", "status", "--json"))["proposal"]] * named
    for time in (MONDAY, SATURDAY):
        shop("shelf", "approve", *name, "--at", time)
    assert "already approved" in shop("shelf", "approve", "--at", SATURDAY, fails=True)
    ksets = [shop.live(), *(happen(shop, ("u1", "k2-0", hours * HOUR)) for hours in (54, 102))]
    assert [(len(each.items), "k0-0" in each.items, "k1-0" in each.items) for each in ksets] == [
        (12, False, True),
        (12, True, True),
        (12, True, False),
    ]


def test_a_previewed_set_is_approved_exactly(shop):
    shop("shelf", "mode", "approval")
    draft = shop.file("draft.toml", 'pinned = ["k3-14"]')
    previewed = json.loads(shop("preview", "--rules", draft, "--at", SATURDAY, "--propose", "--json"))
    shop("shelf", "approve", previewed["proposal"], "--at", SATURDAY)
    assert set(happen(shop, ("u1", "k2-0", 54 * HOUR)).items) == set(previewed["kset"]["items"])


def test_undo_restores_what_a_ban_removed_whatever_the_cap_on_changes(shop):
    shop.rules("max_changes = 0")
    first = shop.live()
    shop.rules(f"max_changes = 0\nbanned = {json.dumps(first.items[:5])}")
    assert "only 7 of the 12 items" in shop("shelf", "rollback")
    assert "mode frozen to auto" in shop("undo")
    assert "banned: removed" in shop("undo")
    assert set(shop.live().items) == set(first.items)
    shop("undo", "--to", 2)  # a redo
    assert set(shop.live().items).isdisjoint(first.items[:5])


def test_undo_takes_back_a_load_and_history_says_who_did_what(shop):
    shop.sheet("item,price\nk0-0,99\nnew,1\n", "--replace", "--author", "Buying")
    assert "by Buying" in shop("undo", "--author", "Web", fails=True)
    shop("undo", "--to", 0, "--author", "Web")
    with Engine(shop.state, read_only=True) as engine:
        assert (engine.setup.catalogue, engine.setup.is_range) == (CATALOGUE, False)
    undo, load = json.loads(shop("history", "--json"))
    assert (load["author"], load["action"], undo["author"], undo["restores"]) == (
        "Buying",
        "load deals.csv",
        "Web",
        0,
    )
    assert "`price` changed for 1 item: 'k0-0' from 5 to 99" in load["changes"]
    assert "nothing to undo" in shop("undo", fails=True)


def test_old_revisions_are_dropped(shop, monkeypatch):
    monkeypatch.setattr(revisions, "KEPT", 2)
    for cap in range(4):
        shop.rules(f"max_changes = {cap}")
    assert [each["number"] for each in json.loads(shop("history", "--json"))] == [4, 3]
    assert "give 2 to 3" in shop("undo", "--to", 1, fails=True)
    assert "max_changes: 3 to 1" in shop("undo", "--to", 2)


def test_two_editors_cannot_overwrite_each_other_unknowingly(shop):
    copy = shop("rules")
    first, second = (shop.file(f"{name}.toml", f'{copy}banned = ["{name}"]\n') for name in ("k0-0", "k1-0"))
    shop("load", "--rules", first)
    assert "in revision 1 (banned: added 'k0-0')" in shop("load", "--rules", second, fails=True)
    first.write_text(f'{copy}banned = ["k0-0", "k2-0"]\n')
    shop("load", "--rules", first)  # it knows of its own loads
    assert "would overwrite" in shop.rules("", "--author", "Web", fails=True)
    shop("load", "--rules", second, "--force")
    assert "Nothing changed" in shop.rules(shop("rules"), "--author", "Web")


def test_a_dry_run_changes_nothing(shop):
    assert "59 items removed" in shop.sheet("item\nk0-0\n", "--replace", "--dry-run")
    assert (shop("history"), len(shop.live().items)) == ("Nothing has been changed yet.\n", 12)


@pytest.mark.parametrize(
    ("rules", "warning"),
    [
        ('pinned = ["K0-14"]', "pinned: 'K0-14' is no known item; the nearest is 'k0-14'"),
        ('banned = "k0-0, k0-1"', 'write a list as ["k0-0","k0-1"]'),
        ("maximum = {toyz = 1}", "no item has category = \"toyz\"; the nearest is 'toys'"),
        ("maximum_per = {brnad = 1}", "no item has the field 'brnad'; the nearest is 'brand'"),
        ("minimum = {toys = 7, books = 7}", "cannot hold together"),
        ('pinned = ["k0-0"]\nwhere = {deal = true}', "'k0-0' cannot be pinned or placed, being left out by"),
        (
            f'[[campaigns]]\nname = "Sale"\nstart = {SATURDAY}\nbudget = 3',
            f"from {SATURDAY}, these rules cannot",
        ),
    ],
)
def test_a_rule_that_matches_nothing_or_will_clash_is_named(shop, rules, warning):
    assert warning in warnings(shop, "load", "--rules", shop.file("rules.toml", rules))
    assert set(shop.live().items) <= set(CATALOGUE)


@pytest.mark.parametrize(
    ("rules", "error"),
    [
        ('window.slots = {4 = "k0-0"}', "slot 4 lies beyond a window of w = 3"),
        ('window = {slots = {1 = "a", 2 = "b"}, shares = {c = 0.6, d = 0.6}}', "owed 1.2 places"),
        ('campaigns = [{name = "A", k = 5}, {name = "B", k = 6}]', "'A' and 'B' both run on default"),
        ('campaigns = [{name = "A", shelves = ["mial"]}]', "no shelf 'mial'"),
        ('window.hide_bought = "30"', "needs a unit"),
        ("shelves = {a = {k = 10_000}, b = {k = 10_000}}", "add up to over 20,000"),
        ("window.shares = {a = 20}", "write it as shares = {sku4 = 0.2}"),
        ('[campaigns]\nname = "A"', "two brackets"),
        ('[[campaigns]]\nname = "A"\nstart = "09/01/2027"', "write it as start = 2027"),
        ("window.slot = {}", "the nearest is 'slots'"),
        ("".join(f"[shelves.s{n}]\n" for n in range(32)), "length <= 31"),
        (f"banned = {json.dumps([f'{n:060}' for n in range(15_000)])}", "over 900,000 bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_rules_that_can_never_hold_are_refused(shop, rules, error):
    assert error in shop.rules(rules, fails=True)
    assert shop("history") == "Nothing has been changed yet.\n"


def test_run_and_check_name_the_same_faults_and_match_any_letter_case(shop, tmp_path):
    log = as_csv(tmp_path / "log.csv", events(*((f"u{n}", f"sku{n % 6}", n) for n in range(50))))
    sheet = shop.file(
        "items.csv", "item,category\n" + "".join(f"sku{n},{'Toys' if n < 4 else 'Books'}\n" for n in range(6))
    )
    rules = shop.file("rules.toml", 'pinned = ["sku55"]\nmaximum = {toys = 1}\nminimum = {BOOKS = 2}')
    given = [*map(str, (log, "--catalogue", sheet, "--rules", rules)), "--k", "3", "--w", "2"]
    checked = CliRunner().invoke(main, ["check", *given])
    ran = CliRunner().invoke(main, ["run", *given, "--json", "--state", str(tmp_path / "new")])
    for output in (checked.stdout, ran.stderr):
        assert [line.strip() for line in output.splitlines() if "Warning: " in line] == [
            "Warning: pinned: 'sku55' is no known item; the nearest is 'sku5'"
        ]
    assert sorted(json.loads(ran.stdout)["items"])[1:] == ["sku4", "sku5"]


def test_explain_finds_an_item_by_name_and_speaks_of_tastes(shop):
    text = shop("explain", "rake NUMBER 0")
    assert text.startswith("k2-0  Rake number 0\nIn the K-set")
    assert "  Shoppers who like Garden: " in text
    assert "fits 15 items" in shop("explain", "rake", fails=True)


def test_every_window_can_be_exported_as_a_table(shop, tmp_path):
    shown = windows(shop)
    for name in ("all.csv", "all.jsonl"):
        shop("window", "--all", "--out", tmp_path / name)
    rows = [line.replace('"', "").split(",") for line in (tmp_path / "all.csv").read_text().splitlines()[1:]]
    assert rows == [
        [user, str(place), item] for user, items in shown.items() for place, item in enumerate(items, 1)
    ]
    assert (tmp_path / "all.jsonl").read_text() == shop("window", "--all")
    assert len(shown) == 300


def test_a_campaigns_slots_and_shares_lapse_at_its_end_with_no_solve(shop):
    window = 'window = {slots = {1 = "k3-14"}, shares = {"k2-14" = 0.9}}'
    shop.rules(f'k = 24\n[[campaigns]]\nname = "Flash"\nend = {iso(NOW + 60)}\n{window}')
    during = Counter(item for window in windows(shop).values() for item in window)
    with Engine(shop.state) as engine:
        engine.fold(events(("u1", "k1-0", 6 * HOUR + 60)))
    after = Counter(item for window in windows(shop).values() for item in window)
    assert (during["k3-14"], during["k2-14"] > 250) == (300, True)
    assert after["k3-14"] + after["k2-14"] < 30


def test_the_first_model_is_not_held_to_the_fallbacks_items(shop, tmp_path):
    with Engine(shop.state, read_only=True) as trained, Engine(tmp_path / "new") as engine:
        engine.configure(structs.replace(trained.setup, rules=ShopRules(max_changes=0)))
        engine.fold(events(*((f"u{n}", f"k0-{3 + n % 12}", 0) for n in range(24))))
        fallback = set(engine.select().items)
        engine.fold(tastes())
        assert set(engine.select().items) == fallback
        engine.set_models(trained.broadcast.models)
        assert len(set(engine.select().items) - fallback) > 8
