"""The web application: its routes, what guards it, and its error pages."""

import mimetypes
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentguard.dashboard import budgets, compare, controls, live, overview, run, tables
from agentguard.dashboard.access import Keys, SignIn
from agentguard.dashboard.endpoints import Endpoints
from agentguard.dashboard.rendering import Page, render
from agentguard.dashboard.selection import BadQuery, Selection
from agentguard.dashboard.sources import choose_sources
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings
from agentguard.store.queries import RunNotFound

# Any other name that reaches loopback is a stranger's site, rebound to it by DNS.
_LOCAL_NAMES = ("127.0.0.1", "localhost")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

_PAGES: dict[str, Callable[..., Page]] = {
    "/": overview.page,
    "/live": live.page,
    "/runs": tables.runs,
    "/runs/{reference}": run.page,
    "/runs/{reference}/spans/{span_id}": run.span_page,
    "/stats": tables.statistics,
    "/compare": compare.page,
    "/budgets": budgets.page,
    "/controls": controls.page,
    "/controls/{action}": controls.confirmation,
}
_REFUSALS = {
    403: "Nothing was changed: the request did not come from this dashboard's own form.",
    405: "This page can only be read.",
}


def create_app(settings: Settings, token: str, *, local: bool, demo: bool) -> Starlette:
    """Unless it is `local`, it answers to whatever name a team gives its host."""
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it plain text.
    keys = Keys(token)
    endpoints = Endpoints(choose_sources(settings, demo=demo), keys)
    plotly = str(files("plotly") / "package_data" / "plotly.min.js")
    return Starlette(
        routes=[
            *(Route(path, partial(endpoints.show, page)) for path, page in _PAGES.items()),
            Route("/controls/{action}", endpoints.control, methods=["POST"]),
            Route("/plotly-{version}.js", lambda _: _forever(plotly)),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[
            Middleware(_with_headers),
            Middleware(TrustedHostMiddleware, allowed_hosts=_LOCAL_NAMES if local else None),
            Middleware(SignIn, keys),
        ],
        exception_handlers={UserError: _explain, HTTPException: _explain},
    )


def _forever(path: str) -> Response:
    headers = {"Cache-Control": "private, max-age=31536000, immutable"}
    return FileResponse(path, headers=headers, media_type="text/javascript")


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # Text must not outlive its expiry in the browser's cache.
                is_file = scope["path"].startswith("/static/")
                headers.setdefault("Cache-Control", "no-cache" if is_file else "no-store")
            await send(message)

        await app(scope, receive, send_with_headers)

    return answer


def _explain(request: Request, error: Exception) -> Response:
    status, title, message = 503, "The store cannot be read", str(error)
    if isinstance(error, RunNotFound):
        status, title = 404, "Not found"
    elif isinstance(error, controls.Lapsed):
        status, title = 409, "That is no longer in force"
    elif isinstance(error, BadQuery):
        status, title = 400, "This address has a mistake"
    elif isinstance(error, HTTPException):
        status, title = error.status_code, error.detail.capitalize()
        message = _REFUSALS.get(status, "There is no such page.")
    page = Page("error.html", {"title": title, "message": message})
    # The links on the page keep the filters, unless the mistake may be in them.
    query = [] if status == 400 else request.query_params.multi_items()
    return HTMLResponse(render(page, selection=Selection("", query)), status)
