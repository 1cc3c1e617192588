"""Several people, several tabs, and a console that stops and starts."""

import pytest
from playwright.sync_api import expect

from combk.ops.console.access import Access
from combk.ops.console.app import build_app
from tests.support.broker import free_port
from tests.support.console import add_rule, fill, press, publish, serving


@pytest.fixture
def address(admin, console, accounts):
    return console(admin, accounts)


def test_two_editors_drafts_merge_and_a_conflict_is_settled(admin, address, tab):
    buyer, marketer = tab(address, "buyer"), tab(address, "marketer")
    for page, banned, placed in ((buyer, "k0-0", "k0-9"), (marketer, "k1-0", "k1-9")):
        page.goto("/rules")
        add_rule(page, "Banned", {"Item": banned})
        add_rule(page, "Fixed places", {"Item": placed})
        page.goto("/draft")
    press(buyer, "Publish now", "Published")
    buyer.goto("/history")
    press(marketer, "Publish now", "Someone has changed the same rules since")
    marketer.reload()
    expect(marketer.get_by_text("since published “Put Kite number 9 in place 1”")).to_be_visible()
    press(marketer, "Use mine", "will replace theirs")
    press(marketer, "Publish now", "Published")
    press(buyer, "Undo : change 1", "There has been another change since")
    rules = admin.shop().merchandising.rules
    assert (rules.banned, rules.window.slots) == (("k0-0", "k1-0"), {1: "k1-9"})
    assert [each.author for each in admin.revisions().revisions] == ["buyer", "marketer"]


def test_a_page_that_is_out_of_date_neither_publishes_nor_reverts_what_it_did_not_show(page, admin):
    press(page, "Ban Kite number 0", "Saved in your draft")
    page.goto("/draft")
    (stale := page.context.new_page()).goto("/rules")
    (other := page.context.new_page()).goto("/rules")
    fill(other, {"Items on the shelf": "9"})
    press(other, "Save in draft", "Saved in your draft")
    press(page, "Publish now", "changed in another tab")
    fill(stale, {"Items each shopper sees": "2"})
    press(stale, "Save in draft", "Saved in your draft")
    publish(page)
    assert (admin.shop().shelf().kset.k, admin.shop().shelf().kset.w) == (9, 2)


def test_a_viewer_is_offered_no_change_and_refused_every_one(admin, address, tab, tmp_path):
    page = tab(address, "auditor")
    expect(page.locator(".card")).to_have_count(12)
    pages = page.get_by_label("Pages").get_by_role("link").evaluate_all("all => all.map(a => a.href)")
    for each in (*pages, "/item?id=k0-0", "/shelves", "/upload", "/draft"):
        assert page.goto(each).ok
        expect(page.locator("main form[method=post] button")).to_have_count(0)
    routes = build_app(admin, tmp_path / "other", Access("127.0.0.1", None)).router.routes()
    actions = {each.resource.canonical for each in routes if each.method == "POST"} - {
        "/sign-in",
        "/sign-out",
    }
    post = "path => fetch(path, {method: 'POST', body: 'item=k0-0'}).then(it => it.status)"
    assert {page.evaluate(post, path) for path in actions} == {403}
    assert len(actions) > 20
    press(page, "Sign out")
    page.wait_for_url("/sign-in")
    assert page.evaluate(post, "/rules/ban") == 401


def test_a_draft_a_session_and_what_was_typed_outlive_a_restart(admin, accounts, tab, tmp_path):
    port = free_port()

    def console():
        return serving(build_app(admin, tmp_path / "console", Access("127.0.0.1", accounts)), port)

    with console() as address:
        page = tab(address, "buyer")
        press(page, "Ban Kite number 0", "Saved in your draft")
        page.goto("/draft")
        fill(page, {"Note for the history (optional)": "After the restart"})
    press(page, "Publish now", "The console is not answering")
    with console():
        press(page, "Publish now", "Published")
    [revision] = admin.revisions().revisions
    assert (revision.action, revision.changes) == ("publish “After the restart”", ["banned: added 'k0-0'"])
