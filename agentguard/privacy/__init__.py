"""Scrubbing. Only the worker process and `agentguard.scrub` load Presidio."""
