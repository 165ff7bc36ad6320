"""Structure, placeholders, users' rules and limits."""

import ast
import json
import logging
import re
import socket
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentguard.privacy import placeholders as memory
from agentguard.privacy import scrubber as scrubbing
from agentguard.privacy.decoding import Decoded
from agentguard.privacy.options import CUT_MARK, ModelMissing, ScrubOptions, parse_recognizers
from agentguard.privacy.scrubber import Placeholders, Scrubber
from agentguard.runtime.errors import UserError
from tests.support.scrubbing import scrub, scrubber

RECORD = {
    "customer": {"name": "Zoë Müller", "phone": 4155550132, "dob": "1980-05-04"},
    "note": 'She wrote:\n"charge it"\n4111111111111111',
    "kk@example.com": [4111111111111111, 12.5, None, True],
    "apiKey": 'sword"fish',
    "passwords": ["tuna", "cod"],
    "env": [{"name": "DB_PASSWORD", "value": "haddock"}],
    "order_id": 88412345,
}
SCRUBBED = {
    "customer": {"name": "<PERSON_1>", "phone": "<PHONE_1>", "dob": "<BIRTH_DATE_1>"},
    "note": 'She wrote:\n"charge it"\n<CARD_1>',
    "<EMAIL_1>": ["<CARD_1>", 12.5, None, True],
    "apiKey": "<SECRET_1>",
    "passwords": ["<SECRET_2>", "<SECRET_3>"],
    "env": [{"name": "DB_PASSWORD", "value": "<SECRET_4>"}],
    "order_id": 88412345,
}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def test_keys_numbers_and_nested_values_are_scrubbed_in_a_copy():
    original = json.dumps(RECORD)
    assert scrub(RECORD) == SCRUBBED
    assert json.dumps(RECORD) == original


@pytest.mark.parametrize("indent", [None, 2])
def test_serialised_json_gives_the_same_and_stays_valid(indent):
    assert json.loads(scrub(json.dumps(RECORD, indent=indent))) == SCRUBBED


@pytest.mark.parametrize(
    "write",
    [
        repr,
        ascii,
        lambda v: json.dumps(json.dumps(v)),
        lambda v: repr(json.dumps(v, ensure_ascii=False).encode()),
    ],
)
def test_reprs_and_json_within_json_leak_nothing(write):
    result = scrub(write(RECORD))
    assert not re.search("Zo|ller|0132|1980|4111|kk@|[^s]sword|fish|tuna|cod|haddock", result)
    assert "88412345" in result


@pytest.mark.parametrize("write", [lambda value: value, repr, json.dumps, compact])
def test_a_sheet_is_read_under_the_titles_in_its_first_row(write):
    def sheet(*passwords):
        return {"values": [["id", "password"], *(["7", password] for password in passwords)]}

    assert scrub(write(sheet("cod", "tuna"))) == write(sheet("<SECRET_1>", "<SECRET_2>"))


@pytest.mark.parametrize("write", [lambda value: value, repr, json.dumps, compact])
def test_pairs_and_rows_are_read_under_their_keys(write):
    def result(key, ssn, password):
        return {
            "headers": [["Accept", "text/plain"], ["X-Api-Key", key]],
            "columns": ["id", "ssn", "password"],
            "rows": [[1, ssn, password], [2, None, password]],
        }

    given, expected = (
        result("tuna", "078051120", "cod"),
        result("<SECRET_1>", "<SSN_1>", "<SECRET_2>"),
    )
    assert scrub(write(given)) == write(expected)


def test_a_repr_stays_a_repr():
    assert ast.literal_eval(scrub(ascii(["Dear Zoë,\nhello"]))) == ["Dear <PERSON_1>,\nhello"]


def test_all_under_a_telling_key_is_secret():
    value = {"credentials": {"type": "basic", "parts": ["tuna"]}}
    assert scrub(value) == {"credentials": {"type": "basic", "parts": ["<SECRET_1>"]}}
    assert json.loads(scrub(json.dumps(value))) == scrub(value)


@pytest.mark.parametrize("write", [repr, json.dumps])
def test_a_secret_that_is_itself_serialised_goes(write):
    value = {"SecretString": write({"stripe": "tuna4cod"}), "Version": 3}
    assert scrub(value) == {"SecretString": "<SECRET_1>", "Version": 3}
    assert json.loads(scrub(json.dumps(value))) == scrub(value)
    assert ast.literal_eval(scrub(repr(value))) == scrub(value)


@pytest.mark.parametrize("template", ["{password}", "{{ vault.db }}", "{config['db']}"])
def test_a_template_is_no_secret(template):
    assert scrub({"password": template}) == {"password": template}


@pytest.mark.parametrize("name", ["Name", "Key"])
def test_a_named_value_is_read_under_its_name_when_both_have_capitals(name):
    result = scrub({name: "/prod/DB_PASSWORD", "Value": "tuna"})
    assert result == {name: "/prod/DB_PASSWORD", "Value": "<SECRET_1>"}


def test_keys_that_share_a_placeholder_keep_both_entries():
    assert sorted(scrub({"kk@example.com": 1, "KK@example.com": 2}).values()) == [1, 2]


def test_other_objects_are_scrubbed_as_text():
    value = (b"kk@example.com", ValueError("kk@example.com"), "\ud800 kk@example.com")
    assert scrub(value) == ("<EMAIL_1>", "<EMAIL_1>", "\ud800 <EMAIL_1>")


def test_a_value_that_holds_itself_is_refused():
    value = []
    value.append(value)
    with pytest.raises(UserError, match="holds itself"):
        scrub(value)


def test_a_value_keeps_its_placeholder_within_a_run_only():
    run = Placeholders()
    assert scrub("a@example.com 415-555-0132", run) == "<EMAIL_1> <PHONE_1>"
    assert (
        scrub("b@example.com A@example.com (415) 555 0132", run) == "<EMAIL_2> <EMAIL_1> <PHONE_1>"
    )
    assert scrub("b@example.com") == "<EMAIL_1>"


def test_scrubbing_again_changes_nothing():
    assert scrub(SCRUBBED) == SCRUBBED
    assert scrub(json.dumps(SCRUBBED)) == json.dumps(SCRUBBED)


def test_a_run_remembers_a_bounded_number_of_values_and_never_reuses_a_number():
    run, count = Placeholders(), 2 * memory.MAX_REMEMBERED
    issued = {run.of("EMAIL", f"{n}@example.com") for n in range(count)}
    assert len(issued) == count
    assert len(run) <= memory.MAX_REMEMBERED
    assert Placeholders({"EMAIL": 7}).of("EMAIL", "a@example.com") == "<EMAIL_8>"


@pytest.mark.parametrize("secret", ["4111 1111 1111 1111", "postgres://app:swordfish@db"])
def test_a_cut_is_marked_and_leaves_no_half_of_a_secret(secret, monkeypatch):
    monkeypatch.setattr(scrubbing, "MAX_FIELD_CHARS", 100)
    monkeypatch.setattr(scrubbing, "READ_CHARS", 200)
    for inside in range(len(secret)):
        text = " " * (100 - inside) + secret + " and more" * 50
        result = scrub(text)
        assert result.endswith(CUT_MARK)
        assert not re.search("4|:s|more", result)
    assert scrubber().scrub(text, Placeholders(), cut=False).endswith(" and more" * 50)


def test_users_add_patterns_and_words():
    rules = parse_recognizers(
        {
            "badge": r"badge (?P<value>\d+)",
            "PROJECT": ["Blue bird", "C++ II"],
            "T": re.compile("t-\\d", re.I),
        }
    )
    result = scrub("é badge 12 on BLUE\nBIRD, T-1, not blue birds", recognizers=rules)
    assert result == "é badge <BADGE_1> on <PROJECT_1>, <T_1>, not blue birds"
    options = ScrubOptions(recognizers=rules, allow=("a",))
    assert ScrubOptions.from_json(options.to_json()) == options


@pytest.mark.parametrize("write", [str, json.dumps])
@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (["Blue\u2013bird"], "Blue\u2013bird"),
        (["\uff38\uff19"], "\uff38\uff19"),
        (["caf\xe9 noir"], "cafe\u0301 noir"),
        (["cafe\u0301 noir"], "caf\xe9 noir"),
        ("emp\u2013\\d+", "emp\u201312"),
        ("社員\uff08[\uff10-\uff19]+\uff09", "社員\uff08\uff11\uff12\uff09"),
    ],
)
def test_a_rule_finds_the_characters_that_the_scrubber_reads_as_others(rule, text, write):
    result = scrub(write(f"see {text} now"), recognizers=parse_recognizers({"X": rule}))
    assert result == write("see <X_1> now")


def test_rules_may_be_a_list_of_tables():
    listed = '[{"name": "a", "pattern": "x+"}, {"name": "b", "words": ["y"]}]'
    assert parse_recognizers(listed) == parse_recognizers({"a": "x+", "b": ["y"]})


def test_a_pattern_that_is_too_slow_is_an_error_and_never_skipped():
    with pytest.raises(UserError, match="X in scrub_recognizers is too slow"):
        scrub("a " * 100_000, recognizers=parse_recognizers({"X": ".*b|a"}))


def test_a_pattern_that_would_backtrack_for_ever_still_finds_its_match():
    rules = parse_recognizers({"X": "(a+)+b"})
    assert scrub("a" * 5000 + " aab", recognizers=rules).endswith("a <X_1>")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"X": "(?<=a)b"}, "look-around"),
        ({"X": "\bword"}, "backspace"),
        ({"X": []}, "empty"),
        ([{"name": "X", "regex": "a"}], "either a pattern"),
        ({"X": 3}, "pattern or a list"),
        ({"no good": "a"}, "cannot name"),
        ("X=a", "JSON"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_recognizers(value)


def test_an_allowed_word_is_kept_but_not_a_larger_value_that_holds_it():
    text = "Ask Alexa or help@example.com, not Alexa Kowalski or alexa@example.com"
    result = scrub(text, allow=("alexa", "help@example.com"))
    assert result == "Ask Alexa or help@example.com, not <PERSON_1> or <EMAIL_1>"


def test_scrubbers_with_different_rules_share_one_model():
    first, second = scrubber(), scrubber(ScrubOptions(allow=("x",)))
    assert first._analyzer.names._model is second._analyzer.names._model


def test_the_model_forgets_the_words_it_has_met_and_reads_as_before(monkeypatch):
    model = scrubber()._analyzer.names._model
    text = "Ann Lee can't fly to Paris with Zorblatt."
    monkeypatch.setattr("agentguard.privacy.model._MAX_VOCABULARY", 0)
    (found,) = model.entities([text])
    model.entities([])
    assert "Zorblatt" not in model._reader.vocab.strings
    assert "Zorblatt" not in model.nlp.vocab.strings
    assert list(found) == [(e.start_char, e.end_char, e.label_) for e in model.nlp(text).ents]


@pytest.mark.parametrize("options", [ScrubOptions("no_such_model"), ScrubOptions(language="fi")])
def test_a_missing_model_names_the_command(options):
    with pytest.raises(ModelMissing, match="agentguard setup"):
        Scrubber(options)


def test_a_model_in_a_folder_and_another_language(tmp_path):
    import spacy

    nlp = spacy.blank("de")
    nlp.to_disk(tmp_path / "blank")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "PER", "pattern": "Wendelin"}])
    nlp.to_disk(tmp_path / "model")
    result = scrub(
        "Die Rechnung geht an Wendelin, w@example.de",
        ner_model=str(tmp_path / "model"),
        language="de",
    )
    assert result == "Die Rechnung geht an <PERSON_1>, <EMAIL_1>"
    with pytest.raises(ModelMissing, match="finds no people"):
        Scrubber(ScrubOptions(str(tmp_path / "blank")))


def test_nothing_reaches_a_logger_or_the_network(caplog, monkeypatch):
    attempts = []

    def refuse(*address, **_):
        # An earlier test's ledger may still be probing for a Redis that is gone.
        if not threading.current_thread().name.startswith("agentguard-"):
            attempts.append(address)
        raise ConnectionRefusedError

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    for name in (None, "presidio-analyzer", "presidio-anonymizer", "spacy"):
        caplog.set_level(logging.DEBUG, name)
    scrubber()
    Scrubber(ScrubOptions()).scrub([RECORD, "12345678Z"], Placeholders())
    assert not attempts
    assert not re.search("Müller|4155550132|4111111|kk@|fish|12345678Z", caplog.text)


PIECES = st.sampled_from(
    [
        *"\\\"'%&;:=@.-,( \n1aZé\u0301\u200b\ud800",
        "\\n",
        "\\u00e9",
        "%C3%A9",
        "%ff",
        "&amp;",
        "password",
        "name",
        "Anna",
        "Dr",
        "Street",
        "[",
        "{",
        "+44",
        "4111",
    ]
)


@settings(max_examples=300)
@given(st.lists(PIECES, max_size=25).map("".join))
def test_any_text_is_handled_and_an_address_after_it_is_removed(noise):
    decoded = Decoded(noise + "z")
    assert decoded.original_offset(len(decoded.text)) == len(noise) + 1
    assert "kk@example.com" not in scrub(noise + " kk@example.com")
