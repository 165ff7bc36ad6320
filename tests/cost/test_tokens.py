import base64
import hashlib
import http.server
import io
import json
import random
import socket
import threading
import uuid

import pytest
import tiktoken
from PIL import Image

from agentguard.cost import tokens, vocabularies
from agentguard.engine.messages import Attachment
from agentguard.runtime.errors import UserError
from tests.support.money import eventually

_chance = random.Random(1)
PROSE = "The quick brown fox jumps over the lazy dog, and then it files a report. " * 400


@pytest.fixture
def unloaded(monkeypatch):
    """As in a new process that has no network."""
    for name in ("_loaded", "_loaders", "_homes"):
        monkeypatch.setattr(vocabularies, name, {})
    monkeypatch.setattr("tiktoken.registry.ENCODINGS", {})
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("it used the network"))


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(vocabularies, "find_spec", lambda _: None)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "empty"))


def test_each_openai_model_is_counted_with_its_own_vocabulary():
    text = "お誕生日おめでとう"
    assert [tokens.count(text, model) for model in ("gpt-4", "gpt-4o", "gpt-4.1")] == [9, 8, 8]


def test_only_other_makers_models_get_a_margin():
    assert {tokens.margin(model) for model in ("gpt-5", "o3-mini", "openai/gpt-4o")} == {1}
    assert min(map(tokens.margin, ["gemini-2.5-pro", "olmo2"])) >= 1.5
    assert tokens.margin("claude-sonnet-4-5") == 1.35


def test_a_long_text_counts_as_it_would_whole():
    whole = vocabularies.encoding("o200k_base", wait=True).encode_ordinary(PROSE)
    assert tokens.count(PROSE, "gpt-4o") == len(whole)


def test_text_that_breaks_tiktoken_is_counted():
    for text in (" " * 1_000_000, "<|endoftext|>", "\ud800 lone"):
        assert 0 < tokens.count(text, "gpt-4o") <= len(text)


@pytest.mark.parametrize(
    "text",
    [
        PROSE,
        base64.b64encode(_chance.randbytes(3000)).decode(),
        " ".join(str(uuid.UUID(int=_chance.getrandbits(128))) for _ in range(99)),
        json.dumps([{"id": n, "price": _chance.random()} for n in range(200)]),
        json.dumps([_chance.randrange(10) for _ in range(300)]),
        "请把昨天的会议记录整理成三点。" * 30,
    ],
    ids=["prose", "base64", "ids", "json", "digits", "chinese"],
)
def test_the_estimate_without_a_vocabulary_errs_high(text):
    assert 1 <= tokens.estimate(text) / tokens.count(text, "gpt-4o") < 3


async def test_an_event_loop_gets_the_estimate_while_the_vocabulary_loads(unloaded):
    assert tokens.count(PROSE, "gpt-4") == tokens.estimate(PROSE)
    eventually(lambda: tokens.count("hello world", "gpt-4") == 2)


async def test_a_vocabulary_that_the_host_has_loaded_is_used_at_once(unloaded, home, monkeypatch):
    vocabularies.cache_vocabularies(home)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(home / "vocabularies"))
    hosts = tiktoken.get_encoding("cl100k_base")
    assert tokens.count(PROSE, "gpt-4") == len(hosts.encode(PROSE))


def test_a_missing_vocabulary_is_never_downloaded(unloaded, bare_machine, home, caplog):
    vocabularies.look_in(home)
    assert tokens.count(PROSE, "gpt-4o") == tokens.estimate(PROSE)
    assert "agentguard setup" in caplog.text
    assert "missing" in vocabularies.vocabulary_status(home)


def test_vocabularies_kept_in_home_are_enough(unloaded, home, request):
    vocabularies.cache_vocabularies(home)
    request.getfixturevalue("bare_machine")
    vocabularies.look_in(home)
    assert tokens.count("hello world", "gpt-4") == 2
    assert vocabularies.vocabulary_status(home).endswith(str(home / "vocabularies"))


def test_a_download_is_kept_only_if_it_is_whole(bare_machine, home, tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}/ranks"
        source = vocabularies._Source(url, hashlib.sha256(b"whole").hexdigest())
        monkeypatch.setattr(vocabularies, "_source", lambda _: source)
        with pytest.raises(UserError, match="Could not download"):
            vocabularies.cache_vocabularies(home)
        (tmp_path / "ranks").write_bytes(b"who")
        with pytest.raises(UserError, match="checksum"):
            vocabularies.cache_vocabularies(home)
        (tmp_path / "ranks").write_bytes(b"whole")
        vocabularies.cache_vocabularies(home)
        site.shutdown()
    assert [path.read_bytes() for path in (home / "vocabularies").iterdir()] == [b"whole"]


def picture(width, height, kind):
    saved = io.BytesIO()
    Image.new("L", (width, height)).save(saved, kind)
    return f"data:image/{kind};base64,{base64.b64encode(saved.getvalue()).decode()}"


@pytest.mark.parametrize(
    ("data", "detail", "model", "expected"),
    [
        (picture(1024, 1024, "png"), None, "gpt-4o", 85 + 4 * 170),
        (picture(2048, 4096, "jpeg"), "high", "gpt-4o", 85 + 6 * 170),
        (picture(1024, 1024, "png"), None, "gpt-4o-mini", 2833 + 4 * 5667),
        (picture(1000, 1000, "jpeg"), None, "claude-sonnet-4-5", 1334),
        ("https://example.com/cat.png", "low", "gpt-4o", 85),
        ("https://example.com/cat.png", None, "gpt-4o", 85 + 8 * 170),
        ("not an image é", None, "claude-sonnet-4-5", 4800),
        (b"\xff\xd8\xff", None, "gpt-4o", 85 + 8 * 170),
    ],
    ids=range(8),
)
def test_an_image_counts_by_its_size_or_as_the_largest(data, detail, model, expected):
    assert tokens.attachment_tokens(Attachment("image", data, detail), model) == expected


def test_a_pdf_counts_by_its_pages():
    saved, page = io.BytesIO(), Image.new("1", (10, 10))
    page.save(saved, "pdf", save_all=True, append_images=[page, page])
    for data in (saved.getvalue(), base64.b64encode(saved.getvalue()).decode()):
        assert tokens.attachment_tokens(Attachment("file", data), "gpt-4o") == 3 * 4600


def test_a_vast_text_is_sampled_and_errs_a_little_high(monkeypatch):
    text = (PROSE + "お誕生日おめでとう" * 2000 + str(list(range(3000)))) * 16
    exact = tokens.count(text, "gpt-4o")
    monkeypatch.setattr(tokens, "MOST_COUNTED", len(text) // 2)
    assert exact < tokens.count(text, "gpt-4o") < exact * 1.1
