import pytest

from tests.support.talking import assistant, ending, user


def answered_with(message):
    def program(talk):
        messages = [user("Give me JSON.")]
        for n in range(20):
            messages += [assistant(talk.ask(messages, f"Sure, take {n}.")), user(message.format(n))]

    return program


@pytest.mark.parametrize(
    "message",
    [
        "Your reply is not valid JSON. Try again.",
        "Error: Expecting value (char {})",
        "That did not match the schema.",
        "Please respond with JSON only.",
    ],
)
def test_a_program_that_complains_of_every_reply_is_stopped(message):
    assert ending(answered_with(message)) == ("error_streak", 6)
    assert ending(answered_with(message), max_error_streak=9) == ("error_streak", 9)


def test_a_conversation_about_errors_is_not():
    assert ending(answered_with("Error: disk {} is full")) == (None, 20)


def chat(opening, messages, reply="Here is take {}."):
    def program(talk):
        history = [user(opening)]
        for n, message in enumerate(messages):
            history += [assistant(talk.ask(history, reply.format(n))), user(message)]

    return program


@pytest.mark.parametrize(
    "message",
    [
        "Return only valid JSON.",
        "Output JSON only, no prose.",
        "Please call one of the tools.",
        "You must respond with a tool call.",
        "[ERROR] You did not use a tool in your previous response!",
        "Observation: No tool call was found.",
        "Your last reply was empty.",
        "Follow the required format.",
        "I could not parse that.",
        "Error: Expecting value: line 1 column 1 (char 0)",
    ],
)
def test_a_complaint_may_be_an_order(message):
    assert ending(chat("Go.", [message] * 10)) == ("error_streak", 6)


FIELDS = ["name", "age", "city", "email", "phone", "title", "team", "desk"]
ERRORS = [f"ValidationError: {field}: field required" for field in FIELDS]


def test_errors_that_differ_count_if_data_was_asked_for_or_given():
    assert ending(chat("Extract the person as JSON.", ERRORS)) == ("error_streak", 6)
    assert ending(chat("Who is it?", ERRORS, '{{"try": {}}}')) == ("error_streak", 6)
    assert ending(chat("Who is it?", [f"{e}. Try again." for e in ERRORS])) == ("error_streak", 6)


@pytest.mark.parametrize(
    "messages",
    [
        ERRORS,
        [f"Better. Now I see a parse error on line {n}" for n in range(8)],
        [f"What does 'invalid JSON at {n}' mean?" for n in range(8)],
        [f"SyntaxError: Unexpected token (App.jsx:{n})" for n in range(8)],
        [f"Describe the {field}. Please return valid JSON." for field in FIELDS],
        [f"Observation: {field} saved. You must call a tool." for field in FIELDS],
    ],
    ids=["pasted", "told", "asked", "from code", "a standing order", "a reminder"],
)
def test_a_persons_errors_and_standing_orders_are_no_complaints(messages):
    assert ending(chat("Help me with this app.", messages)) == (None, 8)


def test_a_retry_that_keeps_only_the_last_attempt():
    def program(talk):
        attempt = []
        for _ in range(20):
            reply = talk.ask([user("Go."), *attempt], "Sure.")
            attempt = [assistant(reply), user("Invalid JSON.")]

    assert ending(program) == ("error_streak", 6)


def test_an_order_that_was_obeyed_is_no_complaint():
    assert ending(chat("List them.", ["Return JSON."] * 8, '{{"item": {}}}')) == (None, 8)
