"""agentguard for LangChain and LangGraph."""
