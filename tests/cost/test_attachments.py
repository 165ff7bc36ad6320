import base64
import io
import struct
import wave
import zlib

import pytest

from agentguard.cost.attachments import attachment_tokens
from agentguard.engine.messages import Attachment
from agentguard.providers.gemini import GenerateContent
from agentguard.providers.wire import read_content

PAGES = b"<< /Type /Page >>\n" * 40
PACKED = b"<< /Type /ObjStm /N 40 /Filter /FlateDecode >>\nstream\n%bendstream" % zlib.compress(
    PAGES
)
MINUTE = 60 * 32


def wav(channels, rate):
    with wave.open(saved := io.BytesIO(), "wb") as file:
        file.setparams((channels, 1, rate, 0, "NONE", ""))
        file.writeframes(bytes(channels * rate * 60))
    return saved.getvalue()


def mp4(track):
    header = struct.pack(">I4s12xII", 108, b"mvhd", 600, 600 * 60)
    return b"\0\0\0\x10ftypisom" + header + b"hdlr" + bytes(8) + track


RECORDINGS = {
    "telephone": wav(1, 8_000),
    "studio": wav(2, 48_000),
    "flac": b"fLaC" + bytes(14) + struct.pack(">Q", 16_000 << 44 | 16_000 * 60),
    "opus": b"OggS" + bytes(24) + b"OpusHead" + b"OggS\0\4" + struct.pack("<Q", 48_000 * 60),
    "m4a": mp4(b"soun"),
    "mp3 at 320 and then 32 kbit/s": b"ID3\4\0\0\0\0\1\0"
    + bytes(128)
    + b"\xff\xfb\xe4".ljust(960, b"\0") * 1250
    + b"\xff\xfb\x14".ljust(96, b"\0") * 1250,
}


@pytest.mark.parametrize("objects", [PAGES, PACKED], ids=["plain", "compressed"])
@pytest.mark.parametrize(
    ("model", "page"),
    [("gemini-2.5-pro", 258), ("gemini-3-pro-preview", 1120), ("claude-sonnet-4-5", 4600)],
)
def test_a_page_counts_as_its_model_bills_it(objects, model, page):
    assert attachment_tokens(Attachment("file", b"%PDF-1.5\n" + objects), model) == 40 * page


@pytest.mark.parametrize("kind", ["audio", "file"])
@pytest.mark.parametrize("data", RECORDINGS.values(), ids=RECORDINGS)
def test_a_sound_counts_by_its_length(data, kind):
    sound = Attachment(kind, base64.b64encode(data).decode())
    assert MINUTE <= attachment_tokens(sound, "gemini-2.5-pro") <= MINUTE + 32


def test_a_sound_counts_for_more_where_it_is_dearer_than_text():
    assert attachment_tokens(Attachment("audio", mp4(b"soun")), "gemini-2.0-flash") == 7 * MINUTE


@pytest.mark.parametrize("data", RECORDINGS.values(), ids=RECORDINGS)
def test_a_recording_that_is_cut_short_still_counts(data):
    for end in range(1, 160):
        assert attachment_tokens(Attachment("audio", data[:end]), "gemini-2.5-pro") > 0


@pytest.mark.parametrize(("watching", "frames"), [({}, 60), ({"fps": 5}, 300)])
def test_a_video_counts_by_the_frames_that_gemini_takes(watching, frames):
    part = {
        "inlineData": {"mimeType": "video/mp4", "data": mp4(b"vide")},
        "videoMetadata": watching,
    }
    request = GenerateContent().read_request("", {"contents": [{"parts": [part]}]})
    [video] = request.convert(request.sources[0]).attachments
    assert attachment_tokens(video, "gemini-2.5-pro") == frames * 280 + MINUTE


@pytest.mark.parametrize("name", ["document_url", "video_url", "audio_url", "hologram"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_block_that_holds_a_file_is_not_text(name, nested):
    url = "data:application/pdf;base64,JVBERi0x"
    read = read_content("user", [{"type": name, name: {"url": url} if nested else url}])
    assert (read.text, [each.data for each in read.attachments]) == ("", [url])
