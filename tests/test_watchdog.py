import pytest

from agentguard import AgentWatchdog, CircuitBreakerException, SettingsError


def test_the_third_identical_call_raises_and_so_does_every_later_one():
    watchdog = AgentWatchdog(max_consecutive_duplicates=3, max_total_steps=15)
    watchdog.inspect_action("search", {"q": "a", "threshold": 0.5})
    watchdog.inspect_action("search", {"threshold": 0.50001, "q": "a"})
    for arguments in ({"q": "a", "threshold": 0.5}, {"q": "b"}):
        with pytest.raises(CircuitBreakerException) as caught:
            watchdog.inspect_action("search", arguments)
        assert (caught.value.reason, caught.value.tool) == ("repeat", "search")


def test_the_sixteenth_step_raises(home):
    watchdog = AgentWatchdog()
    for page in range(15):
        watchdog.inspect_action("read", {"page": page})
    with pytest.raises(CircuitBreakerException) as caught:
        watchdog.inspect_action("read", {"page": 15})
    assert (caught.value.reason, caught.value.steps) == ("max_steps", 15)
    assert not home.exists()


def test_watchdogs_are_independent():
    for watchdog in [AgentWatchdog(), AgentWatchdog()] * 2:
        assert watchdog.inspect_action("search", {"q": "a"}) is None


def test_a_bad_limit_names_its_argument():
    with pytest.raises(SettingsError, match="max_total_steps"):
        AgentWatchdog(max_total_steps=-1)
