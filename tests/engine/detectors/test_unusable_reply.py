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
