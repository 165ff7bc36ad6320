import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.privacy.placeholders import Placeholders
from agentguard.privacy.spelling import PLACEHOLDER
from tests.support.scrubbing import scrub


def issued(kind, *values):
    run = Placeholders()
    return [run.of(kind, value) for value in values]


def repeats(kind, value, text):
    run = Placeholders()
    run.watch(kind, value)
    return {text[start:end] for start, end, _ in run.repeats(text)}


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("PHONE", ["(212) 555-0147", "+12125550147", "1-212-555-0147", "001 212 555 0147"]),
        ("PHONE", ["020 7946 0311", "+44 (0)20 7946 0311", "442079460311"]),
        ("PHONE", ["212 555 0147", "two one two, five five five, oh one four seven"]),
        ("BIRTH_DATE", ["2 June 1991", "1991-06-02", "June 2nd, 1991", "19910602", "02.06.1991"]),
        ("BIRTH_DATE", ["6/23/1991", "23/06/1991", "1991-06-23T00:00:00Z", "23-Jun-91"]),
        ("PERSON", ["Zoë Lindqvist", "ZOE LINDQVIST", "Lindqvist, Zoe", "Z. Lindqvist"]),
        ("PERSON", ["Zoe Lindqvist", "Zoe Anne Lindqvist"]),
        ("POSTCODE", ["SW1A 1AA", "sw1a1aa"]),
        ("GOVERNMENT_ID", ["QQ 12 34 56 C", "QQ123456C"]),
        ("ADDRESS", ["4 Mill Lane, Leeds", "4 mill lane\nLeeds"]),
    ],
)
def test_a_value_has_one_placeholder_in_every_notation(kind, values):
    for order in (values, values[::-1]):
        assert set(issued(kind, *order)) == {f"<{kind}_1>"}


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("PHONE", ["212 555 0147", "415 555 0147", "212 555 0147 x2"]),
        ("PHONE", ["+44 20 7946 0311", "+33 20 7946 0311"]),
        ("BIRTH_DATE", ["1991-06-02", "1991-02-06", "2 June 1891"]),
        ("BIRTH_DATE", ["02/06/1991", "06/02/1991"]),
        ("PERSON", ["Zoe Lindqvist", "Zack Lindqvist", "Zoe Berg", "Zack Berg"]),
        ("SECRET", ["tuna4cod", "Tuna4cod", "tuna4cod!"]),
    ],
)
def test_values_that_differ_do_not_share_one(kind, values):
    assert issued(kind, *values) == [f"<{kind}_{n + 1}>" for n in range(len(values))]


def test_a_short_form_belongs_to_only_one_value():
    numbers = ["020 7946 0311", "+44 20 7946 0311", "+33 20 7946 0311"]
    assert issued("PHONE", *numbers) == ["<PHONE_1>", "<PHONE_1>", "<PHONE_2>"]


def test_the_parts_of_a_name_have_its_number():
    assert issued("PERSON", "Ana Sofia de Lima", "ana", "Ana Sofia", "Sofia", "de Lima")[1:] == [
        f"<PERSON_1_{part}>" for part in ("FIRST", "FIRST", "MIDDLE", "LAST")
    ]


@pytest.mark.parametrize(
    ("street", "town", "postcode"),
    [("4 Mill Lane", "Leeds", "LS1 4AB"), ("90 Elm St.", "Apt 2\nTroy, NY", "12180-1234")],
)
def test_the_parts_of_an_address_have_its_number(street, town, postcode):
    run = Placeholders()
    run.of("ADDRESS", f"{street}, {town} {postcode}")
    assert run.of("ADDRESS", street) == "<ADDRESS_1_STREET>"
    assert run.of("POSTCODE", postcode) == "<ADDRESS_1_POSTCODE>"


def test_a_name_whose_parts_came_first_is_made_of_them():
    assert issued("PERSON", "Zoe", "Lindqvist", "Zoe Lindqvist", "Zack Lindqvist")[2:] == [
        "<PERSON_1> <PERSON_2>",
        "<PERSON_3> <PERSON_2>",
    ]


KINDS = st.sampled_from(["PERSON", "PHONE", "BIRTH_DATE", "ADDRESS", "CARD", "SECRET"])
PIECES = st.sampled_from(["Ann", "Lee", "may", " ", ",", "/", "0", "12", "1991", "\u0301", "٣"])


@given(st.lists(st.tuples(KINDS, st.lists(PIECES, min_size=1).map("".join))))
def test_any_value_becomes_placeholders_and_keeps_them(values):
    run = Placeholders()
    first = [run.of(*each) for each in values]
    assert all(PLACEHOLDER.fullmatch(word) for each in first for word in each.split(" "))
    assert [run.of(*each) for each in values] == first


@pytest.mark.parametrize(
    ("kind", "value", "text", "found"),
    [
        ("SECRET", "tuna4cod", "**tuna4cod**, or 密码是tuna4cod吗", {"tuna4cod"}),
        ("SECRET", "tuna4cod!", "tuna4cod! or tuna4cod", {"tuna4cod!", "tuna4cod"}),
        ("SECRET", "p@ss;w(1)rd", "try p@ss;w(1)rd now", {"p@ss;w(1)rd"}),
        ("SECRET", "blue tuna sings", "It is blue tuna sings.", {"blue tuna sings"}),
        ("SECRET", "тунец77", "пароль тунец77", {"тунец77"}),
        ("SECRET", "4821", "It is 4821.", {"4821"}),
        ("SECRET", "4821", "48210, 0.4821 and 9f1c22aa-4821-4c1e-8d11-5e0c3a7b9d42", set()),
        ("PHONE", "(212) 555-0147", "+1 212.555.0147 or 415 555 0147", {"+1 212.555.0147"}),
        ("CARD", "4111111111111111", "4111-1111-1111-1111", {"4111-1111-1111-1111"}),
        ("BIRTH_DATE", "2 June 1991", "1991-06-02T00:00, 1991-02-06", {"1991-06-02"}),
        ("BIRTH_DATE", "1991-06-02", "June 2nd, 1991, 6/2/1991", {"June 2nd, 1991", "6/2/1991"}),
    ],
)
def test_a_value_that_was_marked_once_is_found_unmarked(kind, value, text, found):
    assert repeats(kind, value, text) == found


def test_what_was_found_once_is_removed_where_nothing_marks_it():
    run, bare = Placeholders(), "see quillfeather_notes.txt and try tuna4cod"
    assert scrub(bare, run) == bare
    scrub({"name": "Anna Quillfeather", "password": "tuna4cod"}, run)
    assert scrub(bare, run) == "see <PERSON_1_LAST>_notes.txt and try <SECRET_1>"
    assert scrub("请问quillfeather在吗", run) == "请问<PERSON_1_LAST>在吗"
