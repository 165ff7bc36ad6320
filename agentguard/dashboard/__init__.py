"""The web pages: runs, statistics, budgets and controls."""
