"""The back office, on a state folder that commands change too."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from combk.streams import folder_admin
from combk.streams.admin import office as office_module
from combk.streams.admin.edits import Load, RulesFile
from combk.streams.admin.office import BackOffice
from combk.streams.admin.preview import Outlook, preview
from combk.streams.admin.search import Query
from combk.streams.embedded import Engine
from combk.streams.folder_admin import FolderShopAdmin
from combk.streams.records.catalogue_changes import CatalogueChanges
from combk.streams.records.events import CLICK, IMPRESSION, Events
from combk.streams.records.fields import Bounds
from combk.streams.records.rules import ShopRules, WindowRules, rules_of
from combk.streams.records.times import iso
from combk.streams.selection import scoring
from combk.streams.selection.shelves import Round
from tests.support.deals import CATALOGUE
from tests.support.shops import HOUR, START


@pytest.fixture
def office(shop):
    with FolderShopAdmin(shop.state) as admin:
        yield BackOffice(admin)


def ids(cards):
    return [card.item.item for card in cards]


def showings(count=4000):
    """Windows of one item, which is clicked most often by those who like its kind."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(300, size=count), rng.integers(60, size=count)
    shown = Events.of(
        user=[f"u{user}" for user in users],
        item=np.array(list(CATALOGUE), object)[items],
        time=np.sort(START + HOUR * rng.uniform(6, 12, count)),
        type=[IMPRESSION] * count,
        source=["shelf"] * count,
    )
    liked = shown[rng.random(count) < np.where(users % 4 == items // 15, 0.6, 0.05)]
    return Events.concat(
        [shown, replace(liked, time=liked.time + 1, type=np.full(len(liked), CLICK, np.uint8))]
    )


def publish(office, **rules):
    load = Load(action="edit", author="ann", rules=RulesFile(rules_of(rules), "draft"), force=True)
    return office.admin.revise(load, "ann")


def test_it_sees_what_commands_did_and_they_see_what_it_did(shop, office):
    first, second = ids(office.shelf().cards)[:2]
    shop.rules(f'banned = ["{first}"]')
    view = office.shelf()
    assert (ids(view.went), view.went[0].barred, len(view.came)) == ([first], "banned", 1)
    assert publish(office, banned=[second]).number == office.history()[0].number
    assert second not in shop.live().items
    assert second not in ids(office.shelf().cards)
    office.undo(None, "ann")
    assert office.shop().merchandising.rules.banned == (first,)


def test_while_a_command_holds_the_folder_it_reads_on_and_a_write_says_why_not(shop, office, monkeypatch):
    monkeypatch.setattr(folder_admin, "WAIT_SECONDS", 0)
    with Engine(shop.state):
        assert len(office.shelf().cards) == 12
        with pytest.raises(OSError, match=r"another command is changing .* nothing was changed"):
            office.set_mode("default", "frozen", "ann")
    office.set_mode("default", "frozen", "ann")
    assert office.shelf().mode == "frozen"


def test_editors_in_several_threads_all_get_their_revision(office):
    def load(name):
        changes = CatalogueChanges({name: {"price": 1.0}})
        office.admin.revise(Load(action="load", author=name, catalogue=changes), name)

    threads = [threading.Thread(target=load, args=[name]) for name in ("k0-0", "k1-0", "k2-0")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(each.author for each in office.history()) == ["k0-0", "k1-0", "k2-0"]
    assert sorted(ids(office.search(Query(where={"price": 1})).cards)) == ["k0-0", "k1-0", "k2-0"]


def test_a_damaged_folder_is_named_and_the_last_reading_stands(shop, office):
    assert office.admin.problem() is None
    (shop.state / "CURRENT").unlink()
    next(shop.state.glob("MANIFEST-*")).unlink()
    assert "damaged" in office.admin.problem()
    assert len(office.shelf().cards) == 12


def test_a_folder_that_is_not_there_yet_is_an_empty_shop_until_something_is_loaded(tmp_path):
    with FolderShopAdmin(tmp_path / "state") as admin:
        office = BackOffice(admin)
        assert (office.shelf().cards, office.search(Query()).total, office.groups()) == ([], 0, [])
        assert (office.history(), office.shoppers(), office.review(), admin.problem()) == ([], [], [], None)
        assert not (tmp_path / "state").exists()
        admin.revise(Load(action="load", author="ann", catalogue=CatalogueChanges({"a": {}, "b": {}})), "ann")
        assert ids(office.assess(ShopRules(banned=("a",))).went) == ["a"]


def test_reach_is_the_share_of_shoppers_who_are_shown_an_item(shop, office):
    with Engine(shop.state, read_only=True) as engine:
        windows = engine.windows(list(engine.ids()))
    cards = office.shelf().cards
    assert [card.reach for card in cards] == sorted((card.reach for card in cards), reverse=True)
    for card in cards:
        assert card.reach == pytest.approx(sum(card.item.item in each for each in windows) / len(windows))


def test_search_finds_filters_sorts_and_pages(shop, office):
    shop.sheet("item,name,stock\nk3-14,Crème brûlée torch,0\nk3-13,Lamp number 13,4\nk3-12,Lamp number 12,9")
    live = set(shop.live().items)

    def found(**query):
        result = office.search(Query(**query))
        return ids(result.cards), result.total

    assert found(text="BRULEE creme") == (["k3-14"], 1)
    assert found(text="k0-1", limit=1) == (["k0-1"], 6)
    assert found(text="garden red", sort="price", descending=True, offset=1, limit=2) == (["k2-9", "k2-6"], 5)
    assert found(where={"category": "toys", "price": Bounds(max=6)}, sort="name") == (["k0-0", "k0-1"], 2)
    assert found(sort="stock", descending=True, limit=4)[0][:3] == ["k3-12", "k3-13", "k3-14"]
    assert found(show="barred") == (["k3-14"], 1)
    assert set(found(show="on")[0]) == set(found(limit=12)[0]) == live
    assert set(found(show="off", limit=60)[0]) == CATALOGUE.keys() - live
    assert office.fields() == [
        "item",
        "name",
        "category",
        "price",
        "cost",
        "stock",
        "brand",
        "colour",
        "deal",
    ]
    assert office.values("Colour", "RE") == [("green", 20), ("red", 20)]


def test_an_item_is_found_by_id_or_name_or_not_at_all(office):
    assert [office.find(text) for text in ("k1-1", "K1-1", " atlas NUMBER 1 ")] == ["k1-1"] * 3
    with pytest.raises(ValueError, match="fits 15 items"):
        office.find("atlas")
    with pytest.raises(ValueError, match="no item has"):
        office.find("zeppelin")


def test_windows_are_those_that_would_be_served_live_later_or_under_a_draft(shop, office):
    with Engine(shop.state, read_only=True) as engine:
        [served] = engine.windows(["u1"])
    own, now = office.window("default", "u1"), office.shop().now
    assert (ids(own.cards), own.known, own.group.name) == (served, True, "Likes Books")
    assert ids(office.window("default", own.group.number).cards) == shop.live().window(own.group.number)
    assert ids(office.window("default", None).cards) == shop.live().window()
    assert not office.window("default", "nobody").known
    start = "2100-01-01T00:00:00Z"
    draft = rules_of({"campaigns": [{"name": "Later", "start": start, "window": {"slots": {"1": "k3-14"}}}]})
    later = office.window("default", "u1", 4102444800 + HOUR, draft)
    assert (ids(later.cards)[0], later.campaigns, later.cards[0].marks) == ("k3-14", ["Later"], ("slot 1",))
    assert "k3-14" not in ids(office.window("default", "u1", now + HOUR, draft).cards)
    assert office.shop().merchandising.rules == ShopRules()


def test_a_live_window_is_that_of_the_shoppers_arm(office):
    publish(office, experiments=[{"name": "Ours", "arms": {"combk": 0.5, "external": 0.5}}])
    windows = [office.window("default", f"u{number}") for number in range(20)]
    assert {(each.assignment.arm, len(each.cards)) for each in windows} == {("combk", 3), ("external", 0)}


def test_a_large_shop_is_made_ready_in_a_thread_and_its_outlook_renewed(office, monkeypatch):
    solved, prepare = [], Outlook.prepare
    monkeypatch.setattr(office_module, "LARGE", 1)
    monkeypatch.setattr(Outlook, "prepare", lambda outlook: solved.append(outlook) or prepare(outlook))
    old = office._outlook()
    old.made_at -= office_module.OUTLOOK_SECONDS
    office.shop()
    with office._warming:
        assert solved == [old, office._outlook()]
    assert office._outlook() is not old


@pytest.mark.parametrize("trust", [0, 1])
def test_scores_that_are_kept_between_drafts_change_nothing(shop, trust, monkeypatch):
    monkeypatch.setattr(scoring, "FEWEST", 0)  # so that each draft has other candidates
    with Engine(shop.state) as engine:
        if trust:
            engine.fold(showings())
            engine.train()
        live, evidence = engine.evidence()
    assert (evidence.models.trust > 0) == bool(trust)
    outlook = Outlook(live, evidence)
    for category in ("toys", "books", ["toys", "garden", "home"]):
        draft = rules_of({"where": {"category": category}})
        drafted = replace(live, merchandising=replace(live.merchandising, rules=draft))
        [kept], [fresh] = (
            each.problems.values() for each in (outlook._round(drafted), Round.scored(drafted, evidence))
        )
        assert kept.items == fresh.items
        assert kept.preferences == pytest.approx(fresh.preferences, rel=1e-4)


def test_a_what_if_has_the_items_that_are_on_sale_at_its_own_time(shop, office):
    now, best = int(office.shop().now), office.shelf().cards[0].item.item
    shop.sheet(f"item,start,end\n{best},{iso(now + 2 * HOUR)},{iso(now + 4 * HOUR)}")
    draft = ShopRules(window=WindowRules(slots={1: best}))
    shown = [
        best in ids(office.window("default", None, now + hours * HOUR, draft).cards) for hours in (1, 2, 3, 4)
    ]
    assert shown == [False, True, True, False]


def test_a_frozen_shelf_shows_its_own_items_whatever_the_draft(shop, office):
    office.set_mode("default", "frozen", "ann")
    draft = ShopRules(boost={"item": {"k3-14": 1000}})
    assert not office.assess(draft).came
    assert set(ids(office.window("default", "u3", draft=draft).cards)) <= set(shop.live().items)


def test_a_draft_costs_what_the_preview_command_says_and_follows_the_rules(shop, office):
    best = office.shelf().cards[0].item.item
    draft = ShopRules(banned=(best, "k9-9"))
    found = office.assess(draft)
    with Engine(shop.state, read_only=True) as engine:
        expected = preview(*engine.evidence(), "default", None, draft)
    assert (found.cost, ids(found.went), len(found.came)) == (pytest.approx(expected.cost), [best], 1)
    assert 0 < found.share == pytest.approx(found.cost / (found.cost + found.delivers))
    assert (
        found.warnings == office.review(draft) == ["banned: 'k9-9' is no known item; the nearest is 'k3-9'"]
    )
    publish(office, banned=[best])
    assert (office.assess(draft).cost, office.explain(best).reason) == (0, "it is banned")
    new = office.assess(structs.replace(draft, shelves={"mail": rules_of({"k": 4})}), "mail")
    assert (new.cost, len(new.came)) == (None, 4)


def test_approving_and_rolling_back(shop, office):
    before = set(shop.live().items)
    office.set_mode("default", "approval", "ann")
    publish(office, pinned=["k3-14"])
    proposal = office.shelf().proposal
    assert (ids(proposal.came), set(shop.live().items)) == (["k3-14"], before)
    office.approve("default", proposal.name, None, "ann")
    assert office.explain("k3-14").reason == "it is pinned"
    office.roll_back("default", None, "ann")
    assert set(ids(office.shelf().cards)) == before


def test_on_a_frozen_shelf_a_ban_costs_its_gap(office):
    draft = ShopRules(banned=(best := office.shelf().cards[0].item.item,))
    refilled = office.assess(draft).cost
    office.set_mode("default", "frozen", "ann")
    found = office.assess(draft)
    assert (ids(found.went), found.came) == ([best], [])
    assert found.cost > refilled
