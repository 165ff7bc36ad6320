"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing one names its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs agentguard's {extra!r} extra ({error.name} is not installed). "
            f'In your clone of agentguard, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
