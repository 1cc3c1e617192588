"""Signing in and out."""

from aiohttp import web

from ..access import COOKIE, SESSION_SECONDS
from ..forms import Form
from ..routing import CONSOLE
from ..visit import moved, own_page

routes = web.RouteTableDef()


@routes.get("/sign-in")
async def form(request: web.Request) -> web.Response:
    console, target = request.app[CONSOLE], own_page(request.query.get("next", "")) or "/"
    return (
        moved(request, target) if console.sessions.user(request) else console.render("sign_in", next=target)
    )


@routes.post("/sign-in")
async def sign_in(request: web.Request) -> web.Response:
    form = Form((await request.post()).items())
    name = form.text("name", "Give your name.")
    token = await request.app[CONSOLE].sessions.start(name, form.exact("password"), request.remote)
    response = moved(request, own_page(form.exact("next")) or "/")
    is_secure = request.headers.get("Origin", "").startswith("https:")  # a proxy may have ended the TLS
    response.set_cookie(
        COOKIE, token, max_age=SESSION_SECONDS, httponly=True, samesite="Lax", secure=is_secure
    )
    return response


@routes.post("/sign-out")
async def sign_out(request: web.Request) -> web.Response:
    request.app[CONSOLE].sessions.end(request)
    response = moved(request, "/sign-in")
    response.del_cookie(COOKIE)
    return response
