"""Hosts that share a store send one alert for a budget."""

from concurrent.futures import ThreadPoolExecutor

from agentguard import Guard
from agentguard.export.incidents import Incidents
from tests.support.errands import overspend
from tests.support.receiver import Receiver


def test_hosts_with_homes_of_their_own_alert_once(fleet, tmp_path):
    with Receiver() as hook:
        for host in ("a", "b", "c"):
            guard = Guard(home=tmp_path / host, daily_budget=0.01, webhook=hook.url)
            assert overspend(guard).trip.reason == "budget"
            assert guard.flush(20)
    assert len(hook.requests) == 1


def test_of_hosts_that_claim_an_incident_at_once_one_gets_it(fleet):
    location = Guard().settings.location
    hosts = [Incidents(location) for _ in range(4)]
    assert all(host.claim(f"earlier {number}") for number, host in enumerate(hosts))
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda host: host.claim("spent"), hosts)) == 1
