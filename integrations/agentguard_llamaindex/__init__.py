"""agentguard for LlamaIndex."""
