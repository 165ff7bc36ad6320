"""A prompt is kept as a change to the one before, and reads back whole."""

from hypothesis import given
from hypothesis import strategies as st

from agentguard.payloads.transcript import RunText, Text
from agentguard.providers.requests import ModelRequest
from agentguard.providers.wire import read_message
from agentguard.tracking.prompts import read_prompt


def prompts(histories):
    base = None
    for span_id, history in enumerate(histories):
        base = read_prompt(ModelRequest("gpt-4o", history, read_message), base, lambda _: None)
        base.span_id = span_id
        yield base


@given(st.lists(st.lists(st.sampled_from(["a", "bb", "ccc", "é"]), max_size=8), max_size=6))
def test_any_series_of_prompts_reads_back(histories):
    made = list(prompts(histories))
    stored = RunText("stored", {p.span_id: {"input": Text("stored", p.change)} for p in made})
    for prompt, history in zip(made, histories, strict=True):
        assert [message.text for message in stored.conversation(prompt.span_id).messages] == history
        assert prompt.total.size == len("".join(history).encode())


@given(st.lists(st.tuples(st.integers(0, 9), st.lists(st.sampled_from("ab"), max_size=2))))
def test_prompts_that_branch_from_any_earlier_one_read_back(growth):
    made, histories = list(prompts([["go"]])), [["go"]]
    for place, more in growth:
        base = place % len(made)
        histories.append(histories[base] + more)
        request = ModelRequest("gpt-4o", histories[-1], read_message)
        made.append(read_prompt(request, made[base], lambda _: None))
        made[-1].span_id = len(made) - 1
        assert [message.text for message in made[-1].change.added] == more
    stored = RunText("stored", {p.span_id: {"input": Text("stored", p.change)} for p in made})
    for span_id, history in enumerate(histories):
        assert [message.text for message in stored.conversation(span_id).messages] == history


def test_trimming_and_a_new_system_prompt_add_only_what_is_new():
    history = [{"role": "user", "content": f"Message {n}"} for n in range(100)]
    windows = [[f"It is {n} o'clock.", *history[n : n + 50]] for n in range(50)]
    assert [len(prompt.change.added) for prompt in prompts(windows)] == [51, *[2] * 49]


def test_a_history_that_is_rebuilt_at_each_turn_adds_only_what_is_new():
    rebuilt = [
        [f"It is {n}.", *({"role": "user", "content": str(m)} for m in range(n))] for n in range(9)
    ]
    assert [len(prompt.change.added) for prompt in prompts(rebuilt)] == [1, *[2] * 8]
