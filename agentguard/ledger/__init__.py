"""Spend shared between runs: memory, SQLite and Redis behind one protocol."""
