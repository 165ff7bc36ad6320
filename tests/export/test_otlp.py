import json
import os
from contextlib import suppress

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from agentguard.export import collector
from agentguard.guard import Guard
from agentguard.runtime import faults
from agentguard.runtime.errors import SettingsError
from tests.support.errands import errand, runaway
from tests.support.receiver import Receiver, attributes, refusing
from tests.support.worker import require_model, stop_worker


@pytest.fixture
def apm(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        yield receiver


def sent(apm, work=errand, **settings):
    guard = Guard(otlp=True, **settings)
    run = work(guard)
    assert guard.flush()
    return run, sorted(apm.spans, key=lambda span: span.start_time_unix_nano)


def test_spans_follow_the_genai_conventions(apm):
    run, (root, first, tool, second) = sent(apm, lambda g: errand(g, labels={"plan": "pro"}))
    names = [span.name for span in (root, first, tool)]
    assert names == ["invoke_agent errand", "chat gpt-4o", "execute_tool find"]
    assert {span.parent_span_id for span in (first, tool, second)} == {root.span_id}
    assert len({span.trace_id for span in apm.spans}) == 1
    assert first.end_time_unix_nano == run.spans[1].ended_ns
    assert attributes(first) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.agent.name": "errand",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.cost": float(run.spans[1].cost),
        "agentguard.run.id": run.id,
        "agentguard.label.plan": "pro",
        "agentguard.step": 1,
    }
    assert not [key for key in attributes(root) if "usage" in key]


def test_metrics_count_tokens_cost_latency_and_trips(apm):
    run, _ = sent(apm, lambda guard: runaway(guard) and errand(guard))
    metrics = apm.metrics
    tokens = metrics["gen_ai.client.token.usage"].histogram.data_points
    assert {attributes(p)["gen_ai.token.type"]: p.sum for p in tokens} == {
        "input": 300,
        "output": 30,
    }
    [cost], [trips] = (metrics[f"agentguard.{name}"].sum.data_points for name in ("cost", "trips"))
    assert cost.as_double == pytest.approx(float(run.cost))
    assert (trips.as_int, attributes(trips)["agentguard.trip.reason"]) == (1, "repeat")
    calls, tools, agents = (
        metrics[f"gen_ai.{name}.duration"].histogram.data_points
        for name in ("client.operation", "execute_tool", "invoke_agent")
    )
    assert [p.count for p in tools if attributes(p)["gen_ai.tool.name"] == "find"] == [1]
    assert "chat" in {attributes(p)["gen_ai.operation.name"] for p in calls}
    assert not any("gen_ai.tool.name" in attributes(p) for p in calls)
    assert all("gen_ai.agent.name" in attributes(p) for p in agents)


@pytest.mark.parametrize(("exporters", "exported"), [("console", False), ("console, OTLP", True)])
def test_spans_are_sent_only_if_otlp_is_among_the_exporters(apm, monkeypatch, exporters, exported):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporters)
    guard = Guard(otlp=True)
    errand(guard)
    assert guard.flush()
    assert bool(apm.spans) == exported


def test_a_provider_has_the_conventions_name_whichever_framework_named_it(apm):
    guard = Guard(otlp=True)
    with guard.run() as run:
        for provider in ("azure_openai", "bedrock_converse", "mistralai"):
            with run.model_call("gpt-4o", provider, provider=provider):
                pass
    assert guard.flush()
    names = {attributes(span).get("gen_ai.provider.name") for span in apm.spans}
    assert names == {None, "azure.ai.openai", "aws.bedrock", "mistral_ai"}


def test_a_trip_marks_the_root_span(apm):
    _, (root, *_) = sent(apm, runaway)
    assert root.status.code == root.status.STATUS_CODE_ERROR
    assert attributes(root)["error.type"] == "CircuitBreakerException"
    assert attributes(root.events[0])["agentguard.trip.reason"] == "repeat"


def test_our_spans_nest_under_the_applications_and_leave_its_provider_alone(apm):
    before, guard = trace.get_tracer_provider(), Guard(otlp=True)
    with TracerProvider().get_tracer("app").start_as_current_span("request") as request:
        errand(guard)
        assert trace.get_current_span() is request
    assert guard.flush()
    outer = request.get_span_context()
    assert {int.from_bytes(span.trace_id) for span in apm.spans} == {outer.trace_id}
    assert int.from_bytes(apm.spans[-1].parent_span_id) == outer.span_id
    assert trace.get_tracer_provider() is before


def test_a_request_that_the_application_did_not_sample_is_only_counted(apm):
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, True))):
        assert sent(apm)[1] == []
    assert "agentguard.cost" in apm.metrics


def test_the_standard_variables_apply(apm, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "refund-desk")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    sent(apm)
    assert {(each.path, each.headers["x-team"]) for each in apm.requests} == {
        ("/v1/traces", "blue")
    }
    assert b"refund-desk" in apm.requests[0].body
    apm.requests.clear()
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert sent(apm)[1] == []


def test_a_protocol_that_we_cannot_speak_fails_before_any_call(apm, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    with pytest.raises(SettingsError, match="OTEL_EXPORTER_OTLP_PROTOCOL"):
        Guard(otlp=True)


def test_two_guards_on_one_run_send_it_once(apm):
    outer = Guard(otlp=True)
    with outer.run():
        errand(Guard(otlp=True, max_cost=5))
    assert outer.flush()
    assert len(apm.spans) == len({span.span_id for span in apm.spans}) == 5


def test_no_text_leaves_unless_asked_and_then_only_scrubbed(apm, home):
    def work(guard):
        with suppress(KeyError), guard.run(), guard.run() as run, run.span("lookup"):
            raise KeyError("nothing for omar@example.com")
        labels = {"customer": "nadia@example.com"}
        return errand(guard, "Mail maria@example.com", "Sent to maria@example.com", labels=labels)

    require_model()
    try:
        sent(apm, work, payloads=True)
        plain = b"".join(each.body for each in apm.requests)
        apm.requests.clear()
        _, (*_, lookup, _, first, tool, second) = sent(apm, work, payloads=True, otlp_text=True)
    finally:
        stop_worker(home)
    assert not [word for word in (b"example.com", b"Mail", b"Sent", b"nothing") if word in plain]
    assert not [each for each in apm.requests if b"example.com" in each.body]
    assert "nothing for <EMAIL_1>" in lookup.status.message
    assert json.loads(attributes(first)["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Mail <EMAIL_1>"}]}
    ]
    assert attributes(tool)["gen_ai.tool.call.result"] == "Sent to <EMAIL_1>"
    assert attributes(second)["agentguard.input.earlier_messages"] == 1


def test_a_dead_collector_is_logged_once_and_counted(monkeypatch, caplog):
    held, url = refusing()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.1")
    monkeypatch.setattr(collector, "MAX_QUEUED", 10)
    before, guard = faults.counts["otlp_traces_lost"], Guard(otlp=True)
    with held:
        for _ in range(5):
            assert errand(guard).outcome == "ok"
        assert not guard.flush()
    assert faults.counts["otlp_traces_lost"] == before + 20
    assert [record.name for record in caplog.records] == ["agentguard"] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_sends_and_counts_only_its_own(apm):
    guard = Guard(otlp=True)
    errand(guard)
    assert guard.flush()
    if (pid := os.fork()) == 0:
        os._exit(0 if errand(guard) and guard.flush(20) else 1)
    assert os.waitpid(pid, 0)[1] == 0
    assert len(apm.spans) == 8
    tokens = apm.metrics["gen_ai.client.token.usage"].histogram.data_points
    assert sum(point.sum for point in tokens) == 330
