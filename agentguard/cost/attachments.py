"""The most tokens that an image, a sound or a file is likely to be billed as."""

import base64
import math
import re
import struct

from agentguard.engine.messages import Attachment

_HEAD_BYTES = 192 * 1024  # A JPEG's size comes after its EXIF block and thumbnail.
_UNSEEN_FILE_TOKENS = 10_000
_TOKENS_PER_PAGE = 4_600  # A dense page's text, and its picture.
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_PDF_BYTES_PER_PAGE = 20_000

# OpenAI's tokens for an image, and for each of its 512-pixel tiles.
_TILED = re.compile(r"gpt-4o|gpt-4-|gpt-4\.[15](?!-mini|-nano)|\bo[13]\b")
_TILE_TOKENS = 85, 170
_MINI_TILE_TOKENS = 2833, 5667


def attachment_tokens(attachment: Attachment, model: str) -> int:
    if attachment.kind == "image":
        size = _image_size(_content(attachment.data, _HEAD_BYTES))
        return _image_tokens(size, attachment.detail, model.lower())
    content = _content(attachment.data, len(attachment.data))
    if not content:
        return _UNSEEN_FILE_TOKENS
    if attachment.kind == "audio":
        # 32 tokens a second, at up to seven times the price of text.
        bytes_per_second = 16_000 if content.startswith(b"RIFF") else 4_000
        return math.ceil(len(content) / bytes_per_second * 32 * 7)
    if content.startswith(b"%PDF"):
        pages = len(_PDF_PAGE.findall(content))  # None show if its objects are compressed.
        return (pages or math.ceil(len(content) / _PDF_BYTES_PER_PAGE)) * _TOKENS_PER_PAGE
    is_text = b"\0" not in content[:1024]
    return math.ceil(len(content) / (2 if is_text else 100))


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
