import pytest

from agentguard.engine.detectors.stream import StreamDetector
from agentguard.engine.rules import LoopLimits

SENTENCE = "I will now check the file again. "
PARAGRAPH = " ".join(f"Point {letter * 3} needs a closer look." for letter in "abcdefghijklmnop")


def cut_at(text, piece=300, **limits):
    stream = StreamDetector(LoopLimits(**limits))
    for start in range(0, len(text), piece):
        if verdict := stream.feed(text[start : start + piece]):
            assert verdict.reason == "no_progress"
            return start + piece
    return None


@pytest.mark.parametrize("unit", [SENTENCE, "the ", "我会再检查一次。"])
def test_repeated_prose_is_cut_within_about_two_thousand_characters(unit):
    assert cut_at("Here is my plan. " + unit * 2000) <= 2400


def test_a_repeated_paragraph_is_cut_after_about_nine_copies():
    assert 9 * len(PARAGRAPH) <= cut_at(PARAGRAPH * 100) <= 11 * len(PARAGRAPH)


@pytest.mark.parametrize("unit", ["\n", "0, ", "| none | none |\n"])
def test_repeated_data_is_cut_much_later(unit):
    assert 16_000 <= cut_at(unit * 20_000) <= 17_000


def test_the_size_of_the_pieces_makes_no_difference():
    text = SENTENCE * 200
    exact = cut_at(text, piece=1)
    assert cut_at(text[:exact], piece=exact) == exact
    assert cut_at(text[: exact - 1], piece=7) is None


@pytest.mark.parametrize(
    "row",
    [
        "| {} | in stock | 9.99 |\n",
        "{}. The same long remark as on the line above.\n",
        '{{"n": {}}},',
    ],
)
def test_a_long_table_or_list_passes(row):
    assert cut_at("".join(map(row.format, range(5000)))) is None


def test_a_refrain_between_verses_passes():
    assert cut_at("".join(f"Verse {n}. " + SENTENCE * 8 for n in range(100))) is None


def test_the_rule_can_be_lifted():
    assert cut_at(SENTENCE * 2000, max_no_progress=None) is None


def test_white_space_is_cut_whatever_its_pattern():
    padding = "".join("\n" + " " * (n * n % 97) + "\t" * (n % 89) for n in range(400))
    assert 16_000 <= cut_at('{"total":' + padding) <= 17_000
    assert cut_at(padding[:15_000] + "1" + padding[:15_000]) is None
