"""Past runs from a JSON Lines file, one run a line."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentguard.engine.actions import TurnReader
from agentguard.engine.conversations import Exchange
from agentguard.engine.messages import ToolCall
from agentguard.engine.rules import LoopLimits
from agentguard.engine.turns import Turn
from agentguard.replay.stops import PastRun
from agentguard.runtime.errors import UserError

MAX_LINE_BYTES = 64 * 2**20

_KINDS = {bool: "true or false", int: "a whole number", str: "a string", list: "a list"}


def read_runs(path: Path, limits: LoopLimits) -> Iterator[PastRun]:
    """Raises `UserError` at the first bad line. `limits` gives the rules for single tools."""
    for number, line in enumerate(_lines(path), 1):
        try:
            record = _parse(line)
            if record is not None:
                yield _run(record, number, limits)
        except _BadLine as error:
            raise UserError(f"{path}, line {number}: {error}.") from None


class _BadLine(Exception):
    pass


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while line := file.readline(MAX_LINE_BYTES + 1):
                yield line
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}.") from None


def _parse(line: bytes) -> dict[str, Any] | None:
    if len(line) > MAX_LINE_BYTES:
        raise _BadLine(f"a run may take at most {MAX_LINE_BYTES // 2**20} MB")
    try:
        text = line.decode("utf-8-sig").strip()
        if not text:
            return None
        record = json.loads(text)  # Unlike orjson, it reads all that Python's json writes.
    except UnicodeDecodeError:
        raise _BadLine("not UTF-8 text; save it as UTF-8, or as .gz if it is gzipped") from None
    except json.JSONDecodeError as error:
        where = f"{error.msg} at column {error.colno}"
        raise _BadLine(f"not valid JSON ({where}); each run must be one whole line") from None
    except (ValueError, RecursionError):
        raise _BadLine("the JSON is nested too deeply, or holds too long a number") from None
    if not isinstance(record, dict):
        raise _BadLine('expected one run a line, such as {"success": true, "steps": [...]}')
    return record


def _field(record: dict[str, Any], name: str, kind: type, *, required: bool = False) -> Any:
    value = record.get(name)
    if value is None and required:
        raise _BadLine(f'"{name}" is missing')
    if kind is int and type(value) is float and value.is_integer():
        return int(value)  # As data frames write a column that has gaps.
    if value is not None and type(value) is not kind:
        raise _BadLine(f'"{name}" must be {_KINDS[kind]}')
    return value


def _run(record: dict[str, Any], line: int, limits: LoopLimits) -> PastRun:
    agent = _Agent(limits)
    for steps in _turns(_field(record, "steps", list, required=True)):
        if agent.turns and any(step.get("asked") for step in steps):
            agent.answer_and_be_asked()
        agent.take_turn(steps)
    agent.take_turn([])
    name, turns = f"line {line}" if record.get("id") is None else str(record["id"]), agent.turns
    calls = [len(turn.actions) for turn in turns]
    return PastRun(name, _field(record, "success", bool), len(turns), turns, calls)


class _Agent:
    """Reads a file's steps as the turns of one conversation, each of them one model call."""

    def __init__(self, limits: LoopLimits) -> None:
        self.turns: list[Turn] = []
        self._reader, self._exchange = TurnReader(limits, 0), Exchange()

    def take_turn(self, steps: list[dict[str, Any]]) -> None:
        number, before = len(self.turns) + 1, self._exchange
        calls = [ToolCall("", step["tool"], step["args"]) for step in steps]
        turn = self._reader.read(calls, "", number, number)
        # A file has no answers, so each stands as a new one.
        self._exchange = Exchange(step=number, turn=turn, reply=str(number))
        self._exchange.follow(before, ())
        turn.cue = self._exchange.cue()
        for action, step in zip(turn.actions, steps, strict=True):
            if "result" in step or step.get("error"):
                self._reader.answer(action, step.get("result"), bool(step.get("error")))
        self.turns.append(turn)

    def answer_and_be_asked(self) -> None:
        self.take_turn([])
        self._reader.hear(f"Question {len(self.turns)}")


def _turns(steps: list[Any]) -> Iterator[list[dict[str, Any]]]:
    turns: dict[object, list[dict[str, Any]]] = {}
    question = 0  # A log may number the turns afresh for each question.
    for number, step in enumerate(steps, 1):
        try:
            if not isinstance(step, dict):
                raise _BadLine('expected an object with "tool" and "args"')
            _field(step, "tool", str, required=True)
            _field(step, "error", bool)
            _field(step, "asked", bool)
            turn = _field(step, "turn", int)
            # Taken as empty, misnamed arguments would make every call look like a repeat.
            if "args" not in step:
                raise _BadLine('"args" is missing; write {} for a call that has none')
        except _BadLine as error:
            raise _BadLine(f"in step {number}, {error}") from None
        question += bool(step.get("asked"))
        turns.setdefault(object() if turn is None else (question, turn), []).append(step)
    return iter(turns.values())
