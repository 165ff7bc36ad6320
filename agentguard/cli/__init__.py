"""The `agentguard` command: one module for each subcommand."""
