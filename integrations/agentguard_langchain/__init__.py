"""agentguard for LangChain and LangGraph."""

from typing import TYPE_CHECKING

from agentguard.adapter import needs_extra

with needs_extra("langchain"):
    from agentguard_langchain import _hooks
    from agentguard_langchain._handler import AgentGuardHandler

__all__ = ["AgentGuardHandler", "AgentGuardMiddleware"]

_hooks.register()

if TYPE_CHECKING:
    from agentguard_langchain.middleware import AgentGuardMiddleware
else:

    def __getattr__(name):
        """The middleware imports all of LangGraph, which a program with a handler may not have."""
        if name != "AgentGuardMiddleware":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra("langchain"):
            from agentguard_langchain.middleware import AgentGuardMiddleware
        return AgentGuardMiddleware
