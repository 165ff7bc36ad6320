"""Real agents on a scripted model, for `agentguard demo` and the notebooks. No key, no network."""
