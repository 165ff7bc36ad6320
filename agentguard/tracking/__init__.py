"""Live runs: what the handlers and the framework-free scopes report to."""
