"""agentguard for LangChain and LangGraph."""

from agentguard.adapter import needs_extra

with needs_extra("langchain"):
    from agentguard_langchain import _hooks
    from agentguard_langchain._handler import AgentGuardHandler

__all__ = ["AgentGuardHandler"]

_hooks.register()
