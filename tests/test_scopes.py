"""The framework-free API, on the providers' own SDKs."""

import asyncio
import json
import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import anthropic
import numpy as np
import openai
import pytest

import agentguard
from agentguard import CircuitBreakerException, Guard
from tests.support.server import Call, ModelServer, Reply, Tokens

LOOP = Reply(calls=[Call("fetch", {"url": "a"})], usage=Tokens(1000, 200, cached=800))


def chat(server, run, ran):
    client, messages = (
        openai.OpenAI(base_url=server.url, api_key="x"),
        [{"role": "user", "content": "Go."}],
    )
    while True:
        with run.model_call("gpt-4o", messages) as call:
            call.record(
                response := client.chat.completions.create(model="gpt-4o", messages=messages)
            )
        messages.append(reply := response.choices[0].message)
        for proposed in reply.tool_calls:
            with run.tool(proposed.function.name, proposed.function.arguments):
                ran.append(proposed)
            messages.append({"role": "tool", "tool_call_id": proposed.id, "content": "404"})


def responses(server, run, ran):
    client, items = (
        openai.OpenAI(base_url=server.url, api_key="x"),
        [{"role": "user", "content": "Go."}],
    )
    while True:
        with run.model_call("gpt-4o", items) as call:
            call.record(response := client.responses.create(model="gpt-4o", input=items))
        ran.append(proposed := response.output[-1])
        items += [
            proposed,
            {"type": "function_call_output", "call_id": proposed.call_id, "output": "404"},
        ]


def claude(server, run, ran):
    client, model = anthropic.Anthropic(base_url=server.origin, api_key="x"), "claude-sonnet-4-6"
    messages = [{"role": "user", "content": "Go."}]
    while True:
        with run.model_call(model, messages, max_tokens=500) as call:
            call.record(
                reply := client.messages.create(model=model, messages=messages, max_tokens=500)
            )
        ran.append(proposed := reply.content[-1])
        result = {"type": "tool_result", "tool_use_id": proposed.id, "content": "404"}
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [result]},
        ]


@pytest.mark.parametrize(
    ("loop", "each"), [(chat, "0.0035"), (responses, "0.0035"), (claude, "0.00384")]
)
def test_a_loop_on_a_providers_sdk_is_stopped_and_priced(loop, each):
    ran = []
    with ModelServer([LOOP]) as server, pytest.raises(CircuitBreakerException) as caught:
        with Guard().run() as run:
            loop(server, run, ran)
    assert (len(server.requests), len(ran), caught.value.reason) == (3, 2, "repeat")
    assert (run.steps, run.cost, run.outcome) == (3, 3 * Decimal(each), "tripped")


def test_spans_nest_and_keep_their_outcomes():
    with Guard().run("job", labels={"customer": 7}, revenue=1) as run:
        with run.tool("search", {"q": "a"}) as tool:
            with (
                run.span("query"),
                run.model_call("text-embedding-3-small", "a", embedding=True) as call,
            ):
                call.record(input_tokens=1000)
            tool.record("No index.", error=True)
        with suppress(KeyError), run.span("cache"):
            raise KeyError
    run.mark(success=False)
    assert [(s.parent_id, s.kind, s.outcome, s.error_type) for s in run.spans] == [
        (None, "agent", "ok", None),
        (0, "tool", "error", None),
        (1, "custom", "ok", None),
        (2, "embedding", "ok", None),
        (0, "custom", "error", "KeyError"),
    ]
    (stored,) = agentguard.runs(labels={"customer": 7})
    assert (stored.id, stored.steps, stored.cost) == (run.id, 1, Decimal("0.00002"))
    assert (stored.revenue, stored.success) == (1, False)


def test_a_result_that_is_an_error_counts_in_the_error_rate():
    rules = {"build": agentguard.ToolRule(is_error=lambda result: result == "red")}
    with Guard(tools=rules).run() as run:
        for name, result in [("build", "red"), ("build", "green"), ("fetch", "404 Not Found")]:
            with run.tool(name, result) as tool:
                tool.record(result)
    assert {row.name: row.error_rate for row in agentguard.stats()} == {"build": 0.5, "fetch": 1}


def converse_without_ids(run, results):
    """As with Ollama, or OpenAI's older functions: neither a call nor its result has an id."""
    messages = [{"role": "user", "content": "Go."}]
    for args, result in results:
        calls = [{"name": "job", "args": args}]
        with run.model_call("gpt-4o", messages) as call:
            call.record(tool_calls=calls, input_tokens=10, output_tokens=10)
        messages.append({"role": "assistant", "tool_calls": calls})
        messages.append({"role": "tool", "content": result})


def test_a_poll_with_no_call_ids_is_seen_to_move():
    with Guard(tools={"job": {"polls": True}}).run() as run:
        converse_without_ids(run, [({"id": 1}, f"{done}% done") for done in range(100)])
    assert (run.outcome, run.steps) == ("ok", 100)


def test_errors_with_no_call_ids_make_a_streak():
    with pytest.raises(CircuitBreakerException) as stopped, Guard().run() as run:
        converse_without_ids(run, [({"id": n}, f"Error: no job {n}") for n in range(100)])
    assert stopped.value.reason == "error_streak"


def test_runs_are_stored_after_the_host_has_read_the_files_itself(home):
    guard = Guard()

    def listed_after_a_run():
        with guard.run():
            pass
        guard.flush()
        command = [sys.executable, "-m", "agentguard", "runs", "--json"]
        return len(agentguard.runs()), len(json.loads(subprocess.check_output(command)))

    counts = []
    for _ in range(3):
        counts.append(listed_after_a_run())
        shutil.copytree(home, "backup", dirs_exist_ok=True)
    assert [*counts, listed_after_a_run()] == [(1, 1), (2, 2), (3, 3), (4, 4)]


def test_a_call_that_records_nothing_is_not_free():
    with Guard().run() as run, run.model_call("gpt-4o", "word " * 1000):
        pass
    assert run.cost > Decimal("0.0025")
    assert run.spans[1].estimated


@pytest.mark.parametrize("usage", [{"input_tokens": -1}, {"input_tokens": "9"}, {"tokens": 9}])
def test_bad_token_counts_are_refused(usage):
    with Guard().run() as run, run.model_call("gpt-4o", "Hi.") as call:
        with pytest.raises((TypeError, ValueError), match="okens"):
            call.record(**usage)


def test_a_swallowed_trip_comes_out_of_the_block():
    ran = 0
    with pytest.raises(CircuitBreakerException), Guard().run() as run:
        for _ in range(5):
            with suppress(CircuitBreakerException), run.tool("fetch", {"url": "a"}):
                ran += 1
    assert ran == 2


def test_threads_of_one_run_are_separate_agents():
    def work(_):
        with run.span("worker", kind="agent"):
            for _ in range(2):
                with run.tool("fetch", {"url": "a"}):
                    pass

    with Guard().run() as run, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(20)))
    assert sum(span.kind == "tool" for span in run.spans) == 40


async def test_overlapping_calls_share_a_step():
    async def ask(number):
        with run.model_call("gpt-4o-mini", f"Document {number}"):
            await asyncio.sleep(0)

    with Guard(max_steps=2).run() as run:
        await asyncio.gather(*map(ask, range(200)))
        await ask(200)
    assert [span.step for span in run.spans[1:]] == [1] * 200 + [2]


async def test_a_task_that_outlives_its_scope_starts_runs_of_its_own():
    guard = Guard()

    async def later():
        with guard.run() as own:
            return own

    with guard.run() as run:
        task = asyncio.create_task(later())
    assert (await task).id != run.id


def test_a_scope_inside_another_joins_its_run():
    with Guard().run("outer") as outer, Guard(max_steps=1).run("inner") as inner:
        assert inner.id == outer.id
    assert [(span.parent_id, span.name) for span in outer.spans] == [(None, "outer"), (0, "inner")]


INHERITED = {}


def _loop_in_child(_):
    ran = 0
    with suppress(CircuitBreakerException):
        while ran < 10:
            with INHERITED["run"].tool("fetch", {"url": "a"}):
                ran += 1
    return ran


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_children_keep_the_limits_and_store_their_own_runs(monkeypatch):
    guard = Guard()
    with guard.run("parent") as run:
        monkeypatch.setitem(INHERITED, "run", run)
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            assert pool.map(_loop_in_child, range(4), chunksize=1) == [2] * 4
    assert len(run.spans) == 1
    assert sorted(stored.outcome for stored in agentguard.runs()) == ["ok", *["tripped"] * 4]


@pytest.mark.parametrize(
    "start",
    [
        lambda run: run.model_call(None, "Hi."),
        lambda run: run.model_call("gpt-4o", "Hi.", max_tokens="100"),
        lambda run: run.model_call("gpt-4o", "Hi.", max_tokens=-1),
        lambda run: run.tool(print),
    ],
)
def test_a_bad_argument_never_leaves_a_call_unguarded(start):
    with pytest.raises((TypeError, ValueError), match=r"name|max_tokens"):
        with Guard().run() as run, start(run):
            pytest.fail("The call began.")


def test_a_lone_message_is_priced_by_its_text():
    message = {"role": "user", "content": "word " * 50_000}
    with pytest.raises(CircuitBreakerException), Guard(max_cost=0.05).run() as run:
        with run.model_call("gpt-4o", message):
            pytest.fail("The call began.")


def test_counts_may_be_numpy_integers_or_missing():
    with Guard().run() as run, run.model_call("gpt-4o", "Hi.") as call:
        call.record(input_tokens=np.int64(1000), output_tokens=200, cache_read_tokens=None)
    assert run.cost == Decimal("0.0045")
