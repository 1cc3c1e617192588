"""A merchandiser's jobs, in a browser, on a state folder."""

import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from combk.streams.admin.office import BackOffice
from combk.streams.folder_admin import FolderShopAdmin
from combk.streams.records.events import Events
from combk.streams.records.fields import Bounds
from combk.streams.records.rules import ShopRules, WindowRules
from tests.support.cli import combk
from tests.support.console import add_rule, fill, names, press, publish, settled, upload
from tests.support.deals import CATALOGUE
from tests.support.shops import HOUR, events


def rules(admin):
    return admin.shop().merchandising.rules


def live(admin, shelf="default"):
    return admin.shop().shelf(shelf).items


def test_the_shelf_is_searched_filtered_and_sorted_and_says_why(page, admin):
    expect(page.locator(".health")).to_contain_text("All is well")
    assert sorted(names(page)) == sorted(CATALOGUE[item].name for item in live(admin))
    cards = page.locator(".card h3")
    page.get_by_role("searchbox").fill("kite 14")
    page.get_by_role("link", name="Look in the whole catalogue").click()
    expect(cards).to_have_text(["Kite number 14"])
    page.get_by_role("searchbox").fill("")
    expect(page.get_by_text("Page 1 of 2")).to_be_visible()
    fill(page, {"Category": "Books", "Sort by": "Highest price"})
    expect(cards).to_have_text([f"Atlas number {rank}" for rank in range(14, -1, -1)])
    expect(page.locator(".card").first).to_contain_text("19.00")
    page.get_by_role("link", name="Atlas number 14").click()
    expect(page.get_by_text("It adds less than any item that it could replace")).to_be_visible()
    page.goto("/item?id=k0-0")
    expect(page.get_by_text(re.compile(r"It brings [\d.]+ clicks an hour"))).to_be_visible()


def test_a_draft_shows_its_cost_and_is_published_and_undone(page, admin):
    before, best = live(admin), BackOffice(admin).shelf().cards[0].item
    press(page, f"Ban {best.name}", "Saved in your draft")
    expect(page.get_by_role("button", name=f"Lift ban {best.name}")).to_be_focused()
    cost = BackOffice(admin).assess(ShopRules(banned=(best.item,))).cost
    assert cost > 1
    expect(page.get_by_label("Your draft")).to_contain_text(
        f"Costs {round(cost, 0 if cost >= 10 else 1):g} clicks an hour"
    )
    assert live(admin) == before

    page.get_by_role("link", name="Review").click()
    expect(page.locator(".moves > div").last).to_contain_text(best.name)
    fill(page, {"Note for the history (optional)": "Recalled"})
    press(page, "Publish now", "Published")
    assert best.item not in live(admin)
    page.get_by_text("1 came, 1 went").click()
    expect(page.locator(".moves > div").last).to_contain_text(best.name)

    page.goto("/history")
    expect(page.locator(".history > li")).to_contain_text(
        [re.compile(f"Recalled.*Ban {best.name}", re.DOTALL)]
    )
    press(page, "Undo : change 1", "Undone")
    assert set(live(admin)) == set(before)
    expect(page.locator(".history > li").first).to_contain_text(f"Lift the ban on {best.name}")


def test_each_form_makes_its_rule(page, admin):
    page.goto("/rules")
    add_rule(page, "Pinned", {"Item": "kite number 9"})
    add_rule(page, "Banned", {"Item": "k1-0"})
    add_rule(page, "Fixed places", {"Item": "Rake number 7", "Place": "2"})
    add_rule(page, "Promised shares", {"Item": "k3-5", "% of shoppers": "25"})
    add_rule(page, "Boosts", {"Is": "Toys", "By %": "20"})
    add_rule(page, "Boosts", {"Is": "toys", "Direction": "Bury", "By %": "40"})
    add_rule(page, "Limits", {"At most": "4", "Items per": "brand"}, "Add limit")
    add_rule(page, "Limits", {"Items": "2", "From the category": "Home"}, "Add quota")
    add_rule(page, "Only these items", {"Items whose": "price", "Condition": "is at most", "Value": "15"})
    fill(page, {"Items on the shelf": "10", "Days to hide what was bought": "30"})
    press(page, "Save in draft")
    expect(page.get_by_label("Your draft")).to_contain_text("10 changes")
    publish(page)
    assert rules(admin) == ShopRules(
        pinned=("k0-9",),
        banned=("k1-0",),
        boost={"category": {"Toys": 0.6}},
        maximum_per={"brand": 4},
        minimum={"Home": 2},
        where={"price": Bounds(max=15)},
        k=10,
        window=WindowRules(slots={2: "k2-7"}, shares={"k3-5": 0.25}, hide_bought="30d"),
    )
    page.goto("/shopper")
    assert names(page)[1] == "Rake number 7"
    page.goto("/rules")
    press(page, "Remove: Bury items whose category is Toys by 40%", "Saved in your draft")
    publish(page)
    assert rules(admin).boost == {}


def test_a_clash_is_explained_at_its_form_which_keeps_what_was_typed(page):
    page.goto("/rules")
    places = add_rule(
        page, "Fixed places", {"Item": "k0-5", "Place": "4"}, says="There is no place 4: each shopper sees 3"
    )
    expect(places.get_by_label("Item", exact=True)).to_have_value("k0-5")
    pins = add_rule(page, "Pinned", {"Item": "kite"}, says="fits 15 items")
    expect(pins.get_by_label("Item", exact=True)).to_be_focused()
    add_rule(page, "Banned", {"Item": "k0-5"})
    add_rule(page, "Pinned", {"Item": "k0-5"}, says="Kite number 5 is banned")
    add_rule(page, "Boosts", {"Is": "Toyz"}, says="the nearest is “Toys”")
    add_rule(page, "Limits", {"At most": "1", "Items per": "brand"}, "Add limit")
    add_rule(page, "Limits", {"Items": "9", "From the category": "Home"}, "Add quota")
    expect(page.locator(".notice").filter(has_text="cannot hold together")).to_be_visible()


def test_a_draft_is_scheduled_on_the_shops_clock_and_seen_ahead(page, admin):
    page.goto("/campaigns")
    fill(page, {"Time zone": "berlin"})
    press(page, "Save in draft", "Saved in your draft")
    publish(page)
    page.goto("/item?id=k3-14")
    press(page, "Place", "Saved in your draft")
    page.goto("/draft")
    fill(page, {"Campaign name": "Spring", "Starts": "2026-03-29T02:30"})
    press(page, "Schedule", "the clocks go forward")
    fill(page, {"Starts": "2026-03-07T08:00", "Ends": "2026-03-30T08:00"})
    expect(page.locator("#costs h2")).to_contain_text("Sat 7 Mar, 08:00")
    press(page, "Schedule", "is scheduled")
    [campaign] = rules(admin).campaigns
    assert campaign.span == tuple(
        datetime.fromisoformat(each).timestamp() for each in ("2026-03-07T07:00Z", "2026-03-30T06:00Z")
    )
    assert "k3-14" not in live(admin)
    expect(page.locator("li.lane")).to_contain_text("In 6 days")
    assert (
        page.locator("rect.span").get_attribute("x") == f"{100 * (19 + 8 / 24) / 35:.3f}%"
    )  # from Monday 16 February

    page.get_by_role("link", name="Spring").click()
    page.get_by_role("link", name="Preview").click()
    expect(page.locator(".card").first).to_contain_text(
        re.compile("New to this view.*Lamp number 14", re.DOTALL)
    )


def test_a_campaign_is_made_checked_against_another_moved_and_removed(page, admin):
    for name, item, says in (("First", "k0-9", "Saved"), ("Second", "k1-9", "disagree on place 1")):
        page.goto("/campaigns")
        fill(page, {"Name": name, "Starts": "2026-03-05T00:00", "Ends": "2026-03-08T00:00"})
        press(page, "Add to draft", "Now give it some rules")
        add_rule(page, "Fixed places", {"Item": item}, says=says)
    page.get_by_text("Change when and where it runs").click()
    fill(page, {"Starts": "2026-03-08T00:00", "Ends": "2026-03-09T00:00"})
    press(page, "Save times", "Saved in your draft")
    add_rule(page, "Fixed places", {"Item": "k1-9"})
    page.goto("/draft")
    expect(page.locator("#costs")).to_contain_text(re.compile("Thu 5 Mar, 00:00.*Kite number 9", re.DOTALL))
    publish(page)
    assert [(each.start.day, each.window.slots[1]) for each in rules(admin).campaigns] == [
        (5, "k0-9"),
        (8, "k1-9"),
    ]
    page.goto("/campaign?campaign=First")
    press(page, "Remove", "Saved in your draft")
    publish(page)
    assert [each.name for each in rules(admin).campaigns] == ["Second"]


def test_a_shelf_is_added_with_rules_of_its_own_and_removed(page, admin):
    page.goto("/shelves")
    fill(page, {"Name": "news letter", "Items on the shelf": "4", "Each shopper sees": "2"})
    press(page, "Add to draft", "Give it some rules")
    add_rule(page, "Only these items", {"Value": "Garden"})
    page.get_by_role("link", name="Shopper\u2019s view").click()
    expect(page.locator(".card")).to_contain_text(["Rake", "Rake"])
    page.get_by_role("link", name="Review").click()
    press(page, "Publish now", "Published")
    expect(page.locator("h1")).to_have_text("news-letter")
    assert [item[:2] for item in live(admin, "news-letter")] == ["k2"] * 4
    page.goto("/shelves?shelf=news-letter")
    press(page, "Remove news-letter", "Saved in your draft")
    publish(page)
    assert rules(admin) == ShopRules()


def test_a_proposal_is_approved_and_rolled_back_and_the_shelf_frozen(page, admin):
    before = set(live(admin))
    page.goto("/publishing")
    page.get_by_label("On approval").check()
    press(page, "Change mode", "only when you approve")
    page.goto("/item?id=k0-14")
    press(page, "Pin Kite number 14", "Saved in your draft")
    publish(page)
    assert set(live(admin)) == before
    page.goto("/publishing")
    expect(page.locator(".moves > div").first).to_contain_text("Kite number 14")
    fill(page, {"Go live at, if not now": "2026-02-01T00:00"})
    press(page, "Approve", "Sun 1 Feb, 00:00 has passed")
    fill(page, {"Go live at, if not now": ""})
    press(page, "Approve", "It goes live now")
    assert "k0-14" in live(admin)
    press(page, "Roll back to version 1", "Rolled back")
    assert set(live(admin)) == before
    page.get_by_label("Frozen").check()
    press(page, "Change mode", "The shelf is frozen")
    assert admin.shop().shelf().control.mode == "frozen"


def test_a_sheet_is_understood_corrected_and_loaded(page, admin):
    sheet = "SKU;Label;Price;Offer begins;Units left\n"
    sheet += "k0-0;Red kite;12,50;2026-02-01;0\nnew;Café;8,00;2026-03-09;5\nTotal;;20,50;;5\n"
    upload(page, "deals.csv", sheet)
    expect(page.locator(".notice.bad")).to_contain_text(
        "The column “Offer begins” may be the item's start. Choose below"
    )
    fill(page, {"Offer begins is": "Start"})
    press(page, "Check again")
    expect(page.get_by_text("Row 4:")).to_be_visible()
    expect(page.get_by_label("Units left is")).to_have_value("stock")
    fill(page, {"Label is": "Name"})
    expect(page.locator("#load")).to_be_disabled()
    press(page, "Check again")
    expect(page.get_by_text("Name changed for 1 item")).to_be_visible()
    expect(page.get_by_text("would leave the shelves: Kite number 0 (sold out)")).to_be_visible()
    assert "new" not in admin.shop().catalogue
    press(page, "Load into the catalogue", "deals.csv is loaded")
    item = admin.shop().catalogue["new"]
    assert (item.name, item.price, item.stock, item.start.day) == ("Café", 8, 5, 9)
    assert "k0-0" not in live(admin)


def test_a_sheet_that_cannot_be_read_names_its_row_and_can_be_mended_in_place(page, admin):
    upload(
        page,
        "old.csv",
        "Deals,,\nRef,Name,Price\nk0-1,Thé,1.5\nk0-2,Pot,cheap\nk0-3,Cup,x\n".encode("cp1252"),
    )
    expect(page.locator(".notice.bad")).to_contain_text("Name the column of ids below")
    fill(page, {"Character set": "Western European"})
    press(page, "Check again")
    fill(page, {"Ref is": "Item id"})
    press(page, "Check again")
    expect(page.locator(".notice.bad")).to_contain_text("Row 4: Price “cheap”")
    expect(page.locator(".notice.bad")).to_contain_text("likewise row 5")
    assert "--" not in settled(page).inner_text("main")
    mended = "Deals,,\nRef,Name,Price\nk0-1,Thé,1.5\n".encode("cp1252")
    page.locator("[type=file]").set_input_files({"name": "new.csv", "mimeType": "text/csv", "buffer": mended})
    expect(page.get_by_text("Price changed for 1 item")).to_be_visible()
    fill(page, {"Price is": "Leave out"})
    press(page, "Check again")
    press(page, "Load into the catalogue", "new.csv is loaded")
    assert (admin.shop().catalogue["k0-1"].name, admin.shop().catalogue["k0-1"].price) == ("Thé", 6)


def test_an_empty_shop_says_what_to_do_on_every_page(console, tab, tmp_path):
    with FolderShopAdmin(tmp_path / "nothing") as admin:
        page = tab(console(admin))
        opened_at = admin.shop().now
        expect(page.get_by_role("heading", name="fill this shelf")).to_be_visible()
        assert admin.shop().now > opened_at
        for address in (
            page.get_by_label("Pages").get_by_role("link").evaluate_all("all => all.map(a => a.href)")
        ):
            assert page.goto(address).ok
            expect(settled(page).locator(".notice.bad")).to_have_count(0)
        upload(page, "deals.csv", "SKU,Name\nsku1,Mug\n")
        press(page, "Load into the catalogue", "deals.csv is loaded")
        expect(page.locator(".health")).to_contain_text("Nothing is on this shelf yet")
        page.get_by_role("link", name="Look in the whole catalogue").click()
        expect(page.locator(".card h3")).to_have_text(["Mug"])


def test_the_command_line_and_the_console_edit_the_same_rules(page, admin, tmp_path):
    press(page, "Ban Kite number 0", "Saved in your draft")
    (file := tmp_path / "rules.toml").write_text(
        'pinned = ["k3-9"]\nwhere = {colour = ["red", "blue"], deal = true}\n'
    )
    combk("load", "--rules", file, "--state", tmp_path / "state", "--author", "script")
    page.goto("/rules")
    expect(page.get_by_text("Only items whose colour is red or blue")).to_be_visible()
    publish(page)
    assert (rules(admin).banned, rules(admin).pinned, rules(admin).where["deal"]) == (
        ("k0-0",),
        ("k3-9",),
        True,
    )


def test_an_experiment_is_started_and_stopped_beside_a_draft(page, admin):
    press(page, "Ban Kite number 0", "Saved in your draft")
    page.goto("/experiments")
    fill(
        page, {"Name": "Ours", "Compare personal picks with": "The shop's own shelf", "% who see that": "10"}
    )
    press(page, "Start", "“Ours” is running")
    assert (rules(admin).experiments[0].arms, rules(admin).banned) == ({"combk": 0.9, "external": 0.1}, ())
    fill(page, {"Name": "Another"})
    press(page, "Start", "would both run on main shelf")
    with admin.writing() as engine:
        engine.fold(events(("u1", "k0-0", 6.1 * HOUR)))
    press(page, "Stop Ours", "is stopped")
    assert rules(admin).experiments[0].span[1] == pytest.approx(admin.shop().now)
    expect(page.locator(".badge")).to_have_text("Ended")


def test_a_download_keeps_a_formula_as_text(page, admin):
    upload(page, "deals.csv", "SKU,Name\nk0-0,=1+1\n")
    press(page, "Load into the catalogue", "is loaded")
    with admin.writing() as engine:
        engine.fold(Events.of(user=["u1"], item=["k0-0"], time=[admin.shop().now], source=["shelf"]))
    assert ',"\'=1+1",' in page.request.get("/results.csv").text()
