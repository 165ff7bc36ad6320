"""The most tokens that an image, a sound or a file is likely to be billed as."""

import base64
import math
import re
import struct
import zlib
from contextlib import suppress
from typing import Literal

from agentguard.cost.prices import PriceBook
from agentguard.engine.messages import Attachment

_HEAD_BYTES = 192 * 1024  # A JPEG's size comes after its EXIF block and thumbnail.
_UNSEEN_FILE_TOKENS = 10_000
_TOKENS_PER_PAGE = 4_600  # A dense page's text, and its picture.
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_PDF_PACKED = re.compile(rb"/ObjStm\b.{0,512}?stream\r?\n", re.DOTALL)
_MOST_UNPACKED = 32 * 1024 * 1024
_PDF_BYTES_PER_PAGE = 20_000

# Gemini bills a page or a frame as a picture: from version 3 on, by the resolution that is asked.
_EARLY_GEMINI = re.compile(r"gemini-[12]\.")
_EARLY_GEMINI_PICTURE, _GEMINI_PAGE, _GEMINI_FRAME = 258, 1_120, 280

_SOUND_PER_SECOND, _GPT_SOUND_PER_SECOND = 32, 17
_UNLISTED_AUDIO_PREMIUM = 7
_SOUND_BYTES_PER_SECOND = 4_000
# Kilobits a second by a frame's code, in MPEG 1 and in the later versions.
_MP3_RATES = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MP3_LOW_RATES = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MOVIE_HEADER = re.compile(rb"\0\0\0[\x6c\x78]mvhd")
_VIDEO_TRACK = re.compile(rb"hdlr.{8}vide", re.DOTALL)

_prices = PriceBook()

# OpenAI's tokens for an image, and for each of its 512-pixel tiles.
_TILED = re.compile(r"gpt-4o|gpt-4-|gpt-4\.[15](?!-mini|-nano)|\bo[13]\b")
_TILE_TOKENS = 85, 170
_MINI_TILE_TOKENS = 2833, 5667


def attachment_tokens(attachment: Attachment, model: str) -> int:
    model = model.lower()
    if attachment.kind == "image":
        size = _image_size(_content(attachment.data, _HEAD_BYTES))
        return _image_tokens(size, attachment.detail, model)
    content = _content(attachment.data, len(attachment.data) + 2)
    if not content:
        return _UNSEEN_FILE_TOKENS
    if content.startswith(b"%PDF"):
        return _pdf_tokens(content, model)
    seconds = _seconds(content)
    if attachment.kind == "audio" or (seconds and not _VIDEO_TRACK.search(content)):
        return _sound_tokens(seconds or len(content) / _SOUND_BYTES_PER_SECOND, model)
    if seconds and "gemini" in model:
        frames = math.ceil(seconds * attachment.frames_per_second)
        return frames * _GEMINI_FRAME + _sound_tokens(seconds, model)
    is_text = b"\0" not in content[:1024]
    return math.ceil(len(content) / (2 if is_text else 100))


def _pdf_tokens(content: bytes, model: str) -> int:
    pages, room = len(_PDF_PAGE.findall(content)), _MOST_UNPACKED
    for packed in _PDF_PACKED.split(content)[1:]:
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(packed, max(1, room))
            pages, room = pages + len(_PDF_PAGE.findall(objects)), room - len(objects)
    if not pages:  # It is encrypted.
        return math.ceil(len(content) / _PDF_BYTES_PER_PAGE) * _TOKENS_PER_PAGE
    if "gemini" in model:
        return pages * (_EARLY_GEMINI_PICTURE if _EARLY_GEMINI.search(model) else _GEMINI_PAGE)
    return pages * _TOKENS_PER_PAGE


def _sound_tokens(seconds: float, model: str) -> int:
    """In tokens of text that cost as much."""
    price = _prices.lookup(model)
    premium = _UNLISTED_AUDIO_PREMIUM if price.assumed else price.audio_premium
    per_second = _GPT_SOUND_PER_SECOND if "gpt" in model else _SOUND_PER_SECOND
    return math.ceil(math.ceil(seconds) * per_second * premium)


def _seconds(content: bytes) -> float:
    """The length of a recording in WAV, FLAC, Ogg, MP4 or MP3, or 0 if it does not say."""

    def number(at: int, size: int, order: Literal["big", "little"] = "big") -> int:
        return int.from_bytes(content[at : at + size], order)

    with suppress(ValueError, IndexError, ZeroDivisionError):
        if content[8:12] == b"WAVE":
            return len(content) / number(content.index(b"fmt ") + 16, 4, "little")
        if content.startswith(b"fLaC"):
            return number(21, 5) % 2**36 / (number(18, 3) >> 4)
        if content.startswith(b"OggS"):
            is_opus = b"OpusHead" in content[:64]
            rate = 48_000 if is_opus else number(content.index(b"\1vorbis") + 12, 4, "little")
            samples = number(content.rindex(b"OggS\0") + 6, 8, "little")
            return samples / rate if samples < 2**40 else 0
        if content[4:8] == b"ftyp" and (header := _MOVIE_HEADER.search(content)):
            at = header.start() + 4
            scale, size = (at + 24, 8) if content[at + 4] else (at + 16, 4)
            ticks = number(scale + 4, size)
            return ticks / number(scale, 4) if ticks != 256**size - 1 else 0
        return _mp3_seconds(content)
    return 0


def _mp3_seconds(content: bytes) -> float:
    """Each frame may have a rate of its own."""
    at, seconds = 0, 0.0
    if content.startswith(b"ID3"):
        at = 10 + sum(byte << 7 * place for place, byte in enumerate(content[9:5:-1]))
    while at + 4 <= len(content) and content[at] == 0xFF and content[at + 1] & 0xE6 == 0xE2:
        version, codes = content[at + 1] >> 3 & 3, content[at + 2]
        hertz = (44_100, 48_000, 32_000)[codes >> 2 & 3] // (4, 4, 2, 1)[version]
        samples, rates = (1152, _MP3_RATES) if version == 3 else (576, _MP3_LOW_RATES)
        if not (kilobits := rates[codes >> 4]):
            break
        at += samples * kilobits * 125 // hertz + (codes >> 1 & 1)
        seconds += samples / hertz
    return seconds and seconds + max(0, len(content) - at) / _SOUND_BYTES_PER_SECOND


def _content(data: str | bytes, limit: int) -> bytes:
    """The first `limit` bytes, or none if the data is elsewhere."""
    if isinstance(data, bytes):
        return data[:limit]
    start = data.find(",", 0, 256) + 1 if data.startswith("data:") else 0
    if "://" in data[start : start + 16]:
        return b""
    encoded = data[start : start + limit // 3 * 4]
    try:
        return base64.b64decode(encoded + "==", altchars=b"-_")  # Google's SDK uses these.
    except ValueError:
        return encoded.encode(errors="replace")


def _image_size(head: bytes) -> tuple[int, int] | None:
    try:
        if head.startswith(b"\x89PNG"):
            return struct.unpack_from(">II", head, 16)
        at = 2
        while head.startswith(b"\xff\xd8") and head[at] == 0xFF:
            if head[at + 1] in (0xC0, 0xC1, 0xC2):
                return struct.unpack_from(">HH", head, at + 5)
            at += 2 + struct.unpack_from(">H", head, at + 2)[0]
    except (struct.error, IndexError):
        pass
    return None


def _image_tokens(size: tuple[int, int] | None, detail: str | None, model: str) -> int:
    short, long = sorted(size) if size and all(size) else (4096, 10_922)
    if _TILED.search(model):
        base, tile = _MINI_TILE_TOKENS if "gpt-4o-mini" in model else _TILE_TOKENS
        if detail == "low":
            return base
        scale = min(1, 2048 / long, 768 / short)
        tiles = math.ceil(round(short * scale) / 512) * math.ceil(round(long * scale) / 512)
        return base + tile * max(1, tiles)
    if "claude" in model:
        return min(math.ceil(short * long / 750), 4_800)
    # Patches of 32 pixels, at the highest multiplier that OpenAI applies. Gemini has a flat rate.
    patches = min(math.ceil(short / 32) * math.ceil(long / 32), 10_000)
    most = 10_000 if detail == "original" else 3_800
    return max(min(math.ceil(patches * 2.46), most), 2_240 if "gemini" in model else 85)
