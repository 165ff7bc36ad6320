"""Makes `AGENTGUARD=1` work. Every Python process of the environment imports this at start-up.

So it imports only what Python has loaded already. When a framework is imported, it leaves a
tripwire there that reads the variable at each call, since `load_dotenv()` may set it late.

PYTEST_DONT_REWRITE: pytest would warn that this module of a plugin's package was imported first.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_HTTP_CLIENTS = ("httpx", "httpx2", "aiohttp", "requests", "botocore.endpoint")

_installed = False
_following = False
_unusable: "set[str]" = set()
_importing: "set[str]" = set()


def _wanted() -> bool:
    """Anything but a plain "off" loads agentguard, which reports a value that it cannot read."""
    off = ("", "0", "false", "no", "off")
    return _installed or os.environ.get("AGENTGUARD", "").strip().lower() not in off


def _load(integration: str) -> "Any":
    """Import an integration if it is needed. It guards nothing but what it is asked to."""
    if _wanted():
        return __import__(integration)
    if _following and integration not in _unusable:
        try:
            return __import__(integration)
        except Exception as error:  # The program never asked for this framework to be guarded.
            _unusable.add(integration)
            log = __import__("logging").getLogger("agentguard")
            log.warning("agentguard: %s cannot be loaded: %s", integration, error)
    return None


def watch_http() -> None:
    """Hook the HTTP clients that are imported, now or later."""
    __import__("agentguard_http")


def _watch_http_if_wanted() -> None:
    if _wanted():
        watch_http()


def _wire_sdk() -> None:
    """A program sets its variables before it builds a client, which needs its key from them."""
    _watch_http_if_wanted()
    for name in ("httpx", "httpx2") if "agentguard_http" not in sys.modules else ():
        base = getattr(sys.modules.get(f"{name}._client"), "BaseClient", None)
        if base is not None and not hasattr(base.__init__, "__wrapped__"):
            base.__init__ = _after_tripwire(base.__init__)


def _after_tripwire(theirs: "Any") -> "Any":
    def __init__(*args: "Any", **kwargs: "Any") -> None:
        _watch_http_if_wanted()
        theirs(*args, **kwargs)

    return __import__("functools").wraps(theirs)(__init__)


def _preload() -> None:
    """Pay for our imports now, not inside the first call."""
    if _wanted():
        __import__("agentguard.registry")


class _LangChainTripwire:
    _sprung = False

    def get(self) -> None:
        # It adds its own hook, which LangChain reads next.
        self._sprung = self._sprung or _load("agentguard_langchain") is not None


def _wire_langchain() -> None:
    sys.modules["langchain_core.tracers.context"].register_configure_hook(
        _LangChainTripwire(), inheritable=True
    )


def _guard_llamaindex() -> bool:
    # It has no `register` yet if it is the one that is importing LlamaIndex.
    if register := getattr(_load("agentguard_llamaindex"), "register", None):
        register()
    return register is not None


def _wire_llamaindex() -> None:
    if _guard_llamaindex():
        return
    from llama_index_instrumentation import get_dispatcher
    from llama_index_instrumentation.span_handlers.null import NullSpanHandler

    sprung = False

    class AgentGuardTripwire(NullSpanHandler):
        def span_enter(self, *args: "Any", **kwargs: "Any") -> None:
            nonlocal sprung
            sprung = sprung or _guard_llamaindex()

    get_dispatcher().add_span_handler(AgentGuardTripwire())


_pending: "dict[str, list[Callable[[], None]]]" = {
    "langchain_core": [_preload],
    "langchain_core.tracers.context": [_wire_langchain],
    "llama_index.core": [_wire_llamaindex],
    **{sdk: [_wire_sdk] for sdk in ("openai", "anthropic", "google.genai")},
    **{name: [_watch_http_if_wanted] for name in _HTTP_CLIENTS},
}


def when_imported(name: str, then: "Callable[[], None]") -> None:
    """Call `then` now if the module has been imported, or else as soon as it is."""
    _pending.setdefault(name, []).append(then)
    start()


def _imported(name: str) -> None:
    for then in _pending.pop(name, ()):
        then()


class _Loader:
    """Stands in for a module's loader until the module has run."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        if module.__spec__ is not None and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__spec__.loader = module.__loader__ = self._loader
        _importing.add(module.__name__)
        try:
            self._loader.exec_module(module)
        finally:
            _importing.discard(module.__name__)
        _imported(module.__name__)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _pending:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def start() -> None:
    """Safe to call twice, as Python does when it reads both start-up files."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    for name in [name for name in list(_pending) if name in sys.modules]:
        if name not in _importing:
            _imported(name)


def activate(*, install: bool) -> None:
    """Hook the frameworks that are imported, now or later, so that a run can reach into both."""
    global _installed, _following
    _installed, _following = _installed or install, True
    start()
    if "llama_index.core" in sys.modules:
        _guard_llamaindex()
