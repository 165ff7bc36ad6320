from types import SimpleNamespace

import pytest

from agentguard.dashboard.sorting import Sort


@pytest.mark.parametrize(("reverse", "expected"), [(False, "cadfbe"), (True, "fadcbe")])
def test_the_first_rows_of_a_stream_are_those_of_the_whole_table(reverse, expected):
    values = {"a": 2, "b": None, "c": 3, "d": 2, "e": None, "f": -1}
    rows = [SimpleNamespace(name=name, p95=p95) for name, p95 in values.items()]
    sort = Sort(None, "sort", "p95", reverse, ("name",))
    for most in (None, 2, 5):
        assert "".join(row.name for row in sort.apply(iter(rows), most)) == expected[:most]
