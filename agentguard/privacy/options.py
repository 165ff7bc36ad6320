"""What users choose about scrubbing. The agent's process imports this, so it stays light."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentguard.runtime.errors import UserError

if TYPE_CHECKING:
    from agentguard.privacy.matching import Pattern

MAX_FIELD_CHARS = 2 * 1024 * 1024
"""The scrubber cuts a longer string here, and ends it with `CUT_MARK`."""

READ_CHARS = MAX_FIELD_CHARS + 16 * 1024
"""How much of a string the scrubber reads, and so all that a sender needs: `text[:READ_CHARS]`.

It reads past the cut so that a secret which straddles the cut is seen, and removed, whole."""

CUT_MARK = f"\n[cut: longer than {MAX_FIELD_CHARS:,} characters]"

_EXAMPLE = "as in {EMPLOYEE_ID = 'EMP-\\d{6}', PROJECT = ['Bluebird']}"


class ModelMissing(UserError):
    """No name model can be loaded, so no text can be scrubbed."""


@dataclass(frozen=True)
class Recognizer:
    """A user's rule: what `pattern` matches, and each of `words`, becomes `<NAME_1>`."""

    name: str
    pattern: str | None = None
    words: tuple[str, ...] = ()

    def compile(self) -> "Pattern":
        from agentguard.privacy.matching import Pattern, any_word

        return Pattern(self.pattern or any_word(self.words))


@dataclass(frozen=True)
class ScrubOptions:
    ner_model: str | None = None
    language: str = "en"
    recognizers: tuple[Recognizer, ...] = ()
    allow: tuple[str, ...] = ()

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "ScrubOptions":
        fields = json.loads(text)
        rules = (
            Recognizer(r["name"], r["pattern"], tuple(r["words"])) for r in fields["recognizers"]
        )
        return cls(fields["ner_model"], fields["language"], tuple(rules), tuple(fields["allow"]))


def parse_recognizers(value: object) -> tuple[Recognizer, ...]:
    """Read `{NAME: pattern or words}`, a list of `{name, pattern or words}`, or either as JSON."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            raise ValueError('expected JSON, as in {"EMPLOYEE_ID": "EMP-[0-9]{6}"}') from None
    if value is None:
        return ()
    if isinstance(value, list | tuple):
        return tuple(map(_listed_recognizer, value))
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a pattern or a list of words for each name, {_EXAMPLE}")
    return tuple(_recognizer(name, rule) for name, rule in value.items())


def _listed_recognizer(rule: object) -> Recognizer:
    if isinstance(rule, Recognizer):
        return _recognizer(rule.name, rule.pattern or rule.words)
    match rule:
        case {"name": name, "pattern": pattern, **rest} if not rest:
            return _recognizer(name, pattern)
        case {"name": name, "words": [*words], **rest} if not rest:
            return _recognizer(name, words)
    raise ValueError("each item of a list needs a name, and either a pattern or a list of words")


def _recognizer(name: object, rule: Any) -> Recognizer:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise ValueError(f"{name!r} cannot name a placeholder: use letters, digits and _")
    if isinstance(rule, re.Pattern):
        flags = "".join(
            c for c, flag in zip("imsx", (re.I, re.M, re.S, re.X), strict=True) if rule.flags & flag
        )
        rule = f"(?{flags}){rule.pattern}" if flags else rule.pattern
    if isinstance(rule, str):
        if "\b" in rule:
            raise ValueError(
                f"the pattern of {name} holds a backspace: write \\b in a raw or literal string"
            )
        recognizer = Recognizer(name.upper(), pattern=rule)
    elif isinstance(rule, list | tuple | set | frozenset) and all(isinstance(w, str) for w in rule):
        recognizer = Recognizer(name.upper(), words=tuple(sorted({w.strip() for w in rule} - {""})))
    else:
        raise ValueError(f"{name} needs a pattern or a list of words, {_EXAMPLE}")
    if not (recognizer.pattern or recognizer.words):
        raise ValueError(f"{name} is empty, so it would remove nothing")
    try:
        recognizer.compile()
    except ValueError as error:
        raise ValueError(
            f"the pattern of {name} is not valid: {error}. Patterns use RE2's syntax, which has no "
            "look-around or back-references; to remove part of a match, name it (?P<value>...)"
        ) from None
    return recognizer


def find_model(options: ScrubOptions) -> str | None:
    """The package name or folder of the spaCy model to use, if it is installed."""
    if options.ner_model is None:
        return next(filter(find_spec, model_names(options.language)), None)
    if options.ner_model.isidentifier() and find_spec(options.ner_model):
        return options.ner_model
    folder = Path(options.ner_model).expanduser()
    return str(folder.resolve()) if (folder / "config.cfg").is_file() else None


def model_names(language: str) -> list[str]:
    """spaCy's models for a language, best first: `lg` needs twice the memory of `md`."""
    if not language.isidentifier():
        return []
    genre = "web" if language in ("en", "zh") else "news"
    return [f"{language}_core_{genre}_{size}" for size in ("md", "lg", "sm")]


def model_missing(options: ScrubOptions) -> ModelMissing:
    if options.ner_model is None:
        return ModelMissing("No name model is installed. Run `agentguard setup`.")
    return ModelMissing(
        f"ner_model is {options.ner_model!r}, which is neither an installed package nor a spaCy "
        "model's folder. Correct it, or run `agentguard setup` to install it."
    )
