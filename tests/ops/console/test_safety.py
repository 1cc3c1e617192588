"""Sign-in, other sites' pages, a catalogue's text, and the limits."""

import gzip
import http.client
import shutil
from urllib.parse import urlencode, urlsplit

import pytest
from aiohttp import web
from click.testing import CliRunner
from playwright.sync_api import expect

from combk.ops.cli.main import main
from combk.ops.console.access import Access
from combk.ops.console.accounts import Accounts
from combk.ops.console.app import build_app
from combk.ops.console.pages import upload as upload_page
from tests.support.cli import combk
from tests.support.console import PASSWORD, add_rule, fill, press, publish, serving, settled, upload

OURS = {"Sec-Fetch-Site": "same-origin"}


def ask(address, path, form=None, headers=OURS):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    connection.request("GET" if form is None else "POST", path, form and urlencode(form), kind | headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def session(address, name, password=PASSWORD):
    cookie = ask(address, "/sign-in", {"name": name, "password": password}).getheader("Set-Cookie")
    return OURS | {"Cookie": cookie.partition(";")[0]}


def test_beyond_loopback_it_needs_accounts_and_makes_the_first(tmp_path):
    assert "give --accounts FILE" in combk("console", "--host", "0.0.0.0", "--state", tmp_path, fails=True)
    file, first = tmp_path / "accounts.toml", tmp_path / "accounts.toml.first-password"
    accounts = Access("0.0.0.0", file).accounts
    assert accounts.verify("admin", first.read_text().strip()).role == "editor"
    arguments = ["console", "--accounts", str(file), "--set-account", "auditor", "--role", "viewer"]
    assert "too easy to guess" in CliRunner().invoke(main, arguments, "short\n" * 2).output
    assert CliRunner().invoke(main, arguments, f"{PASSWORD}\n" * 2).exit_code == 0
    assert accounts.verify("auditor", PASSWORD).role == "viewer"
    assert accounts.verify("admin", PASSWORD) is None
    assert PASSWORD not in file.read_text()
    assert {each.stat().st_mode & 0o777 for each in (file, first)} == {0o600}


def test_no_page_answers_without_a_session_and_a_new_password_ends_one(admin, console, accounts, tmp_path):
    address = console(admin, shutil.copy(accounts, tmp_path))
    for path in ("/", "/results.csv", "/suggest/values?field=brand", "/item/why?id=k0-0"):
        assert ask(address, path).getheader("Location") == f"/sign-in?{urlencode({'next': path})}"
    assert [ask(address, path).status for path in ("/healthz", "/readyz")] == [200, 200]
    reply = ask(address, "/sign-in", {"name": "buyer", "password": PASSWORD, "next": "//shop.test/"})
    assert reply.getheader("Location") == "/"
    assert {"HttpOnly", "SameSite=Lax"} <= set(reply.getheader("Set-Cookie").split("; "))
    left, changed = session(address, "buyer"), session(address, "marketer")
    assert [ask(address, "/", headers=each).status for each in (left, changed)] == [200, 200]
    ask(address, "/sign-out", {}, left)
    Accounts(tmp_path / "accounts.toml").set("marketer", "editor", PASSWORD[::-1])
    assert [ask(address, "/", headers=each).status for each in (left, changed)] == [303, 303]


def test_attempts_to_sign_in_are_limited_for_that_name_alone(admin, console, accounts):
    address = console(admin, accounts)
    statuses = [
        ask(address, "/sign-in", {"name": name, "password": password}).status
        for name, password in [("buyer", "mistyped")] * 5 + [("buyer", PASSWORD), ("marketer", PASSWORD)]
    ]
    assert statuses == [422] * 5 + [429, 303]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "ADDRESS"}, 303),  # as browsers send it over plain HTTP
        ({"Origin": "http://shop.test"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
        ({"Sec-Fetch-Site": "same-site", "Origin": "ADDRESS"}, 403),
        (OURS | {"Host": "shop.test"}, 403),
        (OURS | {"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_an_open_console_takes_posts_only_from_its_own_pages_on_its_own_machine(
    admin, console, headers, status
):
    address = console(admin)
    sent = {name: value.replace("ADDRESS", address) for name, value in headers.items()}
    assert ask(address, "/publishing/mode", {"mode": "frozen"}, sent).status == status
    assert (admin.shop().shelf().control.mode == "frozen") == (status == 303)


def test_another_sites_page_can_neither_read_it_nor_frame_it_nor_post_to_it(admin, console, browser):
    address, other = console(admin), web.Application()
    markup = f'<iframe src="{address}"></iframe>'
    markup += f'<form method=post action="{address}/publishing/mode"><button name=mode value=frozen>Go'

    async def home(_):
        return web.Response(text=markup, content_type="text/html")

    other.router.add_get("/", home)
    with serving(other) as elsewhere, browser.new_page() as page:
        page.goto(elsewhere)
        assert "Kite" not in page.frames[1].content()
        assert page.evaluate("url => fetch(url).then(it => it.text(), () => 'refused')", address) == "refused"
        page.get_by_role("button").click()
        expect(page.locator("h1")).to_contain_text("did not come from the console")
        assert (
            page.goto(address.replace("127.0.0.1", "shop.test")).status == 403
        )  # a name that leads to loopback
    assert admin.revisions().latest == 0


def test_a_catalogues_text_links_and_pictures_stay_inert(page):
    name, odd = "<img src=x onerror=alert(1)>'", "a/b?c='d\"&e#f"
    rows = f"k0-0,{name},{name},javascript:alert(1),/rules\n"
    rows += '"a/b?c=\'d""&e#f",Odd,Toys,https://shop.test/a,data:image/gif\n'
    upload(page, f"{name}.csv", "SKU,Name,Category,URL,Image URL\n" + rows)
    press(page, "Load into the catalogue", "is loaded")
    press(page, f"Pin {name}", "Saved in your draft")
    page.goto("/rules")
    add_rule(page, "Banned", {"Item": odd})
    page.goto("/campaigns")
    fill(page, {"Name": name})
    press(page, "Add to draft", "Saved in your draft")
    publish(page)
    for path in ("/", "/item?id=k0-0", "/rules", "/campaigns", "/shopper", "/history"):
        page.goto(path)
        assert name in settled(page).inner_text("main")
        expect(page.locator("main img, [href^=javascript]")).to_have_count(0)
    page.goto("/rules")
    page.get_by_role("link", name="Odd").click()
    expect(page.get_by_role("link", name="Open in the shop")).to_have_attribute("href", "https://shop.test/a")
    press(page, "Lift ban Odd", "Saved in your draft")


def test_a_picture_is_fetched_with_no_referrer(page):
    seen, host = [], web.Application()

    async def picture(request):
        seen.append(request.headers.get("Referer"))
        return web.Response(text='<svg xmlns="http://www.w3.org/2000/svg"/>', content_type="image/svg+xml")

    host.router.add_get("/kite.svg", picture)
    with serving(host) as address:
        upload(page, "deals.csv", f"SKU,Image URL\nk0-0,{address}/kite.svg\n")
        with page.expect_response("**/kite.svg"):
            press(page, "Load into the catalogue")
    assert set(seen) == {None}


def test_an_upload_has_a_stated_limit_which_packing_does_not_get_round(page, monkeypatch, tmp_path):
    upload(page, "deals.csv", gzip.compress(b"SKU\nk0-0\n"))
    expect(page.get_by_role("alert")).to_contain_text("That file is compressed")
    expect(page.get_by_text("of up to 100 MB")).to_be_visible()
    monkeypatch.setattr(
        upload_page, "MAX_UPLOAD_BYTES", 1000
    )  # the page still says 100 MB, so the server must refuse
    page.locator("[type=file]").set_input_files(
        {"name": "a.csv", "mimeType": "text/csv", "buffer": b"a" * 1001}
    )
    expect(page.get_by_role("alert")).to_contain_text("which is the limit")
    assert list((tmp_path / "console" / "uploads").iterdir()) == []


def test_bad_input_to_any_address_is_refused_in_words(admin, console, tmp_path):
    address = console(admin)
    routes = build_app(admin, tmp_path / "other", Access("127.0.0.1", None)).router.routes()
    fields = "id q page at from since until of who user group field value name place percent count"
    fields += (
        " k w path to latest version start end zone item proposal kind test mode measure category sort show"
    )
    texts = ("", "nan", "-1", "1e400", "9999-12-31", "\0", '["k"]', '["shelves", "x", "k"]', "x" * 200)
    for route in routes:
        for text in texts:
            values, path = dict.fromkeys(fields.split(), text), route.resource.canonical
            if route.method != "HEAD":
                reply = ask(
                    address, f"{path}?{urlencode(values)}", values if route.method == "POST" else None
                )
                assert reply.status < 500, (path, text)
    assert admin.revisions().latest == 0
