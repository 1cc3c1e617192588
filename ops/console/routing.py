"""Makes request handlers of plain functions. They run in threads, since the back office blocks."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor

from aiohttp import web

from .access import User
from .forms import Form, Refusal
from .visit import Console, Visit

CONSOLE = web.AppKey("console", Console)
SOLVERS = web.AppKey("solvers", Executor)
TURNS = web.AppKey("turns", defaultdict[str, asyncio.Lock])

View = Callable[[Visit], web.Response]


class SignInNeeded(Refusal):
    def __init__(self) -> None:
        super().__init__("You are no longer signed in. Sign in from another tab, then try again.", status=401)


def signed_in(request: web.Request, *, editing: bool = False) -> User:
    if (user := request.app[CONSOLE].sessions.user(request)) is None:
        raise SignInNeeded
    if editing and not user.may_edit:
        raise Refusal(
            "Your account can look, but not change anything. Ask for an editor's account.", status=403
        )
    return user


def answer(view: View, visit: Visit) -> web.Response:
    try:
        return view(visit)
    except Refusal:
        raise
    except ValueError as error:
        raise Refusal(visit.words.sentence(error)) from error


class Routes(web.RouteTableDef):
    def page(self, path: str, *, solves: bool = False) -> Callable[[View], View]:
        """Views that solve have threads of their own, so that no other page waits behind them."""

        def register(view: View) -> View:
            @self.get(path)
            async def handle(request: web.Request) -> web.Response:
                visit = Visit(request.app[CONSOLE], request, signed_in(request))
                threads = request.app[SOLVERS] if solves else None
                return await asyncio.get_running_loop().run_in_executor(threads, answer, view, visit)

            return view

        return register

    def action(self, path: str) -> Callable[[View], View]:
        """Only for editors. One editor's actions take turns, so that two tabs lose nothing of a draft."""

        def register(view: View) -> View:
            @self.post(path)
            async def handle(request: web.Request) -> web.Response:
                user = signed_in(request, editing=True)
                visit = Visit(request.app[CONSOLE], request, user, Form((await request.post()).items()))
                async with request.app[TURNS][user.name]:
                    return await asyncio.to_thread(answer, view, visit)

            return view

        return register
