import base64
import json
import random

import pytest

from agentguard.payloads.files import FILE_MARK, without_files
from tests.support.texts import Speaker
from tests.support.worker import files_holding

BYTES = random.Random(1).randbytes(2000)
LONG = base64.b64encode(BYTES).decode()


@pytest.mark.parametrize(
    ("before", "file"),
    [
        ("", LONG),
        ("Saved:\n", base64.urlsafe_b64encode(BYTES).decode()),
        ("", base64.encodebytes(BYTES).decode().strip()),
        ("", base64.b64encode(b"%PDF-1.4" + BYTES[:60]).decode()),
        ("![chart](data:image/svg+xml;base64,", LONG[:100]),
    ],
    ids=["long", "for URLs", "in lines", "short PDF", "data URL"],
)
def test_a_file_is_taken_out_of_a_value_and_of_its_json(before, file):
    given, left = ({"parts": [f"{before}{each} (1 of 2)", 7]} for each in (file, FILE_MARK))
    assert without_files(given) == left
    assert json.loads(without_files(json.dumps(given))) == left


@pytest.mark.parametrize(
    "text", [BYTES.hex(), "GATTACA" * 500, "-" * 2000, LONG[:88]], ids=range(4)
)
def test_other_long_words_are_left_to_the_scrubber(text):
    assert without_files(text) == text


def test_a_file_in_a_tools_result_never_reaches_the_disk(warm):
    speaker = Speaker()
    speaker.say({"title": "scan", "content": LONG})
    assert speaker.stored() == [{"title": "scan", "content": FILE_MARK}]
    assert not files_holding(warm, LONG[100:140])
