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


def lookup(argument, answer):
    messages = [
        Message("user", "I am <PERSON_1>."),
        asking(("c", "find", {"who": argument})),
        result("c", "<PHONE_1>"),
        Message("assistant", answer),
    ]
    return example_of(messages, [{"name": "find", "description": "Mails <EMAIL_1>."}])


@pytest.mark.parametrize(
    ("argument", "weight"),
    [("<PERSON_1_LAST>", None), ("<EMAIL_1>", None), ("<PERSON_11>", 0), ("<PHONE_1>", 0)],
)
def test_a_call_is_taught_only_with_placeholders_that_the_model_was_given(argument, weight):
    messages = lookup(argument, "We will ring <PHONE_1>.")["messages"]
    assert [each.get("weight") for each in messages] == [None, weight, None, None]


def test_an_answer_that_invents_a_placeholder_is_no_example():
    assert lookup("<PERSON_1>", "Ask <PERSON_2>.") is None
