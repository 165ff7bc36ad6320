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
        "<Thought>Be brief.</Thought>Five days.",
        "[THINK]Be brief.[/THINK]Five days.",
        "Be brief.[/THINK]Five days.",
        "◁think▷Be brief.◁/think▷Five days.",
        "<|channel>thought\nBe brief.<channel|>Five days.",
        "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Five days.<|END_RESPONSE|>",
        "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Five days.<|return|>",
        "analysisBe brief.assistantfinalFive days.",
    ],
)
def test_thinking_within_a_reply_is_not_taught(text):
    question = Message("user", "Use <think> tags. How long?")
    example = example_of([question, Message("assistant", text)] * 2, ())
    assert [each["content"] for each in example["messages"]] == [question.text, "Five days."] * 2


@pytest.mark.parametrize("text", ["<think>Hmm", "[THINK]Hmm", "<|channel|>analysis<|message|>Hmm"])
def test_a_reply_that_never_stopped_thinking_is_no_example(text):
    assert example_of([Message("user", "Hi."), Message("assistant", text)], ()) is None


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        (["[", "1, 2]"], "[1, 2]"),
        (["<thi", "nk>Hm.", "</think>Fi", "", "ve days."], "Five days."),
        (["I looked.", "It is late."], "I looked.\n\nIt is late."),
    ],
)
def test_a_reply_in_parts_is_one_message(parts, whole):
    said = [Message("assistant", part) for part in parts]
    messages = example_of([Message("user", "Go."), *said], ())["messages"]
    assert messages[1:] == [{"role": "assistant", "content": whole}]


def test_calls_that_came_as_separate_items_keep_their_own_results():
    calls = [asking(("a", "find", {})), asking(("b", "find", {}))]
    history = [Message("user", "Go."), *calls, result("b"), result("a"), DONE]
    _, asked, *results, _ = example_of(history, ())["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == ["a", "b"]
    assert [each["tool_call_id"] for each in results] == ["b", "a"]


@pytest.mark.parametrize(
    "history",
    [
        [result("a")],
        [asking(("a", "find", {})), result("a"), result("b")],
        [asking(("a", "find", {}), ("b", "find", {})), result("a")],
        [asking(("a", "find", {})), Message("user", "Never mind.")],
    ],
)
def test_a_call_or_a_result_without_the_other_is_no_example(history):
    assert example_of([Message("user", "Go."), *history, DONE], ()) is None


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
