"""The demo's store. It lies apart, so scripted runs never count in real statistics."""

from pathlib import Path

from agentguard.store.queries import Store

NOTICE = "These are the demo's scripted runs, not your own."


def demo_home(home: Path) -> Path:
    return home / "demo"


def store_to_show(own: Store, demo: Store) -> Store:
    """The demo's runs stand in until the user has some."""
    return demo if own.is_empty() and not demo.is_empty() else own
