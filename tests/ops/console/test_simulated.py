"""The pages that need a model and some history, and every page by keyboard, on a phone and under axe."""

import csv
import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from combk.streams.admin.office import BackOffice
from combk.streams.admin.results import experiments_of, results_of
from tests.support.console import PHONE, fill, press, settled, upload
from tests.support.tools import ROOT

AXE = ROOT / "build" / "tools" / "axe.min.js"


def test_a_stranger_a_group_and_a_shopper_each_see_their_window(demo, simulated):
    office = BackOffice(simulated.admin)
    group, [shopper] = office.groups()[0], office.shoppers(1)

    def expect_window(subject):
        expect(demo.locator(".card h3")).to_have_text(
            [card.item.name for card in office.window("default", subject).cards]
        )

    demo.goto("/shopper")
    expect_window(None)
    demo.get_by_label("A group").check()
    demo.get_by_role("combobox", name="Group").select_option(group.name)
    expect(demo.get_by_role("heading", name=group.name, exact=True)).to_be_visible()
    expect_window(group.number)
    demo.get_by_label("One shopper").check()
    demo.get_by_role("link", name=shopper, exact=True).click()
    expect_window(shopper)
    demo.get_by_role("combobox", name="id").fill("nobody")
    expect(demo.get_by_text("The shop has not seen this id")).to_be_visible()


def test_results_agree_with_the_books_on_cards_in_the_chart_and_in_the_download(demo, simulated):
    week = results_of(simulated.admin, "default")
    live = set(simulated.admin.shop().shelf().items)
    best = max((each for each in week.items if each.item in live), key=lambda each: each.clicks)
    demo.goto("/?sort=clicks")
    expect(demo.locator(".card").first).to_contain_text(f"{best.clicks:,} clicks")
    assert len(set(demo.locator(".card h3 a").evaluate_all("all => all.map(a => a.href)"))) == len(live)

    since, until = week.until - timedelta(3), week.until - timedelta(1)
    asked = results_of(simulated.admin, "default", since=since, until=until)
    demo.goto("/results")
    fill(demo, {"From": str(since), "To": str(until)})
    press(demo, "Show")
    demo.get_by_role("link", name=f"Clicks {asked.total.clicks:,}").click()
    demo.wait_for_url("**/*measure=clicks*")
    heights = [
        float(each.get_attribute("height")[:-1]) for each in demo.locator(".bars rect:not(.hover)").all()
    ]
    assert [each / sum(heights) for each in heights] == pytest.approx(
        [day.clicks / asked.total.clicks for day in asked.days], abs=0.001
    )
    expect(demo.locator(".entries li").first).to_contain_text(
        max(asked.items, key=lambda each: each.clicks).name
    )
    with demo.expect_download() as download:
        demo.get_by_role("link", name="Download").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert sum(int(row["clicks"]) for row in rows) == asked.total.clicks > 0


def test_an_experiment_is_read(demo, simulated):
    [report] = experiments_of(simulated.admin)
    demo.goto("/experiments")
    expect(demo.locator("tbody td:first-of-type")).to_have_text([f"{arm.users:,}" for arm in report.arms])
    lift = report.arms[0].figures["clicks"].against_control.lift
    shown = demo.locator(".lifts strong").first.inner_text()
    assert float(shown.replace("−", "-")[:-1]) == pytest.approx(100 * lift, abs=0.5)
    expect(demo.locator(".verdict")).to_contain_text("“What is trending”")


def test_a_ban_is_drafted_by_keyboard_alone(demo, simulated):
    keys = demo.keyboard

    def tab_to(locator):
        for _ in range(30):
            if locator.evaluate("it => it === document.activeElement"):
                assert locator.evaluate("it => getComputedStyle(it).outlineStyle") == "solid"
                return
            keys.press("Tab")
        pytest.fail(f"Tab does not reach {locator}")

    tab_to(demo.get_by_role("link", name="Rules"))
    keys.press("Enter")
    demo.wait_for_url("/rules")
    tab_to(demo.get_by_role("link", name="Skip to the page"))
    keys.press("Enter")
    tab_to(opener := demo.locator("#add-bans"))
    keys.press("Enter")
    expect(demo.locator("#ban-item")).to_be_focused()
    keys.type("kettle")
    chosen = demo.get_by_role("listbox").get_by_role("option").nth(1).get_attribute("data-name")
    for key in ("ArrowDown", "ArrowDown", "Enter", "Enter"):
        keys.press(key)
    expect(demo.get_by_role("region", name="Banned")).to_contain_text(re.compile(f"{chosen}\\s+In draft"))
    expect(opener).to_be_focused()
    demo.goto("/draft")
    tab_to(demo.get_by_role("button", name="Discard"))
    for key in ("Enter", "Escape"):
        keys.press(key)
    expect(demo.get_by_role("button", name="Discard")).to_be_focused()
    for key in ("Enter", "Tab", "Enter"):
        keys.press(key)
    expect(demo.get_by_role("status")).to_contain_text("discarded")


@pytest.mark.parametrize(
    "options", [{}, {"viewport": PHONE, "color_scheme": "dark"}], ids=["laptop", "dark phone"]
)
def test_every_page_fits_its_screen_and_axe_finds_nothing(simulated, console, accounts, tab, options):
    assert AXE.exists(), "run `.ci/tools axe`"
    page, found = tab(console(simulated.admin, accounts, routes=simulated.routes), "buyer", **options), {}
    page.context.add_init_script(path=AXE)

    def check(path):
        page.goto(path)
        settled(page).evaluate("document.querySelectorAll('main details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
        for each in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]:
            found[path, each["id"]] = [node["html"][:150] for node in each["nodes"][:3]]

    item = BackOffice(simulated.admin).shelf().cards[0].item
    page.goto(f"/item?id={item.item}")
    press(page, f"Ban {item.name}", "Saved in your draft")
    check("/upload")
    upload(page, "deals.csv", f"SKU,Price\n{item.item},1\n")
    page.get_by_text("What will change").wait_for()
    paths = [
        "/?shelf=gifts",
        f"/item?id={item.item}",
        "/shopper",
        "/results",
        "/experiments",
        "/rules",
        "/draft",
    ]
    paths += ["/campaigns", "/campaign?campaign=Get+moving", "/upload", "/publishing", "/history", "/shelves"]
    for path in (*paths, "/nowhere"):
        check(path)
    page.context.clear_cookies()
    check("/sign-in")
    assert found == {}
