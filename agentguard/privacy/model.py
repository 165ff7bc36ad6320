"""The spaCy model, reduced to finding entities."""

import gc
import re
from collections.abc import Iterable
from importlib import invalidate_caches
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import spacy
from spacy.language import Language
from thinc.api import NumpyOps

from agentguard.privacy.caching import fingerprint, keep_recent
from agentguard.privacy.lexicon import Lexicon
from agentguard.privacy.options import ModelMissing, ScrubOptions, find_model, model_missing
from agentguard.privacy.recognizers.base import Finding

_NOT_NEEDED = (
    *("tagger", "morphologizer", "parser", "senter", "attribute_ruler", "lemmatizer"),
    "strings",  # 140 MB of spellings; the model itself works on hashes.
)
_PERSON_LABELS = frozenset({"PERSON", "PER", "PRS", "PS", "persName"})
_MAX_VOCABULARY = 30_000
_CACHED_PASSAGES = 20_000
_CACHED_ENTITIES_EACH = 5
# The tokenizer takes quadratic time over runs of punctuation, and blobs hold no names.
_NOISE = re.compile(r"[^\w\s]{4,}+|(?<![!-~])[!-~]{48,}+")


class Model:
    def __init__(self, name: str) -> None:
        self.nlp = _load(name)
        self._reader = _reader_for(self.nlp)
        self.lexicon = Lexicon(self.nlp)
        self._known: dict[bytes, tuple[Finding, ...]] = {}

    def entities(self, passages: Iterable[str]) -> list[tuple[Finding, ...]]:
        """The entities of each short passage. Lines recur, so each is read only once."""
        keyed = [(fingerprint(passage), passage) for passage in passages]
        found = {key: self._known[key] for key, _ in keyed if key in self._known}
        new = {key: passage for key, passage in keyed if key not in found}
        if len(self._reader.vocab) > _MAX_VOCABULARY:
            self._reader = _reader_for(self.nlp)
            gc.collect()
        if not new:  # Even an empty batch is slow to set up.
            return [found[key] for key, _ in keyed]
        quiet = (_NOISE.sub(lambda noise: " " * len(noise[0]), text) for text in new.values())
        docs = self.nlp.pipe(map(self._reader.make_doc, quiet), batch_size=32)
        for key, doc in zip(new, docs, strict=True):
            found[key] = tuple(
                Finding(
                    e.start_char, e.end_char, "PERSON" if e.label_ in _PERSON_LABELS else e.label_
                )
                for e in doc.ents
            )
            if len(found[key]) <= _CACHED_ENTITIES_EACH:
                keep_recent(self._known, key, found[key], _CACHED_PASSAGES)
        return [found[key] for key, _ in keyed]


def _reader_for(nlp: Language) -> Language:
    """The model's tokenizer, with a vocabulary that can be thrown away.

    A vocabulary keeps every word that it meets, and even a memory zone frees only part of that.
    """
    config = {"nlp": {"tokenizer": nlp.config["nlp"]["tokenizer"]}}
    reader = spacy.blank(str(nlp.lang), config=config)
    reader.vocab.lookups = nlp.vocab.lookups
    reader.vocab.vectors = nlp.vocab.vectors  # This brings the model's labels along too.
    nlp.vocab.vectors.strings = nlp.vocab.strings
    rules = cast(Any, nlp.tokenizer).to_bytes(exclude=["vocab"])
    cast(Any, reader.tokenizer).from_bytes(rules, exclude=["vocab"])
    return reader


_loaded: WeakValueDictionary[str, Model] = WeakValueDictionary()


def shared_model(options: ScrubOptions) -> Model:
    """Scrubbers that differ only in their users' rules hold one model between them."""
    invalidate_caches()  # It may have been installed since this process last looked.
    name = find_model(options)
    if name is None:
        raise model_missing(options)
    model = _loaded[name] = _loaded.get(name) or Model(name)
    return model


def _load(name: str) -> Language:
    try:
        nlp = spacy.load(name if name.isidentifier() else Path(name), exclude=_NOT_NEEDED)
    except Exception as error:
        raise ModelMissing(
            f"The name model {name} cannot be loaded ({error}). Run `agentguard setup`."
        ) from None
    if not any(_PERSON_LABELS.intersection(labels) for labels in nlp.pipe_labels.values()):
        raise ModelMissing(f"{name} finds no people, so it cannot be the ner_model.")
    if nlp.has_pipe("tok2vec") and not getattr(nlp.get_pipe("tok2vec"), "listeners", True):
        nlp.remove_pipe("tok2vec")
    ops = NumpyOps(use_blis=False)  # NumPy's own products are a third faster.
    for _, component in nlp.pipeline:
        for layer in component.model.walk() if hasattr(component, "model") else ():
            layer.ops = ops
    return nlp
