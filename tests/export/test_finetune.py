import json
import os
from pathlib import Path

import pytest

from agentguard.engine.messages import Attachment, Message, PromptChange, ToolCall
from agentguard.export.finetune import write_finetune
from agentguard.payloads.texts import Entry, Texts
from agentguard.privacy.options import CUT_MARK
from agentguard.runtime.errors import UserError
from agentguard.store.recorder import recorder_for
from tests.support.records import Script
from tests.support.texts import entry

PARAMETERS = {"type": "object", "properties": {"order": {"type": "integer"}}}
FUNCTION = {"name": "find", "description": "Finds.", "parameters": PARAMETERS}
TOOL = {"type": "function", "function": FUNCTION}
ASKING = Message("assistant", "", [ToolCall("c1", "find", {"order": 7})])


def turn(home, script, change, reply, outcome="ok"):
    span, run = script.model(outcome=outcome).id, script.run.id
    Texts(home).write([entry(run, span, "input", change)])
    if reply:
        Texts(home).write([entry(run, span, "output", reply)])
    return span


def chat(home, script=None, *, question=None, asking=ASKING, tools=(TOOL,), retry=False):
    script = script or Script(recorder_for(home))
    question = question or Message("user", "Where is 7?")
    first = turn(home, script, PromptChange(None, 0, [question], tools), asking)
    change = PromptChange(first, 1, [asking, Message("tool", "Sent.", call_id="c1")], None)
    if retry:
        change = PromptChange(turn(home, script, change, None, "error"), 3, [], None)
    turn(home, script, change, Message("assistant", "It was sent."))
    script.end()
    return script


@pytest.fixture
def export(home, tmp_path):
    def export(file=tmp_path / "sets" / "train.jsonl"):
        assert recorder_for(home).flush(10)
        count = write_finetune(home, file)
        lines = file.read_bytes().splitlines() if count else []
        assert len(lines) == count
        return [json.loads(line) for line in lines]

    return export


@pytest.mark.parametrize("retry", [False, True])
def test_a_run_is_one_conversation_with_its_tools(home, export, retry):
    chat(home, retry=retry)
    call = {"name": "find", "arguments": '{"order":7}'}
    messages = [
        {"role": "user", "content": "Where is 7?"},
        {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": call}]},
        {"role": "tool", "content": "Sent.", "tool_call_id": "c1"},
        {"role": "assistant", "content": "It was sent."},
    ]
    assert export() == [{"messages": messages, "tools": [TOOL]}]


def test_each_agent_of_a_run_is_a_conversation(home, export):
    chat(home, chat(home), question=Message("user", "And 8?"))
    assert [each["messages"][0]["content"] for each in export()] == ["Where is 7?", "And 8?"]


@pytest.mark.parametrize(
    "schema",
    [
        {"name": "find", "description": "Finds.", "input_schema": PARAMETERS},
        {"type": "function", **FUNCTION},
        {"name": "find", "description": "Finds.", "parameters_json_schema": PARAMETERS},
        {
            "name": "find",
            "description": "Finds.",
            "parameters": {
                "type": "OBJECT",
                "title": None,
                "properties": {"order": {"type": "INTEGER", "enum": None}},
            },
        },
        {
            "toolSpec": {
                "name": "find",
                "description": "Finds.",
                "inputSchema": {"json": PARAMETERS},
            }
        },
    ],
    ids=["anthropic", "responses", "gemini json", "gemini", "bedrock"],
)
def test_other_providers_schemas_take_openais_form(home, export, schema):
    chat(home, tools=[schema, {"type": "web_search_20250305", "name": "web_search"}])
    assert export()[0]["tools"] == [TOOL]


def test_a_mistake_that_the_agent_recovered_from_is_not_taught(home, export):
    chat(home, asking=Message("assistant", "", [ToolCall("c1", "fnid", {}, known=False)]))
    assert [each.get("weight") for each in export()[0]["messages"]] == [None, 0, None, None]


def test_runs_that_failed_or_lack_text_are_left_out_and_the_old_file_stays(home, export, tmp_path):
    chat(home).trip()
    chat(home).trip(enforced=False)
    chat(home).end("error")
    looped = Script(recorder_for(home))
    looped.tool("find", outcome="refused")
    chat(home, looped)
    marked = chat(home)
    marked.run.success = False
    marked.end()
    Texts(home).erase([chat(home).run.id])
    Texts(home).write([Entry(chat(home).run.id, 9, "output", 2**62, reason="overload")])
    chat(home, question=Message("user", "long" + CUT_MARK))
    chat(home, question=Message("user", "What is this?", attachments=[Attachment("image")]))
    (old := tmp_path / "old.jsonl").write_text("earlier work")
    assert export(old) == []
    assert old.read_text() == "earlier work"


def test_a_place_that_cannot_be_written_is_named(home, export, tmp_path):
    chat(home)
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Cannot write"):
        export(tmp_path / "file" / "train.jsonl")


def test_damaged_text_is_named(home, export):
    chat(home)
    path = home / "texts.db"
    path.write_bytes(path.read_bytes().replace(b"It was", bytes(6)))
    with pytest.raises(UserError, match=r"texts\.db is damaged"):
        export()


def test_damaged_pages_are_named(home, export):
    chat(home)
    whole = (path := home / "texts.db").read_bytes()
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"?"))
    with pytest.raises(UserError, match=r"texts\.db is damaged"):
        export()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="makes a named pipe")
@pytest.mark.parametrize("name", ["-", "pipe"])
def test_a_stream_is_refused_and_not_replaced_by_a_file(home, export, tmp_path, monkeypatch, name):
    chat(home)
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with pytest.raises(UserError, match="is not a file"):
        export(Path(name))
    assert not Path(name).is_file()


def test_a_reply_that_was_cut_is_only_context_for_a_later_one(home, export):
    script, question = Script(recorder_for(home)), Message("user", "Count.")
    cut = Message("assistant", "One, tw", failed=True)
    first = turn(home, script, PromptChange(None, 0, [question], ()), cut)
    added = [Message("assistant", cut.text), Message("user", "Again.")]
    turn(home, script, PromptChange(first, 1, added, None), Message("assistant", "One, two."))
    turn(home, script, PromptChange(None, 0, [question], ()), cut)
    script.end()
    [example] = export()
    assert [each.get("weight") for each in example["messages"]] == [None, 0, None, None]
