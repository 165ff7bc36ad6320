import pytest

from agentguard.engine.messages import Message, ToolCall
from agentguard.export.examples import example_of

DONE = Message("assistant", "Done.")


def asking(*calls):
    return Message("assistant", "", [ToolCall(*call) for call in calls])


def result(call_id, text="ok"):
    return Message("tool", text, call_id=call_id)


@pytest.mark.parametrize(
    "text",
    [
        "<think>\nThey sound cross.\n</think>\n\nFive days.",
        "They sound cross.</think>Five days.",
        "<thinking>Be brief.</thinking> Five <thinking>Or six?</thinking>days.",
        "<reasoning>Be brief.</reasoning>Five days.",
    ],
)
def test_thinking_within_a_reply_is_not_taught(text):
    question = Message("user", "Use <think> tags. How long?")
    example = example_of([question, Message("assistant", text)] * 2, ())
    assert [each["content"] for each in example["messages"]] == [question.text, "Five days."] * 2


def test_a_reply_that_never_stopped_thinking_is_no_example():
    assert example_of([Message("user", "Hi."), Message("assistant", "<think>Hmm")], ()) is None


@pytest.mark.parametrize(
    ("ids", "answered", "order"),
    [
        (["", "", ""], ["weather", "find", "find"], [2, 0, 1]),
        (["find", "find", "weather"], ["find", "find", "weather"], [0, 1, 2]),
        (["", "", ""], [None, None, None], [0, 1, 2]),
        (["<SECRET_1>", "<SECRET_2>", "c"], ["c", "<SECRET_2>", "<SECRET_1>"], [2, 1, 0]),
    ],
    ids=["no ids", "names as ids", "nothing to go by", "scrubbed ids"],
)
def test_each_call_has_an_id_of_its_own_that_its_result_gives(ids, answered, order):
    calls = [(id_, name, {}) for id_, name in zip(ids, ["find", "find", "weather"], strict=True)]
    turn = [asking(*calls), *map(result, answered)]
    messages = example_of([Message("user", "Go."), *turn, *turn, DONE], ())["messages"]
    made = [call["id"] for each in messages for call in each.get("tool_calls", ())]
    assert len(set(filter(None, made))) == 6
    assert [each["tool_call_id"] for each in messages if each["role"] == "tool"] == [
        made[start + index] for start in (0, 3) for index in order
    ]


@pytest.mark.parametrize(
    ("argument", "answer", "kept"),
    [
        ("<PERSON_1_LAST>", "We will ring <PHONE_1>.", True),
        ("<EMAIL_1>", "Done.", True),
        ("<PERSON_2>", "Done.", False),
        ("<PHONE_1>", "Done.", False),
        ("<PERSON_1>", "Ask <PERSON_11>.", False),
    ],
)
def test_the_model_may_only_use_placeholders_that_it_was_given(argument, answer, kept):
    schema = {"name": "find", "description": "Mails <EMAIL_1>."}
    messages = [
        Message("user", "I am <PERSON_1>."),
        asking(("c", "find", {"who": argument})),
        result("c", "<PHONE_1>"),
        Message("assistant", answer),
    ]
    assert (example_of(messages, [schema]) is not None) == kept
