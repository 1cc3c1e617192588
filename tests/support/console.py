"""Serves the console in a thread, and drives it in Chromium. For the tests and the screenshot."""

import asyncio
import shutil
import threading
from contextlib import contextmanager

from aiohttp import web
from playwright.sync_api import sync_playwright

# Nothing but loopback resolves, and the browser starts no traffic of its own.
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
LAPTOP, PHONE = {"width": 1366, "height": 820}, {"width": 375, "height": 740}


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "the console's tests need chromium on PATH"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def serving(app, port=0):
    """Yield the application's address."""
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, shutdown_timeout=1)
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    try:
        run(runner.setup())
        run(web.TCPSite(runner, "127.0.0.1", port).start())
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        run(runner.cleanup())
        run(loop.shutdown_default_executor())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def settled(page):
    """Wait until nothing on the page is still loading."""
    page.wait_for_load_state()
    page.locator("[aria-busy]:visible").first.wait_for(state="hidden")
    return page
