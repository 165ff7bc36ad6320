"""Runaways other than the plain loop, and what becomes of a run once it is stopped."""

import pickle
import time
from contextlib import suppress

import pytest
from langchain.agents import middleware
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command

from agentguard import CircuitBreakerException, Guard
from agentguard.engine.trips import RunawayExit
from agentguard_langchain import AgentGuardHandler
from tests.integrations.langchain.rig import FETCH, QUESTION
from tests.support.docs import run_page
from tests.support.server import Call, Reply
from tests.support.trajectories import ANY_ARGUMENTS, REPEAT_RULE_ONLY, Playback, sample


def guarded(**settings):
    return {"callbacks": [AgentGuardHandler(**settings)], "configurable": {"thread_id": "t"}}


def stopped(runnable, config, question=QUESTION):
    with pytest.raises(CircuitBreakerException) as caught:
        runnable.invoke(question, config)
    return caught.value


def wander(rig, delay=0):
    """Every call and every result is new."""
    rig.server.script = lambda r: Reply(calls=[Call("fetch", {"url": f"/{r.index}"})], delay=delay)
    rig.result = lambda: f"Page {'abcdefghijklmnopqrstuvwxyz'[len(rig.ran) % 26] * 9}"


def test_real_runs_stop_exactly_where_the_repeat_rule_says(rig):
    rig.server.limit, model, config = 10_000, rig.model(), guarded(**REPEAT_RULE_ONLY)
    for trajectory in sample(200):
        playback = Playback(trajectory)
        rig.server.script = playback.reply
        tools = [
            StructuredTool(
                name=name, description=name, args_schema=ANY_ARGUMENTS, func=playback.tool(name)
            )
            for name in trajectory.tools
        ]
        reason = None
        try:
            rig.agent(model, tools).invoke(QUESTION, config)
        except CircuitBreakerException as trip:
            reason = trip.reason
        assert playback.outcome(reason == "repeat") == trajectory.expected, trajectory.id


def test_the_step_cap(rig):
    wander(rig)
    trip = stopped(rig.agent(), guarded(max_steps=5))
    assert (trip.reason, trip.steps, rig.counts) == ("max_steps", 5, (5, 5))


def test_the_steps_of_nested_agents_count(rig):
    @tool
    def delegate() -> str:
        """Ask another agent."""
        return str(rig.agent().invoke(QUESTION))

    wander(rig)
    inner = rig.server.script
    rig.server.script = lambda r: inner(r) if r.index else Reply(calls=[Call("delegate")])
    assert stopped(rig.agent(tools=[delegate]), guarded(max_steps=5)).reason == "max_steps"
    assert len(rig.server.requests) == 5


def test_the_time_cap_leaves_no_call_unanswered(rig):
    wander(rig, delay=0.3)
    agent, config = rig.agent(checkpointer=InMemorySaver()), guarded(max_seconds=0.25)
    assert stopped(agent, config).reason == "max_seconds"
    assert rig.counts == (1, 1)


def test_waiting_at_an_interrupt_is_not_run_time(rig):
    config = guarded(max_seconds=3600)
    policy = config["callbacks"][0].guard.policy
    offset = [0]
    policy.clock = lambda: time.time_ns() + offset[0]
    rig.server.script = [FETCH, "Done."]
    agent = rig.agent(checkpointer=InMemorySaver(), interrupt_before=["tools"])
    agent.invoke(QUESTION, config)
    offset[0] = 86_400 * 10**9
    assert agent.invoke(None, config)["messages"][-1].text == "Done."


@pytest.mark.parametrize(
    "call", [Call("no_such_tool", {"a": 1}), Call("fetch", '{"url": '), Call("fetch", {"x": 1})]
)
def test_calls_that_never_reach_a_tool_count(rig, call):
    rig.server.script = [Reply(calls=[call])]
    model, config = rig.bound(), guarded()
    messages = [HumanMessage("Read the page.")]
    with pytest.raises(CircuitBreakerException) as caught:
        while True:
            reply = model.invoke(messages, config)
            (proposed,) = reply.tool_calls or reply.invalid_tool_calls
            messages += [reply, ToolMessage("Invalid.", tool_call_id=proposed["id"])]
    assert (caught.value.reason, rig.counts) == ("repeat", (3, 0))
    assert "no_such_tool" not in str(caught.value)


def test_three_identical_calls_in_one_turn(rig):
    rig.server.script = [Reply(calls=FETCH.calls * 3)]
    assert (stopped(rig.agent(), guarded()).reason, rig.counts) == ("repeat", (1, 0))


def test_another_model_call_between_the_turns_does_not_hide_the_loop(rig):
    @middleware.before_model
    def summarise(state, runtime):
        rig.model().invoke(f"Summarise {len(state['messages'])} messages.")

    rig.server.script = lambda request: FETCH if "tools" in request.body else "A summary."
    assert stopped(rig.agent(middleware=[summarise]), guarded()).reason == "repeat"
    assert rig.counts == (6, 2)


@pytest.mark.parametrize("pauses", ["static", "dynamic"])
def test_a_loop_that_is_approved_at_each_turn(rig, pauses):
    approval = middleware.HumanInTheLoopMiddleware({"fetch": True})
    options, resume = {
        "static": ({"interrupt_before": ["tools"]}, None),
        "dynamic": (
            {"middleware": [approval]},
            Command(resume={"decisions": [{"type": "approve"}]}),
        ),
    }[pauses]
    agent, config = rig.agent(checkpointer=InMemorySaver(), **options), guarded()
    agent.invoke(QUESTION, config)
    agent.invoke(resume, config)
    assert (stopped(agent, config, resume).reason, rig.counts) == ("repeat", (3, 2))


def team(rig, *, passes_history, worker_returns=False):
    def handoff(target):
        def transfer():
            call = rig.last_call
            update = {"messages": [ToolMessage("Transferred.", tool_call_id=call)]}
            return Command(
                goto=target, graph=Command.PARENT, update=update if passes_history else None
            )

        return StructuredTool.from_function(transfer, name=f"to_{target}", description="Hand off.")

    builder = StateGraph(MessagesState).add_edge(START, "alice")
    builder.add_node("alice", rig.agent(tools=[handoff("bob")], name="alice"))
    builder.add_node("bob", rig.agent(tools=[rig.fetch, handoff("alice")], name="bob"))
    return builder.add_edge("bob", "alice" if worker_returns else END).compile()


def hand_off(rig, request):
    rig.last_call = f"call_{request.index}"
    return Reply(calls=[Call(request.body["tools"][-1]["function"]["name"], id=rig.last_call)])


@pytest.mark.parametrize("passes_history", [True, False])
def test_two_agents_that_hand_off_to_each_other(rig, passes_history):
    rig.server.script = lambda request: hand_off(rig, request)
    assert stopped(team(rig, passes_history=passes_history), guarded()).reason == "cycle"
    assert len(rig.server.requests) == 6


@pytest.mark.parametrize("passes_history", [True, False])
@pytest.mark.parametrize("worker_returns", [True, False])
def test_a_supervisor_whose_worker_does_new_work_each_time(rig, passes_history, worker_returns):
    wander(rig)
    fetch_another = rig.server.script

    def script(request):
        place = request.index % (2 if worker_returns else 3)
        if request.index >= 18:
            return "Done."
        if place != 1:
            return hand_off(rig, request)
        return (
            f"Draft {'abcdefghijklmnopqrst'[request.index]}."
            if worker_returns
            else fetch_another(request)
        )

    rig.server.script = script
    graph = team(rig, passes_history=passes_history, worker_returns=worker_returns)
    assert graph.invoke(QUESTION, guarded())["messages"][-1].text == "Done."


def test_the_same_one_shot_call_for_ever(rig):
    rig.server.script = lambda request: f"Poem {request.index}"
    model, config = rig.model(), guarded(max_steps=20)
    with pytest.raises(CircuitBreakerException):
        while True:
            model.invoke("Write a poem.", config)
    assert len(rig.server.requests) == 20


def test_the_same_question_and_its_tool_for_ever_with_no_history(rig):
    model, config = rig.bound(), guarded()
    with pytest.raises(CircuitBreakerException):
        while True:
            rig.fetch.invoke(model.invoke("Read the page.", config).tool_calls[0], config)
    assert rig.counts == (3, 2)


def test_the_same_tool_call_for_ever(rig):
    config = guarded()
    with pytest.raises(CircuitBreakerException):
        for _ in range(10):
            rig.fetch.invoke("a", config)
    assert len(rig.ran) == 2


def test_the_same_nudge_after_every_result(rig):
    model, config, messages = rig.bound(), guarded(), []
    with pytest.raises(CircuitBreakerException):
        while True:
            messages.append(HumanMessage("Keep going." if messages else "Read the page."))
            messages.append(model.invoke(messages, config))
            messages.append(rig.fetch.invoke(messages[-1].tool_calls[0], config))
    assert rig.counts == (4, 3)


def test_a_loop_that_swallows_everything_is_ended(rig):
    model, config, messages = rig.bound(), guarded(), [HumanMessage("Read the page.")]
    with pytest.raises(RunawayExit, match="refused 1,000 more calls"):
        for _ in range(1_100):
            with suppress(Exception):
                messages.append(model.invoke(messages, config))
                messages.append(rig.fetch.invoke(messages[-1].tool_calls[0], config))
    assert rig.counts == (3, 2)


def test_observe_mode_reports_once_and_stops_nothing(rig):
    rig.server.script, heard = [*[FETCH] * 6, "Done."], []
    guard = Guard(mode="observe", on_trip=heard.append)
    with guard.run() as run:
        rig.agent().invoke(QUESTION)
    guard.flush()
    assert (rig.counts, run.outcome, heard) == ((7, 6), "ok", [run.trip])
    assert (run.trip.reason, run.trip.steps, run.trip.enforced) == ("repeat", 3, False)


def test_the_exception_explains_itself_and_survives_pickling(rig):
    trip = stopped(rig.agent(), guarded())
    copy = pickle.loads(pickle.dumps(trip))
    assert isinstance(trip, RuntimeError)
    assert (type(copy), copy.trip, copy.cost) == (CircuitBreakerException, trip.trip, trip.cost)
    assert str(copy).startswith(f"Stopped run {trip.run_id}: fetch was called 3 times in a row")
    assert "(3 steps, $0.0" in str(copy)
    assert "example.com" not in str(copy)


def test_every_guard_that_sees_a_run_applies_its_limits(rig):
    wander(rig)
    inner = rig.model(callbacks=[AgentGuardHandler(max_steps=2)])
    assert stopped(rig.agent(inner), guarded(max_steps=9)).limit == 2


def test_a_second_guard_can_refuse_the_first_call(rig):
    inner = rig.model(callbacks=[AgentGuardHandler(max_cost=0.0001)])
    assert (stopped(rig.agent(inner), guarded()).reason, rig.counts) == ("max_cost", (0, 0))


def test_a_stream_that_repeats_itself_is_cut(either):
    either.server.script = [Reply("I must try that again. " * 2000, pace=0.0002)]
    model = either.model(max_tokens=20_000)
    with pytest.raises(CircuitBreakerException) as caught:
        list(model.stream("Go.", guarded()))
    assert (caught.value.reason, caught.value.cost > 0) == ("no_progress", True)


def test_the_documented_repair_after_a_trip_inside_a_tool(rig):
    @tool
    def delegate() -> str:
        """Ask another agent."""
        return str(rig.agent().invoke(QUESTION))

    rig.server.script = [Reply(calls=[Call("delegate")]), FETCH]
    agent, config = rig.agent(tools=[delegate], checkpointer=InMemorySaver()), guarded()
    stopped(agent, config)
    run_page("langchain.md")["repair"](agent, config)
    rig.server.script = ["Done."]
    messages = agent.invoke(QUESTION, config)["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "human", "ai"]
