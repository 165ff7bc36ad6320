"""The contenders. Given a workload and a loopback URL, each attaches and returns its flush."""

import logging
import os

from benchmarks.workloads import LangChain, LlamaIndex


def nothing(workload, url):
    return lambda: None


def agentguard(workload, url, **settings):
    from agentguard import Guard

    # The defaults, but for two caps that these long runs would meet. They are still checked.
    guard = Guard(max_steps=100_000, max_cost=10_000, **settings)
    if isinstance(workload, LangChain):
        from agentguard_langchain import AgentGuardHandler

        workload.callbacks = [AgentGuardHandler(guard)]
    elif isinstance(workload, LlamaIndex):
        from llama_index.core import Settings

        from agentguard_llamaindex import AgentGuardHandler

        Settings.callback_manager.add_handler(AgentGuardHandler(guard))
    else:
        workload.guard = guard
    return lambda: guard.flush(600)


def by_variable(workload, url):
    from agentguard.registry import global_guard

    os.environ.update(AGENTGUARD="1", AGENTGUARD_MAX_STEPS="100000", AGENTGUARD_MAX_COST="10000")
    return lambda: global_guard().flush(600)


def without_text(workload, url):
    return agentguard(workload, url, payloads=False)


def with_budget(workload, url):
    return agentguard(workload, url, daily_budget=1_000_000)


def with_otlp(workload, url):
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
    return agentguard(workload, url, otlp=True)


def langsmith(workload, url):
    from langchain_core.tracers import LangChainTracer
    from langsmith import Client

    logging.disable(logging.WARNING)  # It warns that our collector offers no compression.
    client = Client(api_url=url, api_key="none", web_url=url)
    workload.callbacks = [LangChainTracer(client=client, project_name="bench")]
    return client.flush


def langfuse(workload, url):
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler

    client = Langfuse(public_key="none", secret_key="none", base_url=url)
    workload.callbacks = [CallbackHandler(public_key="none")]
    return client.flush


def openinference(workload, url):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    logging.disable(logging.WARNING)  # It warns of each attribute past the SDK's limit.
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{url}/v1/traces", max_request_size=2**30)  # Or it drops some.
    provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=64))
    if isinstance(workload, LangChain):
        from openinference.instrumentation.langchain import LangChainInstrumentor as Instrumentor
    else:
        from openinference.instrumentation.llama_index import LlamaIndexInstrumentor as Instrumentor
    Instrumentor().instrument(tracer_provider=provider)
    return provider.force_flush
