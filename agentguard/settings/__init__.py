"""One typed table of settings, resolved in one order: argument, environment, file, default."""

from agentguard.settings.sources import load
from agentguard.settings.table import Options, Settings

__all__ = ["Options", "Settings", "load"]
