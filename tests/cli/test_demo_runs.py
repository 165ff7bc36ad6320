"""The demo's runs stand in for an empty store, and never mix with real ones."""

import json

import pytest
from click.testing import CliRunner

import agentguard
from agentguard.cli.main import main
from agentguard.store.demo import NOTICE, demo_home
from agentguard.store.recorder import Recorder
from tests.support.records import Script

ON_EACH_DATABASE = True


@pytest.fixture(autouse=True)
def demo(home):
    recorder = Recorder(demo_home(home))
    script = Script(recorder, "scripted", labels={"version": "1"})
    script.step("scripted")
    script.end()
    assert recorder.flush(10)


def cli(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.mark.parametrize("command", ["runs", "show", "stats"])
def test_they_show_until_there_is_a_real_run_and_then_only_on_request(command, recorder):
    assert cli(command).stdout.startswith(NOTICE)
    as_json = cli(command, "--json")
    assert ("scripted" in str(json.loads(as_json.stdout)), as_json.stderr.strip()) == (True, NOTICE)

    script = Script(recorder, "genuine")
    script.step("genuine")
    script.end()
    assert recorder.flush(10)
    own, asked = cli(command).output, cli(command, "--demo").output
    assert ("genuine" in own, "scripted" in own) == (True, False)
    assert (NOTICE in asked, "genuine" in asked) == (True, False)


def test_python_and_a_check_in_ci_never_take_them_for_real_ones():
    assert agentguard.runs() == []
    assert cli("compare", "version=1", "version=1", "--fail-above", "20%").exit_code == 1
    assert cli("compare", "version=1", "version=1", "--demo").exit_code == 0
