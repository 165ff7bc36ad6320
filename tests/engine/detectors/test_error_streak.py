from types import SimpleNamespace

import pytest

from agentguard.engine.messages import ToolCall
from agentguard.engine.rules import LoopLimits, ToolRule
from tests.support.watching import Did, Hears, Says, Watched, each, watch

LIMIT = LoopLimits().max_error_streak


def lookups(count, result="no", failed=False):
    return [Did("lookup", {"id": n}, result, failed) for n in range(count)]


def test_no_request_follows_the_last_failed_turn():
    reason, requests, verdict = watch(lookups(20, failed=True))
    assert (reason, requests, len(verdict.span_ids)) == ("error_streak", LIMIT, LIMIT)


def test_one_call_that_works_ends_the_streak():
    bad, good = lookups(LIMIT - 1, failed=True), Did("list", {})
    assert watch([*bad, [Did("other", {}, failed=True), good], *reversed(bad[:2])]) is None


def test_parallel_failures_count_once():
    assert watch([lookups(500, failed=True)]) is None


def test_a_tool_that_does_not_exist_fails_whatever_the_framework_answers():
    assert watch([Did(f"t{n}", {}, known=False) for n in range(20)])[:2] == ("error_streak", LIMIT)


def test_a_new_question_starts_afresh():
    def question(n):
        return [Hears(f"Find {n}"), Did("lookup", {"id": n}, failed=True), Says("No luck.")]

    assert watch(each(20, question)) is None


@pytest.mark.parametrize(
    "result",
    [
        "Error: no such user",
        "ValueError: bad id\n" + "detail\n" * 500,
        "requests.exceptions.HTTPError('503')",
        "Traceback (most recent call last):\n" + "  File x\n" * 500,
        "Error executing query: no such table",
        "[2030-01-01T10:00:03Z] ERROR upstream timed out",
        "❌ Failed to connect",
        "An error occurred while reading",
        "Request failed with status 500",
        "Could not find that page.",
        "404 Not Found",
        "HTTP 503",
        '{"at": "10:00:03", "error": "quota"}',
        "{'success': False}",
        {"error": {"code": 7}},
        {"status_code": 502},
        {"status": "error"},
        [{"type": "text", "text": "Error: no such user"}],
        TimeoutError(),
        "zsh: command not found: jq",
        "/bin/sh: 1: jq: not found",
        "ls: cannot access 'logs': Permission denied",
        "'jq' is not recognized as an internal or external command",
        "Wall time: 0.1 seconds\nProcess exited with code 127\nOutput:\n" + "x\n" * 500,
        "compiling\n" * 500 + "exit status 2\n",
        {"stdout": "", "exit_code": 1},
        'near "FORM": syntax error',
        'relation "carts" does not exist\nLINE 1: select',
        "(sqlite3.OperationalError) database is locked\n[SQL: x]\n(Background)\n\n",
        "1146 (42S02): Table 'shop.carts' doesn't exist",
        "ORA-00942: table or view does not exist",
        "UNIQUE constraint failed: users.id",
        "Server error '503 Service Unavailable' for url 'https://example.com'",
        "<urlopen error [Errno -2] Name or service not known>",
        "curl: (7) Failed to connect",
        "connect ECONNREFUSED 127.0.0.1:80",
        "Request timed out.",
        "MCP error -32601: Method not found",
        "meta=None content=[TextContent(text='Nope')] structuredContent=None isError=True",
        {"content": [{"type": "text", "text": "Nope. " * 200}], "isError": True, "meta": None},
        SimpleNamespace(content=[], isError=True),
    ],
    ids=lambda result: ascii(result)[:30],
)
def test_a_result_that_plainly_is_an_error_counts(result):
    assert watch(lookups(20, result)).reason == "error_streak"


@pytest.mark.parametrize(
    "result",
    [
        "",
        "[]",
        "No results found.",
        "0 errors, 0 warnings",
        "Errors: 0",
        "0 failed, 12 passed",
        "Failed: 0, passed: 12",
        "Error handling in Python\n\n" + "Use try and except. " * 50,
        "Exception handling in Java",
        "ERROR 10:00:01 disk full\n" * 10,
        "app.py:12: raise ValueError('x')",
        "404",
        "500 rows",
        '{"error": null, "rows": [1]}',
        '{"rows": [{"error": "typo"}]}',
        '["error", "warning"]',
        {"errors": [], "status": 200},
        {"job": 7, "status": "failed"},
        None,
        b"\xff",
        "deploy.log:7: sh: 1: jq: not found",
        "deploy.log:cat: x: No such file or directory",
        "A failed build gives\nexit code 2, so check it.",
        "Tests passed.\nExit code: 0",
        "Permission denied errors are explained on page 4.",
        "note: the column does not exist yet",
        {"stdout": "exit code 1", "exit_code": 0},
        {"content": [{"type": "text", "text": "Fine."}], "isError": False},
    ],
    ids=lambda result: ascii(result)[:30],
)
def test_a_result_that_is_empty_or_only_speaks_of_errors_does_not(result):
    assert watch(lookups(20, result)) is None


def test_a_tools_own_test_replaces_the_built_in_one():
    tools = {"lookup": ToolRule(is_error=lambda result: result == "nope", max_error_streak=2)}
    assert watch(lookups(20, "nope"), tools=tools)[:2] == ("error_streak", 2)
    assert watch(lookups(20, "Error: is what this log says"), tools=tools) is None


def test_a_test_that_raises_leaves_the_rules_working():
    loops = Watched(LoopLimits(tools={"f": ToolRule(is_error=lambda result: 1 / 0)}), 0)
    for step in 1, 2:
        assert loops.propose([ToolCall("", "f", {})], "", step, step) is None
        with pytest.raises(ZeroDivisionError):
            loops.answer(0, "ok", False)
    assert loops.propose([ToolCall("", "f", {})], "", 3, 3).reason == "repeat"


def test_a_retry_that_works_replaces_the_failure():
    loops = Watched(LoopLimits(max_error_streak=2), 0)
    for step in range(1, 9):
        loops.propose([ToolCall("", "f", {"n": step})], "", step, step)
        loops.answer(0, "timeout", True)
        assert loops.review() is None
        loops.answer(0, "ok", False)
        assert loops.review() is None
