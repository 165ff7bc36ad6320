"""Conversations that went well, as the chat JSONL that OpenAI's fine-tuning takes."""

import itertools
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import orjson
from msgspec.structs import replace

from agentguard.db.location import Location
from agentguard.engine.messages import Message, PromptChange
from agentguard.export.examples import Example, example_of
from agentguard.payloads.files import FILE_MARK
from agentguard.payloads.texts import Texts
from agentguard.payloads.transcript import RunText
from agentguard.privacy.options import CUT_MARK
from agentguard.runtime import faults
from agentguard.runtime.errors import UserError
from agentguard.settings.values import MAX_TTL_SECONDS
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store

_CUT, _FILE = CUT_MARK.strip().encode(), FILE_MARK.encode()


def write_finetune(location: Location, file: Path) -> int:
    """Write one line for each conversation, and count them. With none, `file` is left alone."""
    # The draft is renamed into place, which would replace a pipe or a device.
    if str(file) == "-" or (file.exists() and not file.is_file()):
        raise UserError(f"{file} is not a file. Give the name of one, such as train.jsonl.")
    lines = _lines(location)
    if (first := next(lines, None)) is None:
        return 0
    try:
        target = file.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".agentguard-") as folder:
            draft, written = Path(folder, "draft"), 0
            draft.touch(0o600)
            with draft.open("wb") as out:
                for line in itertools.chain([first], lines):
                    out.write(line)
                    written += 1
            draft.replace(target)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {faults.describe(error)}.") from None
    return written


def _lines(location: Location) -> Iterator[bytes]:
    store, texts = Store(location), Texts(location)
    recent = RunFilter.of(outcome="ok", since=timedelta(seconds=MAX_TTL_SECONDS))
    for run_id in store.run_ids(recent):
        run = store.run(run_id)
        if run.trip is None and run.succeeded and (text := texts.read(run_id)).complete:
            spans = store.trace(run_id).spans
            if any(span.outcome == "refused" for span in spans):  # It would teach the loop.
                continue
            answered = [span.id for span in spans if span.kind == "model" and span.outcome == "ok"]
            for span_id in _last_turns(text, answered):
                line = orjson.dumps(example := _example(text, span_id))
                if example and _CUT not in line and _FILE not in line:
                    yield line + b"\n"


def _last_turns(text: RunText, span_ids: list[int]) -> list[int]:
    """The model calls that no later prompt holds whole: one for each agent's conversation."""
    continued = set()
    for span_id in span_ids:
        change = text.value(span_id, "input")
        # A retry comes between a call and the one that continues it, and adds nothing.
        while isinstance(change, PromptChange) and change.base_id is not None:
            base = text.value(change.base_id, "input")
            if not isinstance(base, PromptChange) or change.kept != base.earlier + len(base.added):
                break
            if change.added:
                if change.added[0].role == "assistant":
                    continued.add(change.base_id)
                break
            change = base
    return [span_id for span_id in span_ids if span_id not in continued]


def _example(text: RunText, span_id: int) -> Example | None:
    prompt, reply = text.conversation(span_id), text.value(span_id, "output")
    if prompt is None or prompt.missing or not prompt.messages or not isinstance(reply, Message):
        return None
    # A reply that was cut comes back in later prompts with nothing to show it.
    outputs = (text.value(earlier, "output") for earlier in text.spans if earlier < span_id)
    cut = {each.text for each in outputs if isinstance(each, Message) and each.failed} - {""}
    history = [replace(each, failed=each.text in cut) for each in prompt.messages]
    return example_of([*history, reply], prompt.tools)
