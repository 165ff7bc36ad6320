"""Responses that the provider writes in the background. Only a later GET shows what one cost."""

from collections import OrderedDict

from agentguard.adapter import Api, Attempt, contained, parse_json, pick

_MAX_AWAITED = 1024
_UNFINISHED = ("queued", "in_progress")

_awaited: OrderedDict[str, tuple[Api, Attempt]] = OrderedDict()


def note(api: Api, body: object, attempt: Attempt) -> None:
    """`attempt` has been charged its allowance for this response, which had no usage."""
    if pick(body, "status") in _UNFINISHED and isinstance(response_id := pick(body, "id"), str):
        _awaited[response_id] = api, attempt
        if len(_awaited) > _MAX_AWAITED:
            _awaited.popitem(last=False)


def is_awaited(path: str) -> bool:
    return bool(_awaited) and _id_in(path) in _awaited


@contained
def book(path: str, content: bytes) -> None:
    body = parse_json(content)
    is_finished = pick(body, "usage") and pick(body, "status") not in _UNFINISHED
    if is_finished and (found := _awaited.pop(_id_in(path), None)):
        api, attempt = found
        attempt.charge_the_rest(api.read_reply(body))


def _id_in(path: str) -> str:
    return path.rpartition("/responses/")[2]
