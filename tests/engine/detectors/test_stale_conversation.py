import itertools

import pytest

from agentguard.engine.rules import ToolRule
from tests.support.talking import assistant, ending, user

PHRASES = ["On it.", "Nothing to add.", "That is all.", "Understood."]


def nudged(replies, window=1000):
    def program(talk):
        messages = [user("Tidy the repository.")]
        for reply in itertools.islice(itertools.cycle(replies), 100):
            messages += [assistant(talk.ask(messages[-window:], reply)), user("Continue.")]

    return program


def test_the_same_reply_to_the_same_nudge_is_stopped():
    assert ending(nudged(PHRASES[:1])) == ("no_progress", 18)
    assert ending(nudged(PHRASES[:1]), max_no_progress=None) == (None, 100)


@pytest.mark.parametrize("window", [1000, 5])
def test_stock_phrases_in_turn_are_stopped(window):
    assert ending(nudged(PHRASES, window)) == ("no_progress", 21)


def test_a_nudge_that_gets_new_replies_passes():
    assert ending(nudged([f"Part {n}." for n in range(100)])) == (None, 100)


def test_a_new_picture_is_a_new_line():
    def watch_a_camera(talk):
        messages = []
        for n in range(30):
            picture = {"type": "image_url", "image_url": {"url": f"https://example.com/{n}.png"}}
            messages.append(user([{"type": "text", "text": "Anyone there?"}, picture]))
            messages.append(assistant(talk.ask(messages, "No.")))

    assert ending(watch_a_camera) == (None, 30)


def test_a_vote_passes():
    assert ending(lambda talk: [talk.ask("2 + 2?", "4") for _ in range(60)]) == (None, 60)


def reads(order):
    def program(talk):
        messages = [user("Find the bug.")]
        for number, path in enumerate(order):
            call = {"id": f"call_{number}", "name": f"read_{path}", "args": {}}
            talk.ask(messages, calls=[call])
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"In {path}"})

    return program


def test_calls_and_results_that_were_all_seen_before_are_stopped():
    assert ending(reads([n % 25 for n in range(140)])) == ("no_progress", 69)


def test_a_poll_keeps_its_own_limit():
    rule = ToolRule(polls=True, max_repeats=90)
    assert ending(reads("a" * 140), tools={"read_a": rule}) == ("repeat", 90)


def exchange(replies, wrap=str, roles=("Sell.", "Buy.")):
    def program(talk):
        text = "Hello."
        for role, reply in zip(itertools.cycle(roles), replies):
            text = wrap(talk.ask(text, reply, role=role))

    return program


@pytest.mark.parametrize(
    ("program", "requests"),
    [
        (exchange(["Thanks!", "Thank you too."] * 50), 6),
        (exchange(["Thanks!"] * 100), 5),
        (exchange(PHRASES * 25), 8),
        (exchange(["Thanks!", "Bye."] * 50, "They said: {}\nAnswer.".format, [None]), 6),
    ],
    ids=["two phrases", "one phrase", "four phrases", "quoted, with no roles"],
)
def test_agents_that_thank_each_other_are_stopped(program, requests):
    assert ending(program) == ("cycle", requests)


def test_agents_that_answer_each_other_in_new_words_are_one_line_of_work():
    assert ending(exchange(f"I offer {n}." for n in range(99)), max_steps=30) == ("max_steps", 30)


def test_many_users_whose_word_is_echoed_pass():
    assert (
        ending(lambda talk: [talk.ask("OK", "OK", role="Translate.") for _ in range(40)])[0] is None
    )


def one_growing_text(reply):
    def program(talk):
        transcript = "User: Hello.\nAI:"
        for n in range(100):
            transcript += f" {talk.ask(transcript, reply(n))}\nUser: Go on.\nAI:"

    return program


def a_group_with_named_speakers(reply):
    def program(talk):
        messages = [user("Hello.")]
        for n in range(100):
            speaker = "ABC"[n % 3]
            messages.append(user(f"{speaker}: {talk.ask(messages, reply(n), role=speaker)}"))

    return program


@pytest.mark.parametrize(
    ("transcript", "reason", "within"),
    [(one_growing_text, "no_progress", 20), (a_group_with_named_speakers, "cycle", 12)],
)
def test_a_transcript_that_the_program_writes_is_a_conversation(transcript, reason, within):
    stopped_for, requests = ending(transcript(lambda n: "Thank you all."))
    assert stopped_for == reason and requests <= within
    assert ending(transcript(lambda n: f"Point {n}.")) == (None, 100)
    assert ending(transcript(lambda n: f"Point {n}."), max_steps=30) == ("max_steps", 30)


@pytest.mark.parametrize("template", ["They said: {}", 'You heard "{}" ' + "Be kind. " * 20])
def test_one_line_is_a_ping_pong_however_it_is_quoted(template):
    assert ending(exchange(["Many thanks, goodbye."] * 50, template.format)) == ("cycle", 7)


def test_a_panel_that_agrees_with_a_draft_is_no_ping_pong():
    def program(talk):
        draft = talk.ask("What is 6 times 7?", "It is 42.")
        for n in range(30):
            talk.ask(f"Correct this: {draft}", draft, role=f"You are judge {n // 3}.")

    assert ending(program) == (None, 31)


@pytest.mark.parametrize("label", ["spam", "Looks good."])
def test_two_judges_whose_template_lists_their_verdict_do_not_answer_each_other(label):
    def program(talk):
        for n in range(40):
            prompt = f"Read message {n // 2} with care. Then say '{label}' or give your reasons."
            talk.ask(prompt, label, role=["Be strict.", "Be kind."][n % 2])

    assert ending(program, max_steps=5) == (None, 40)
