"""`agentguard.scrub`, `agentguard scrub` and `agentguard setup`."""

import functools
import http.server
import json
import os
import site
import subprocess
import sysconfig
import threading
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import which

import pytest
from click.testing import CliRunner

import agentguard
from agentguard.cli.main import main
from tests.support.needs import require
from tests.support.scrubbing import scrubber

MODEL = "xx_made_up_md"
VOCABULARIES = ("o200k_base", "cl100k_base")


def run(*arguments, stdin=b""):
    return CliRunner().invoke(main, arguments, input=stdin)


def test_the_function_follows_the_settings_and_serves_threads():
    scrubber()
    Path("agentguard.toml").write_text(
        "scrub_allow = ['Alexa']\n[scrub_recognizers]\nbadge = 'B-\\d+'\n"
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(agentguard.scrub, [{"say": f"Alexa, find B-{n}"} for n in range(8)])
        )
    assert results == [{"say": "Alexa, find <BADGE_1>"}] * 8


def test_the_command_changes_nothing_but_what_is_private():
    scrubber()
    result = run("scrub", stdin="\ufeffé\t\x1b[1mkk@example.com\r\n\r\nkk@example.com".encode())
    assert result.stdout_bytes.decode() == "é\t\x1b[1m<EMAIL_1>\r\n\r\n<EMAIL_1>"


def test_the_command_does_not_cut(monkeypatch):
    scrubber()
    monkeypatch.setattr("agentguard.privacy.scrubber.MAX_FIELD_CHARS", 10)
    monkeypatch.setattr("agentguard.privacy.scrubber.READ_CHARS", 20)
    Path("log").write_bytes(b"ok " * 20 + b"kk@example.com")
    assert run("scrub", "log").stdout == "ok " * 20 + "<EMAIL_1>"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused_rather_than_passed_through(encoding):
    result = run("scrub", stdin="Zoë kk@example.com".encode(encoding))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Line 1 is not UTF-8" in result.stderr


def test_input_past_the_limit_is_refused():
    result = run("scrub", stdin=b" " * (33 << 20))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "over 32 MB" in result.stderr


def test_with_no_model_nothing_is_written_and_the_command_is_named(monkeypatch):
    monkeypatch.setenv("AGENTGUARD_NER_MODEL", MODEL)
    result = run("scrub", stdin=b"kk@example.com")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "agentguard setup" in result.stderr


@pytest.fixture
def releases(tmp_path, monkeypatch):
    """spaCy's release site, on loopback. The vocabularies are those that LlamaIndex ships."""
    from spacy import about

    pytest.importorskip("llama_index")
    root, release = tmp_path / "site", f"{MODEL}-1.0"
    (root / release).mkdir(parents=True)
    minor = about.__version__.rpartition(".")[0]
    (root / "compatibility.json").write_text(json.dumps({"spacy": {minor: {MODEL: ["1.0"]}}}))
    with zipfile.ZipFile(root / release / f"{release}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{MODEL}/__init__.py", "")
        wheel.writestr(
            f"{release}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {MODEL}\nVersion: 1.0\n"
        )
        wheel.writestr(
            f"{release}.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr(f"{release}.dist-info/RECORD", "")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(about, "__download_url__", url)
        monkeypatch.setattr(about, "__compatibility__", f"{url}/compatibility.json")
        monkeypatch.setenv("AGENTGUARD_NER_MODEL", MODEL)
        for name, value in (("https_proxy", url), ("no_proxy", "127.0.0.1")):  # Nothing gets out.
            monkeypatch.setenv(name, value)
        for name in (
            "PIP_NO_INDEX",
            "PIP_DISABLE_PIP_VERSION_CHECK",
            "PIP_NO_CACHE_DIR",
            "UV_NO_CACHE",
        ):
            monkeypatch.setenv(name, "1")
        yield url
        server.shutdown()


def test_setup_installs_the_model_once_and_caches_the_vocabularies(
    releases, home, tmp_path, monkeypatch
):
    pytest.importorskip("pip")
    monkeypatch.setenv("PIP_TARGET", str(tmp_path / "packages"))
    monkeypatch.syspath_prepend(tmp_path / "packages")
    first, second = run("setup"), run("setup")
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert (tmp_path / "packages" / MODEL).is_dir()
    assert f"downloading {MODEL}" in first.stdout
    assert f"downloading {MODEL}" not in second.stdout
    assert len(list((home / "vocabularies").iterdir())) == len(VOCABULARIES)


def test_a_failed_download_says_what_to_do_and_the_rest_is_still_done(releases, home, tmp_path):
    (tmp_path / "site" / "compatibility.json").unlink()
    result = run("setup")
    assert result.exit_code == 1
    assert "AGENTGUARD_NER_MODEL" in result.stderr
    assert any((home / "vocabularies").iterdir())


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_without_pip_uv_installs_into_the_running_environment(releases, tmp_path):
    uv = which("uv", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    require(uv, "uv")
    bare = tmp_path / "bare"
    venv.create(bare, symlinks=True)
    packages = next(bare.glob("lib/*/site-packages"))
    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if entry.name != "pip":
            (borrowed / entry.name).symlink_to(entry)
    (packages / "borrowed.pth").write_text(f"{borrowed}\n{Path(agentguard.__file__).parents[1]}\n")
    program = (
        f"from spacy import about; about.__download_url__ = {releases!r}\n"
        f"about.__compatibility__ = '{releases}/compatibility.json'\n"
        "from agentguard.cli.main import main; main(['setup'])"
    )
    environment = os.environ | {
        "PATH": str(Path(uv).parent),
        "VIRTUAL_ENV": str(tmp_path / "other"),
    }
    subprocess.run([bare / "bin" / "python", "-c", program], env=environment, check=True)
    assert (packages / MODEL).is_dir()
