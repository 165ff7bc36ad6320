"""The loop rules, one to a module."""
