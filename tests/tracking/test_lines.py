"""What adds up to `max_steps`, and what does not."""

import pytest

from tests.support.talking import assistant, ending, user

EXAMPLES = [user("I love it."), assistant("good"), user("It broke."), assistant("bad")]


def look_up_and_ask(talk, n):
    with talk.run.tool("look_up", {"row": n}):
        pass
    talk.ask(f"Row {n}", "good")


def two_turns(talk, n):
    first = [user(f"Row {n}")]
    talk.ask([*first, assistant(talk.ask(first, "Sure.")), user("Go on.")], "Done.")


def in_a_span(talk, n):
    with talk.run.span("row", kind="agent"):
        talk.work(f"Row {n}", 3)


ROWS = {
    "one request": lambda talk, n: talk.ask(f"Row {n}", f"Answer {n}"),
    "a label that the prompt names": lambda talk, n: talk.ask(f"good or bad? Row {n}", "good"),
    "a label that an example has": lambda talk, n: talk.ask([*EXAMPLES, user(f"Row {n}")], "bad"),
    "a digit": lambda talk, n: talk.ask(f"Row {n}", "1"),
    "a lookup first": look_up_and_ask,
    "two turns": two_turns,
    "an agent": lambda talk, n: talk.work(f"Row {n}", 4),
    "an agent in a span": in_a_span,
}


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_independent_rows_do_not_add_up(row):
    assert ending(lambda talk: [row(talk, n) for n in range(25)], max_steps=5)[0] is None


def test_rows_that_all_use_one_plan_do_not_add_up():
    def program(talk):
        plan = talk.ask("Make a plan.", "Sort by date, then by name.")
        for n in range(25):
            talk.ask(f"{plan} Row {n}", f"Answer {n}")

    assert ending(program, max_steps=5) == (None, 26)


def growing_list(talk):
    messages = [user("Write.")]
    for n in range(25):
        messages += [assistant(talk.ask(messages, f"Part {n}")), user(f"More than {n}.")]


def growing_text(talk):
    text = "Solve it."
    for n in range(25):
        text += f"\n{talk.ask(text, 'Action: look')}\nObservation: {n}"


def with_asides(talk):
    messages = [user("Go.")]
    for n in range(25):
        call = {"id": f"call_{n}", "name": "read", "args": {"page": n}}
        talk.ask(messages, calls=[call])
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Page {n}"})
        talk.ask(f"Is page {n} safe?", "Yes.")


def only_tools(talk):
    for n in range(25):
        with talk.run.tool("read", {"page": n}):
            talk.ask(f"Sum up page {n}", f"Summary {n}")


LINES = {
    "a conversation": (growing_list, 9),
    "a prompt that grows": (growing_text, 9),
    "an agent": (lambda talk: talk.work("Go.", 25), 9),
    "an agent with other requests between its turns": (with_asides, 18),
    "one task again": (lambda talk: [talk.ask("A poem.", f"Poem {n}") for n in range(25)], 9),
    "one agent again": (lambda talk: [talk.work("Go.", 2) for _ in range(25)], 9),
    "calls that no model proposed": (only_tools, 8),
}


@pytest.mark.parametrize(("line", "requests"), LINES.values(), ids=LINES)
def test_one_line_of_work_adds_up(line, requests):
    assert ending(line, max_steps=9) == ("max_steps", requests)


def test_sub_agents_that_have_finished_do_not_add_up():
    def lead(talk):
        tasks = iter(range(17))
        talk.work("Lead.", 18, lambda: talk.work(f"Part {next(tasks)}", 18))

    assert ending(lead) == (None, 18 * 18)


def test_sub_agents_that_keep_spawning_are_stopped_though_each_line_is_short():
    def spawn(talk, depth=0):
        task = f"Part {talk.requests}"
        talk.work(task, 4 if depth < 7 else 1, lambda: spawn(talk, depth + 1))

    reason, requests = ending(spawn, max_steps=30)
    assert reason == "max_steps"
    assert 30 < requests <= 60


def test_a_little_recursion_in_each_of_many_tasks_passes():
    def spawn(talk, steps):
        talk.work(f"Part {talk.requests}", steps[0], lambda: spawn(talk, steps[1:]))

    assert ending(lambda talk: spawn(talk, [12, 3, 3, 1]), max_steps=20)[0] is None
