"""Runs and figures as people read them, shared by the terminal, the dashboard and notebooks."""
