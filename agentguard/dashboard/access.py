"""Who may use the dashboard: whoever has its token, and then the browser that was given it."""

import hmac

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agentguard.dashboard.rendering import Page, render
from agentguard.dashboard.selection import Selection

_COOKIE_SECONDS = 30 * 86_400
_SIGN_IN_STYLE = "/static/frame.css"


class Keys:
    """Secrets that are derived from the token, so that no cookie or page holds the token itself."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.session = self._derive("session")
        self.form = self._derive("form")
        """Sent with each control. Another site can make a browser post, but cannot read this."""

    def _derive(self, purpose: str) -> str:
        return hmac.new(_encoded(self.token), purpose.encode(), "sha256").hexdigest()


def matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(_encoded(given), _encoded(secret))


def remember(response: Response, request: Request, name: str, value: str) -> None:
    # Lax, so that a link in an alert opens its run.
    secure = request.url.scheme == "https"
    response.set_cookie(name, value, _COOKIE_SECONDS, secure=secure, httponly=True, samesite="lax")


class SignIn:
    """Middleware that trades `?token=` for a cookie, and lets no other request through."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._intercept(Request(scope)) or self._app
        await answer(scope, receive, send)

    def _intercept(self, request: Request) -> Response | None:
        # Cookies ignore ports, so two dashboards on one machine need two names.
        cookie = f"agentguard-{request.url.port or 'session'}"
        signed_in = matches(request.cookies.get(cookie, ""), self._keys.session)
        token = request.query_params.get("token")
        if (signed_in and token is None) or request.scope["path"] == _SIGN_IN_STYLE:
            return None
        query = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
        if signed_in or matches((token or "").strip(), self._keys.token):
            # One slash, or the browser would take what follows for another site's name.
            address = Selection("/" + request.scope["path"].lstrip("/"), query).address
            response = RedirectResponse(address, 303)
            remember(response, request, cookie, self._keys.session)
            return response
        page = Page("sign_in.html", {"query": query, "wrong": token is not None})
        return HTMLResponse(render(page), 401)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
