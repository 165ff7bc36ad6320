"""agentguard for LlamaIndex."""

from agentguard.adapter import needs_extra

with needs_extra("llamaindex"):
    from agentguard_llamaindex._handler import AgentGuardHandler
    from agentguard_llamaindex._router import register

__all__ = ["AgentGuardHandler", "register"]

register()
