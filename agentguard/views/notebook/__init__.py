"""Runs and statistics as Jupyter shows them, and as data frames. It needs no extra."""
