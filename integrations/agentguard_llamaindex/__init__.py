"""agentguard for LlamaIndex."""

from typing import TYPE_CHECKING

from agentguard.adapter import needs_extra

with needs_extra("llamaindex"):
    from agentguard_llamaindex._handler import AgentGuardHandler
    from agentguard_llamaindex._router import register

__all__ = ["AgentGuardHandler", "guard_agent", "register"]

register()

if TYPE_CHECKING:
    from agentguard_llamaindex.middleware import guard_agent
else:

    def __getattr__(name):
        """`guard_agent` imports the agents, which a program that only queries never loads."""
        if name != "guard_agent":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agentguard_llamaindex.middleware import guard_agent

        return guard_agent
