import pytest

from agentguard.engine.rules import LoopLimits, ToolRule, parse_tools


def test_a_table_gives_the_same_rule_as_the_object():
    table = {"search": {"fee": "$0.005", "ignore": ["b", "a"], "polls": True}}
    rule = ToolRule(fee=0.005, ignore={"a", "b"}, polls=True)
    assert parse_tools(table) == parse_tools({"search": rule}) == {"search": rule}
    assert hash(parse_tools(table)["search"]) == hash(rule)
    assert rule.fee_nanos == 5_000_000


def test_one_name_to_ignore_is_not_read_as_its_letters():
    assert ToolRule(ignore="request_id").ignore == ("request_id",)


@pytest.mark.parametrize(
    ("tools", "named"),
    [
        ({"job": {"poll": True}}, "job: unknown key 'poll'"),
        ({"job": {"polls": "false"}}, "job: polls"),
        ({"job": {"max_repeats": 1}}, "job: max_repeats"),
        ({"job": {"max_cycles": True}}, "job: max_cycles"),
        ({"job": {"fee": -1}}, "job: fee"),
        ({"job": {"ignore": [1]}}, "job: ignore"),
        ({"job": {"is_error": "yes"}}, "job: is_error"),
        ({"job": True}, "job: expected a ToolRule"),
        ({len: ToolRule()}, "tool's name"),
        (["job"], "tool names and their rules"),
    ],
)
def test_a_bad_rule_is_named(tools, named):
    with pytest.raises(ValueError, match=named):
        parse_tools(tools)


def test_a_limit_that_would_refuse_every_call_is_refused():
    with pytest.raises(ValueError, match="max_repeats"):
        LoopLimits(max_repeats=1)
