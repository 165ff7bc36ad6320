"""Spend shared between runs: memory, SQLite, PostgreSQL and Redis behind one protocol."""
