"""The middleware, which can answer a looping call and give its agent one last turn."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from typing import Annotated, Any, NotRequired, TypeAlias, TypedDict, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.channels import UntrackedValue

from agentguard import CircuitBreakerException, Guard, SettingsError
from agentguard.adapter import LAST_TURN_NOTE, Options, SteeredAgent, guard_for, steer
from agentguard_langchain import _hooks, _spans, _translate
from agentguard_langchain._chains import Chain
from agentguard_langchain._handler import reporting

Request: TypeAlias = "ModelRequest[Any]"  # It is not generic in our oldest LangChain.

_OF_TOOLS = frozenset({"tools", "tool_choice", "parallel_tool_calls"})
"""OpenAI rejects the last two in a request that has no tools."""

_hooks.follow_every_call()


class _GuardChannel(UntrackedValue[Any]):
    """Never written. It carries the Guard into the graph, where the graph's start can find it."""

    agentguard: Guard


class AgentGuardMiddleware(AgentMiddleware[Any, Any]):
    """Pass it in `create_agent(middleware=...)`. It takes a Guard, or a Guard's settings."""

    def __init__(self, guard: Guard | None = None, **settings: Unpack[Options]) -> None:
        self.guard = guard_for(guard, settings)

    @property
    def state_schema(self) -> Any:  # type: ignore[override]
        channel = _GuardChannel(object)
        channel.agentguard = self.guard

        class State(TypedDict):
            agentguard: Annotated[NotRequired[Any], channel, PrivateStateAttr]

        return State

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Any]) -> Any:
        with self._turn(request) as steered:
            return handler(steered)

    async def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[Any]]
    ) -> Any:
        with self._turn(request) as steered:
            return await handler(steered)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        try:
            return self._refusal(request) or handler(request)
        except CircuitBreakerException as error:
            return _answer_of_stopped_call(request, error)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        try:
            return self._refusal(request) or await handler(request)
        except CircuitBreakerException as error:
            return _answer_of_stopped_call(request, error)

    @contextmanager
    def _turn(self, request: Request) -> Iterator[Request]:
        with ExitStack() as turn:
            is_last = self._begin_turn(request, turn)
            yield _as_last_turn(request) if is_last else request

    @reporting
    def _begin_turn(self, request: Request, turn: ExitStack) -> bool:
        agent = self._agent()
        if agent is None or not request.tools:  # Without tools, any turn is a last turn.
            return False
        results = takewhile(lambda message: message.type == "tool", reversed(request.messages))
        return turn.enter_context(agent.turn(_translate.message(each).text for each in results))

    @reporting
    def _refusal(self, request: ToolCallRequest) -> ToolMessage | None:
        agent = self._agent()
        trip = agent and agent.refusal(request.tool_call["id"] or "")
        return _failed(request, trip.message) if trip else None

    def _agent(self) -> SteeredAgent | None:
        graph = _spans.current_span()
        while graph is not None and graph.kind != "agent":
            graph = graph.parent
        if not isinstance(graph, Chain):
            raise SettingsError(
                "AgentGuardMiddleware did not see its agent start, so it cannot guard it. Import "
                "it before the outermost chain or graph is invoked."
            )
        graph.answers_stopped_calls = True
        return steer(graph, self.guard)


def _as_last_turn(request: Request) -> Request:
    """Only this request holds the note, so the next question is free to use tools."""
    messages = [*request.messages, HumanMessage(LAST_TURN_NOTE)]
    model, settings = request.model, _without_tools(request.model_settings)
    if _OF_TOOLS.intersection(own := getattr(model, "model_kwargs", None) or {}):
        model = model.model_copy(update={"model_kwargs": _without_tools(own)})
    return request.override(
        model=model, messages=messages, tools=[], tool_choice=None, model_settings=settings
    )


def _without_tools(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _OF_TOOLS}


def _answer_of_stopped_call(
    request: ToolCallRequest, error: CircuitBreakerException
) -> ToolMessage:
    """Providers reject a history with an unanswered call. The graph's next node raises the trip."""
    span = _spans.current_span()
    if span is None or span.trip is None:
        raise error
    return _failed(request, span.trip.user_message)


def _failed(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
