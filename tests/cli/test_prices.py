import http.server
import json
import os
import re
import threading
import time
from decimal import Decimal

import pytest
from click.testing import CliRunner

from agentguard import Guard
from agentguard.cli.main import main
from agentguard.cost import price_list

MODEL = {"id": "gpt-4o", "match": {"equals": "gpt-4o"}, "prices": {"input_mtok": 7.1}}
NEWER = {
    "units": {},
    "providers": [{"id": "openai", "name": "OpenAI", "api_pattern": "none", "models": [MODEL]}],
}


def cli(*words, code=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def a_million_tokens():
    with Guard().run() as run, run.model_call("gpt-4o", "Hello", max_tokens=1) as call:
        call.record(input_tokens=1_000_000, output_tokens=0)
    return run.cost


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve this text on loopback, and give its address."""
    monkeypatch.setattr(price_list, "_saved", None)  # So that the next test gets none of ours.
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()

        def serve(text):
            if text is not None:
                (tmp_path / "list").write_text(text)
            return f"http://127.0.0.1:{site.server_port}/{'gone' if text is None else 'list'}"

        yield serve
        site.shutdown()


def test_show_gives_the_rates_their_source_and_their_date():
    shown = cli("prices", "show", "GPT-4o-2024-08-06")
    assert "Listed as gpt-4o at openai." in shown
    assert re.search(r"genai-prices [\d.]+, installed on 20\d\d-\d\d-\d\d", shown)
    assert re.search(r"standard +input +2.5 +million tokens", shown)
    assert re.search(r"standard +web searches +10 +thousand", shown)
    assert "over 272,000 tokens" in cli("prices", "show", "gpt-5.4")


def test_show_says_when_a_price_is_not_the_lists(monkeypatch, tmp_path):
    own = "[prices]\nmine = { input_per_million = 1, output_per_million = 4 }"
    (tmp_path / "agentguard.toml").write_text(own)
    mine = json.loads(cli("prices", "show", "mine", "--json"))
    assert (mine["source"], [rate["dollars"] for rate in mine["rates"]]) == ("own", [1, 4])
    assert "assumed" in cli("prices", "show", "never-heard-of")
    assert "No charge." in cli("prices", "show", "qwen3:8b", "--base-url", "http://localhost:11434")


def test_an_update_prices_later_guards_and_leaves_the_hosts_list_alone(publish):
    from genai_prices import Usage, calc_price

    assert a_million_tokens() == Decimal("2.5")
    cli("prices", "update", "--url", publish(json.dumps(NEWER)))
    assert a_million_tokens() == Decimal("7.1")
    assert "fetched on" in cli("prices", "show", "gpt-4o")
    assert calc_price(Usage(input_tokens=1_000_000), "gpt-4o").total_price == Decimal("2.5")


@pytest.mark.parametrize("text", [None, "<html>Sign in</html>", "[]", "[1]", '{"a": 1}', "[{}]"])
def test_a_failed_update_keeps_the_prices(publish, text):
    cli("prices", "update", "--url", publish(json.dumps(NEWER)))
    assert "127.0.0.1" in cli("prices", "update", "--url", publish(text), code=1)
    assert a_million_tokens() == Decimal("7.1")


def test_a_saved_list_gives_way_to_an_upgrade_or_when_it_is_damaged(publish, home, caplog):
    cli("prices", "update", "--url", publish(json.dumps(NEWER)))
    (saved,) = home.glob("prices-*")
    saved.rename(home / "prices-0.0.1.json")
    assert a_million_tokens() == Decimal("2.5")
    saved.write_text(json.dumps(NEWER)[:40])
    assert a_million_tokens() == Decimal("2.5")
    assert "is not a price list" in caplog.text


def test_doctor_warns_of_an_old_list(publish, home):
    def check():
        checks = json.loads(cli("doctor", "--json"))["checks"]
        return next(each for each in checks if each["name"] == "price list")

    cli("prices", "update", "--url", publish(json.dumps(NEWER)))
    assert check()["status"] == "ok"
    os.utime(next(home.glob("prices-*")), (time.time() - 100.5 * 86_400,) * 2)
    assert check()["status"] == "warning"
    assert check()["detail"].endswith("(100 days ago). Run: agentguard prices update")


@pytest.mark.parametrize("text", [None, "[]"])
def test_a_failed_update_shows_no_secret(publish, text):
    url = publish(text)
    for given in (f"{url}?token=hunter2", url.replace("//", "//me:hunter2@")):
        said = cli("prices", "update", "--url", given, code=1)
        assert "hunter2" not in said[said.index("Error: ") :]  # Before that is the server's log.
