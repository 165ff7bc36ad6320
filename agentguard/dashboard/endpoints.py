"""From a request to a page, or to a control that is carried out."""

from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from agentguard.control import Controller
from agentguard.dashboard import controls
from agentguard.dashboard.access import Keys, matches, remember
from agentguard.dashboard.rendering import Page, render
from agentguard.dashboard.selection import Selection
from agentguard.dashboard.sources import Sources
from agentguard.runtime.errors import UserError

_NAME_COOKIE = "agentguard-name"
_LONGEST_NAME = 60


class Endpoints:
    def __init__(self, sources: Callable[[], Sources], keys: Keys) -> None:
        self._sources, self._keys = sources, keys

    def show(self, build: Callable[..., Page], request: Request) -> Response:
        sources, selection = self._sources(), _selection(request)
        # Taken first, so that what is stored while the page is built counts as news.
        stamp, live = sources.pulse()
        if request.headers.get("If-None-Match") == stamp:
            return Response(status_code=304)
        # The address of a run is its whole id, so that `last` does not move on under the reader.
        reference = request.path_params.get("reference")
        if reference and (run_id := sources.store.run(reference).id) != reference:
            path = selection.path.replace(f"/runs/{reference}", f"/runs/{run_id}", 1)
            return RedirectResponse(selection.to(path, page=selection.get("page") or None))
        page = build(sources, selection, **request.path_params)
        who = unquote(request.cookies.get(_NAME_COOKIE, ""))
        return self._respond(page, sources, selection, stamp=stamp, live=live, who=who)

    async def control(self, request: Request) -> Response:
        form = dict(parse_qsl((await request.body()).decode(errors="replace")))
        if not matches(form.get("key", ""), self._keys.form):
            raise HTTPException(403)
        who = "".join(filter(str.isprintable, form.get("who", ""))).strip()[:_LONGEST_NAME]
        return await run_in_threadpool(self._carry_out, request, who)

    def _carry_out(self, request: Request, who: str) -> Response:
        sources, selection = self._sources(), _selection(request)
        proposal = controls.propose(sources, selection, request.path_params["action"])
        # Everybody shares the token, so the name is only their word. The address is not.
        origin = f"dashboard, {request.client.host}" if request.client else "dashboard"
        try:
            proposal.carry_out(Controller(sources.settings, f"{who or 'somebody'} ({origin})"))
        except UserError as error:
            page = Page("confirm.html", {"proposal": proposal, "problem": str(error)}, 400)
            return self._respond(page, sources, selection, who=who)
        response = RedirectResponse(selection.to(proposal.back), 303)
        remember(response, request, _NAME_COOKIE, quote(who))
        return response

    def _respond(self, page: Page, sources: Sources, selection: Selection, **more: Any) -> Response:
        common = {"settings": sources.settings, "demo": sources.demo, "form_key": self._keys.form}
        return HTMLResponse(render(page, selection=selection, **common, **more), page.status)


def _selection(request: Request) -> Selection:
    return Selection(request.scope["path"], request.query_params.multi_items())
