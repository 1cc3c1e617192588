"""Makes console.png from the simulated shop. Run `make screenshot`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from combk.ops.console.access import Access
from combk.ops.console.app import build_app
from combk.ops.console.demo import running
from tests.support.console import LAPTOP, chromium, serving, settled

with TemporaryDirectory() as scratch, running(Path(scratch, "shop"), live=False) as shop:
    access = Access("127.0.0.1", None)
    app = build_app(shop.admin, Path(scratch, "console"), access, routes=shop.routes, banner="Simulated shop")
    with serving(app) as address, chromium() as browser:
        page = browser.new_page(viewport=LAPTOP)
        page.goto(address)
        page.locator(".card").nth(3).get_by_role("button", name="Ban").click()
        page.get_by_label("Your draft").wait_for()
        page.reload()
        page.mouse.move(0, 0)
        settled(page).screenshot(path=Path(__file__).with_name("console.png"))
