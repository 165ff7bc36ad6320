"""`guard_agent`, which lets a Guard answer a looping call and give the agent one last turn."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, TypeVar, Unpack

from llama_index.core.agent.react.types import ObservationReasoningStep
from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, ReActAgent
from llama_index.core.llms import ChatMessage

from agentguard import Guard, SettingsError
from agentguard.adapter import LAST_TURN_NOTE, Options, contained, guard_for
from agentguard_llamaindex._agents import Turn, scratchpad_key
from agentguard_llamaindex._nodes import innermost

A = TypeVar("A", bound=BaseWorkflowAgent | AgentWorkflow)


def guard_agent(agent: A, guard: Guard | None = None, **settings: Unpack[Options]) -> A:
    """Guard an agent, or each agent of an `AgentWorkflow`, and return it.

    It takes a Guard, or a Guard's settings. A second call replaces the first.
    """
    if not isinstance(agent, BaseWorkflowAgent | AgentWorkflow):
        raise SettingsError(
            f"guard_agent takes an agent or an AgentWorkflow, not {type(agent).__name__}. "
            "For anything else, use AgentGuardHandler."
        )
    guard = guard_for(guard, settings)
    for each in agent.agents.values() if isinstance(agent, AgentWorkflow) else [agent]:
        kind = type(each)
        plain = kind.__base__ if "agentguard" in vars(kind) else kind
        object.__setattr__(each, "__class__", _guarded(plain, guard))
    return agent


@lru_cache(256)
def _guarded(kind: Any, guard: Guard) -> Any:
    """A subclass, since an agent's fields are fixed, and so that a copy of it is guarded too."""

    async def take_step(
        self: Any, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any
    ) -> Any:
        with ExitStack() as turn:
            if tools and _begin_turn(self, turn):
                return await _take_last_step(kind, self, ctx, llm_input, memory)
            return await kind.take_step(self, ctx, llm_input, tools, memory)

    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    guarded: Any = type(kind)(kind.__name__, (kind,), {**names, "take_step": take_step})
    guarded.agentguard = guard
    return guarded


@contained
def _begin_turn(agent: Any, turn: ExitStack) -> bool:
    node = innermost()
    return isinstance(node, Turn) and node.begin_steered(agent, turn)


async def _take_last_step(
    kind: Any, agent: Any, ctx: Any, llm_input: list[ChatMessage], memory: Any
) -> Any:
    """Only this request holds the note, so the next question is free to use tools."""
    message = ChatMessage(LAST_TURN_NOTE, role="user")
    if (key := scratchpad_key(agent)) is None:
        return await kind.take_step(agent, ctx, [*llm_input, message], [], memory)
    is_react = isinstance(agent, ReActAgent)
    note = ObservationReasoningStep(observation=LAST_TURN_NOTE) if is_react else message
    await ctx.store.set(key, [*await ctx.store.get(key, default=[]), note])
    try:
        return await kind.take_step(agent, ctx, llm_input, [], memory)
    finally:
        await ctx.store.set(key, [each for each in await ctx.store.get(key) if each != note])
