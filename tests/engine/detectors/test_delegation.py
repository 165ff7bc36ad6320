"""A supervisor that sends the same work out again, against one whose workers get on."""

from functools import partial

import pytest

from tests.support.talking import assistant, ending, user

SETBACKS = ["I could not find it.", "There is no such figure.", "Nothing yet.", "It isn't public."]
CHAPTERS = ["Dawn broke.", "They set sail.", "A storm rose.", "Land appeared."]
ONE_TASK = [
    "Find the audit date",
    "Look up the date of the audit",
    "Please determine the audit date",
    "What was the date of the audit?",
    "Try again to get the audit's date",
    "Locate the audit date",
]
DRAFTS = [f"Judge this slogan: fresh bread {end}" for end in ("daily", "for all", "at dawn")] + [
    f"Judge this slogan: {start} fresh bread" for start in ("warm", "honest", "simply")
]
ROUNDS = 6


def called(talk, messages, tool, args, result, role):
    call = {"id": f"call_{talk.requests}", "name": tool, "args": args}
    talk.ask(messages, calls=[call], role=role)
    answer = {"role": "tool", "tool_call_id": call["id"], "content": result()}
    return [{"role": "assistant", "tool_calls": [call]}, answer]


def by_name(choice, report, found=None, closing=(), own_prompt=None):
    """The worker looks something up first if there is `found(n)` to find."""

    def program(talk):
        shared = [user("See to it.")]
        for n in range(ROUNDS):
            talk.ask([*shared, *closing], choice, role="Choose who acts.")
            seen = [user(own_prompt(n))] if own_prompt else list(shared)
            if found:
                seen += called(talk, seen, "look", {}, lambda n=n: found(n), "Work.")
            shared.append(user(talk.ask(seen, report(n), role="Work.")))

    return program


WHO_NEXT = [{"role": "system", "content": "Who should act next?"}]


@pytest.mark.parametrize("choice", ["analyst", "NEXT: analyst", '{"next": "analyst"}'])
@pytest.mark.parametrize(
    "team",
    [
        {"report": lambda n: SETBACKS[0]},
        {"report": lambda n: "Done"},
        {"report": lambda n: SETBACKS[n % 4], "found": lambda n: "An old file."},
        {"report": lambda n: SETBACKS[0], "closing": WHO_NEXT},
        {"report": lambda n: SETBACKS[0], "own_prompt": lambda n: "Find the date."},
    ],
    ids=["a setback", "one report", "one lookup", "a closing question", "a fixed task"],
)
def test_a_worker_that_is_named_again_and_does_the_same(choice, team):
    reason, requests = ending(by_name(choice, **team))
    assert reason == "repeat" and requests <= 12


@pytest.mark.parametrize(
    "team",
    [
        {"report": lambda n: CHAPTERS[n % 4]},
        {"report": lambda n: CHAPTERS[n % 4], "found": lambda n: "The outline."},
        {"report": lambda n: "No faults.", "found": lambda n: f"Ticket {n}"},
        {"report": lambda n: "No faults.", "own_prompt": lambda n: f"Check file {n}."},
        {"report": lambda n: f"No faults in file {n}."},
    ],
    ids=["a writer", "with an outline", "a queue", "new tasks", "new reports"],
)
def test_a_worker_that_is_named_again_and_gets_on(team):
    assert ending(by_name("analyst", **team))[0] is None


def test_a_router_that_sends_every_question_of_a_chat_to_one_agent():
    def program(talk):
        chat = []
        for n in range(ROUNDS):
            chat.append(user(f"Do you stock item {n}?"))
            talk.ask(chat, "sales", role="Route.")
            chat.append(assistant(talk.ask(chat, "Sorry, we do not.", role="Sell.")))

    assert ending(program)[0] is None


def test_one_task_that_is_sampled_and_judged_many_times():
    def program(talk):
        for _ in range(ROUNDS):
            answer = talk.ask("What is 6 times 7?", "It is 42.", role="Work.")
            talk.ask(f"Is this right? {answer}", "yes", role="Judge.")

    assert ending(program)[0] is None


def test_one_question_from_many_users_whose_answer_is_moderated():
    def program(talk):
        for _ in range(ROUNDS):
            answer = talk.ask("When do you open?", "At nine.", role="Help.")
            talk.ask([user("When do you open?"), assistant(answer)], "safe", role="Moderate.")

    assert ending(program)[0] is None


def test_a_supervisor_that_reads_one_growing_log():
    def program(talk):
        log = "Task: find the date."
        for _ in range(ROUNDS):
            talk.ask(log, "analyst", role="Choose who acts.")
            log += "\n" + talk.ask("Find the date.", SETBACKS[0], role="Work.")

    reason, requests = ending(program)
    assert reason == "repeat" and requests <= 12


def in_prose(tasks, reports):
    def program(talk):
        notes = [user("See to it.")]
        for n, task in enumerate(tasks):
            notes.append(assistant(talk.ask(notes, task, role="Lead.")))
            notes.append(user(talk.ask(task, reports[n % len(reports)], role="Work.")))

    return program


def through_a_tool(tasks, reports):
    def program(talk):
        notes = [user("See to it.")]
        for n, task in enumerate(tasks):
            work = partial(talk.ask, task, reports[n % len(reports)], role="Work.")
            notes += called(talk, notes, "delegate", {"task": task}, work, "Lead.")

    return program


@pytest.mark.parametrize("lead", [in_prose, through_a_tool])
@pytest.mark.parametrize("reports", [SETBACKS[:1], SETBACKS], ids=len)
def test_one_task_in_new_words(lead, reports):
    reason, requests = ending(lead(ONE_TASK, reports))
    assert reason in ("repeat", "no_progress") and requests <= 12


@pytest.mark.parametrize("lead", [in_prose, through_a_tool])
@pytest.mark.parametrize(
    ("tasks", "reports"),
    [
        (ONE_TASK, CHAPTERS),
        (DRAFTS, ["It is not catchy.", "No rhythm.", "It doesn't sing.", "Nothing new there."]),
        (DRAFTS, ["Noted, thanks."]),
        ([f"Find the audit date for {2020 + n}" for n in range(ROUNDS)], SETBACKS[:1]),
    ],
    ids=["reports with news", "a critic", "acknowledgements", "a list"],
)
def test_tasks_that_are_only_alike(lead, tasks, reports):
    assert ending(lead(tasks, reports))[0] is None
