from agentguard.runtime.state import after_fork as after_fork
