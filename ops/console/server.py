"""Serves the console until it is told to stop."""

import asyncio
import logging
import signal
import webbrowser

from aiohttp import web

log = logging.getLogger(__name__)

_REQUEST_SECONDS = 5  # for the requests in hand at a stop


def serve(app: web.Application, host: str, port: int, *, open_browser: bool = False) -> None:
    async def main() -> None:
        runner, stop = web.AppRunner(app, access_log=None, shutdown_timeout=_REQUEST_SECONDS), asyncio.Event()
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise OSError(f"{error.strerror}: choose another --host or --port") from None
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        address = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        log.info("The console is at %s", address)
        if open_browser:
            await asyncio.to_thread(webbrowser.open, address)
        await stop.wait()
        await runner.cleanup()

    asyncio.run(main())
