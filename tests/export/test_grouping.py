"""Many runs that trip alike, as when a queue retries a job."""

from contextlib import suppress

from agentguard import CircuitBreakerException, Guard
from agentguard.engine.records import RunRecord
from agentguard.engine.trips import Trip
from agentguard.export import alerts, grouping
from agentguard.export.grouping import Groups
from tests.export.test_alerts import KEY, script
from tests.support.receiver import Receiver
from tests.support.worker import eventually


def loop(guard, name="job", tool="fetch"):
    with suppress(CircuitBreakerException), guard.run(name) as run:
        while True:
            with run.tool(tool):
                pass


def test_like_trips_alert_once_and_on_trip_hears_them_all():
    heard = []
    with Receiver() as hook:
        for _ in range(10):
            loop(guard := Guard(webhook=hook.url, on_trip=heard.append))
            assert guard.flush()
        loop(guard, tool="search")
        loop(guard, name="other")
        loop(Guard(webhook=hook.url, max_steps=1))
        assert guard.flush()
    facts = [post["agentguard"] for post in hook.json]
    assert [(each["reason"], each["tool"], each["run_name"]) for each in facts] == [
        ("repeat", "fetch", "job"),
        ("repeat", "search", "job"),
        ("repeat", "fetch", "other"),
        ("max_steps", None, "job"),
    ]
    assert len(heard) == 12


def test_a_summary_comes_for_each_period_with_trips_and_a_quiet_one_ends_the_group():
    groups, run = Groups(), RunRecord("id", "job", {}, 0)
    trip = Trip("id", "repeat", "Stopped.", "fetch", 3, 3, 0)
    assert [groups.hold(run, trip, now) for now in (0, 1, 2)] == [False, True, True]
    assert groups.summaries(299) == []
    assert [each.runs for each in groups.summaries(300)] == [2]
    assert groups.hold(run, trip, 301)
    assert [each.runs for each in groups.summaries(600)] == [1]
    assert groups.summaries(900) == []
    assert not groups.hold(run, trip, 901)


def test_a_summary_is_sent_with_no_later_trip_and_joins_the_first_incident(monkeypatch):
    monkeypatch.setattr(alerts, "_LOOK_SECONDS", 0.01)
    with Receiver(202) as pager:
        guard = Guard(pagerduty_key=KEY, pagerduty_url=pager.url)
        for _ in range(4):
            loop(guard)
        assert guard.flush()
        (channel,) = guard.policy.sinks[-1]._channels
        for group in channel._groups._groups.values():
            group.due -= grouping.SUMMARY_SECONDS
        eventually(lambda: len(pager.requests) == 2)
    first, summary = pager.json
    assert summary["payload"]["summary"].startswith("3 more runs tripped in the same way")
    assert summary["dedup_key"] == first["dedup_key"]
    assert summary["payload"]["custom_details"]["alert_id"] != first["dedup_key"]


def test_what_is_held_is_summarised_at_exit():
    code = """
from tests.support.errands import runaway
for _ in range(5):
    runaway(Guard(webhook=sys.argv[1]))
"""
    with Receiver() as hook:
        assert script(code, hook.url).communicate() == ("", "")
    assert sorted(post["agentguard"]["runs"] for post in hook.json) == [1, 4]
