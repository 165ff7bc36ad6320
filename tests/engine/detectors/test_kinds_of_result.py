"""Results as real services word them, in a loop whose tools the guard never sees run."""

import json

import pytest

from tests.support.talking import ending, user

PHRASINGS = ["refund policy", "policy on refunds", "what is the refund policy", "refunds policy?"]
REPORTS = ["No figure was given.", "The filing omits it.", "It is secret.", "Ask their auditor."]


def agent(tool, args, result, calls=12):
    """`args(n)` and `result(talk, n)` make call n. Results are seen only in the next prompt."""

    def program(talk):
        messages = [user("See to it.")]
        for n in range(calls):
            call = {"id": f"call_{n}", "name": tool, "args": args(n)}
            talk.ask(messages, calls=[call])
            got = result(talk, n)
            text = got if isinstance(got, str) else json.dumps(got)
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})

    return program


def asking_again(result):
    return agent("get_job", lambda n: {"job": 7}, result)


@pytest.mark.parametrize(
    "result",
    [
        {"StackStatus": "CREATE_IN_PROGRESS"},
        {"name": "operations/7", "done": False},
        {"state": "STARTED"},
        {"status": "validating", "errors": None},
        {"job_status": "running", "log": "step " * 200},
        {"status": "running", "steps": [{"status": "completed"}]},
        {"processed": 120, "total": 500},
        "Still rendering.",
        "You are number 4 in the queue",
    ],
    ids=lambda result: ascii(result)[:30],
)
def test_a_job_under_way_is_waited_for(result):
    assert ending(asking_again(lambda talk, n: result)) == (None, 12)


@pytest.mark.parametrize(
    "result",
    [
        {"StackStatus": "CREATE_COMPLETE"},
        {"name": "operations/7", "done": True},
        {"status": "failed", "steps": [{"status": "pending"}]},
        {"processed": 500, "total": 500},
        [{"title": "Buy milk", "done": False}],
    ],
    ids=lambda result: ascii(result)[:30],
)
def test_a_job_that_is_over_is_not(result):
    assert ending(asking_again(lambda talk, n: result)) == ("repeat", 3)


def test_the_next_page_of_a_table_of_numbers_is_new_content():
    def page(first):
        return "\n".join(f"{row},{row * 1.5}" for row in range(first, first + 30))

    assert ending(asking_again(lambda talk, n: page(30 * n))) == (None, 12)
    assert ending(asking_again(lambda talk, n: page(n))) == ("repeat", 3)


@pytest.mark.parametrize("result", [{"count": 0}, "No relevant information is available."])
def test_a_reworded_search_is_stopped_however_it_says_that_it_found_nothing(result):
    search = agent("search", lambda n: {"q": PHRASINGS[n % 4] + "?" * n}, lambda talk, n: result)
    assert ending(search) == ("no_progress", 5)


@pytest.mark.parametrize(("tool", "end"), [("click", ("repeat", 5)), ("add_note", (None, 12))])
def test_the_description_of_a_gesture_is_only_a_remark(tool, end):
    def args(n):
        return {"element": 3, "description": "abcdefghijkl"[n] * 5}

    assert ending(agent(tool, args, lambda talk, n: "Done")) == end


def test_a_sub_agents_new_words_do_not_excuse_the_same_delegation():
    def delegate(talk, n):
        return "It says: " + talk.ask("Find the revenue.", REPORTS[n % 4], role="Research.")

    assert ending(asking_again(delegate)) == ("repeat", 5)
