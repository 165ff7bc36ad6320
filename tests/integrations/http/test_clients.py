"""Each HTTP client, on canned responses: the caller gets the same bytes, and we read the usage."""

import asyncio
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import aiohttp
import boto3
import httpx
import httpx2
import pytest
import requests
from google import genai
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentguard import CircuitBreakerException, Guard
from tests.integrations.http.rig import TLS
from tests.support.provider_bodies import EXCHANGES

CHAT = EXCHANGES["chat"]


class Canned(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        server.headers = self.headers
        content = gzip.compress(server.content) if server.compresses else server.content
        self.send_response(200)
        self.send_header("content-length", len(content))
        if server.compresses:
            self.send_header("content-encoding", "gzip")
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def canned():
    with ThreadingHTTPServer(("127.0.0.1", 0), Canned) as server:
        server.bodies, server.compresses, server.content = (
            [],
            False,
            json.dumps(CHAT.reply).encode(),
        )
        server.origin = f"http://127.0.0.1:{server.server_port}"
        server.url = server.origin + urlsplit(CHAT.url).path
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def with_httpx(url, body, module=httpx):
    with module.Client(verify=TLS) as client, client.stream("POST", url, json=body) as response:
        content = b"".join(response.iter_bytes())
    assert response.elapsed.total_seconds() > 0
    return content


def with_httpx2(url, body):
    return with_httpx(url, body, httpx2)


async def with_async_httpx(url, body, module=httpx):
    async with module.AsyncClient(verify=TLS) as client:
        return (await client.post(url, json=body)).content


async def with_async_httpx2(url, body):
    return await with_async_httpx(url, body, httpx2)


def with_requests(url, body):
    return requests.post(url, json=body).content


def with_requests_in_pieces(url, body):
    with requests.post(url, data=json.dumps(body), stream=True) as response:
        return b"".join(response.iter_content(7))


async def with_aiohttp(url, body):
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        return await response.read()


async def with_aiohttp_by_line(url, body):
    async with aiohttp.ClientSession() as session:
        async with session.post(url, data=json.dumps(body)) as response:
            return b"".join([line async for line in response.content])


CLIENTS = pytest.mark.parametrize(
    "client", [each for name, each in list(globals().items()) if name.startswith("with_")]
)


def post(client, url, body):
    result = client(url, body)
    return result if isinstance(result, bytes) else asyncio.run(result)


def usage_of(run):
    calls = [span for span in run.spans if span.kind == "model"]
    return [(span.usage.input_tokens, span.usage.output_tokens, span.estimated) for span in calls]


@CLIENTS
@pytest.mark.parametrize("compresses", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
def test_the_bytes_are_untouched_and_the_usage_is_read(canned, client, streams, compresses):
    canned.compresses, body = compresses, {**CHAT.request, "stream": streams}
    if streams:
        canned.content = CHAT.stream
    post(client, canned.url, body)
    with Guard().run() as run:
        assert post(client, canned.url, body) == canned.content
    assert canned.bodies[0] == canned.bodies[1]
    assert usage_of(run) == [(100, 20, False)]


@CLIENTS
def test_the_limit_is_lowered_to_what_the_cap_affords(canned, client):
    with Guard(max_cost=0.02).run():
        post(
            client, canned.url, {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        )
    assert 1990 < json.loads(canned.bodies[0])["max_tokens"] < 2000


@CLIENTS
def test_a_request_that_the_cap_cannot_pay_for_is_not_sent(canned, client):
    with pytest.raises(CircuitBreakerException), Guard(max_cost=0.00001).run():
        post(client, canned.url, CHAT.request)
    assert canned.bodies == []


@CLIENTS
def test_a_reply_that_cannot_be_read_is_estimated(canned, client):
    canned.content = b"\x00 not JSON"
    with Guard().run() as run:
        assert post(client, canned.url, CHAT.request) == canned.content
    assert run.cost > 0
    assert run.record.estimated


@CLIENTS
@pytest.mark.parametrize(("path", "body"), [("/orders", CHAT.request), ("/v1/messages", {"to": 1})])
def test_other_traffic_is_left_alone(canned, client, path, body):
    with Guard(max_cost=0).run() as run:
        assert post(client, canned.origin + path, body) == canned.content
    assert usage_of(run) == []


def test_raw_bytes_can_still_be_read_as_a_proxy_does(canned):
    canned.compresses = True
    with Guard().run(), httpx2.stream("POST", canned.url, json=CHAT.request) as response:
        assert gzip.decompress(b"".join(response.iter_raw())) == canned.content


def test_a_request_that_one_client_sends_through_another_is_booked_once(canned):
    def through_requests(request):
        return httpx.Response(200, content=requests.post(canned.url, data=request.content).content)

    with Guard().run() as run:
        httpx.Client(transport=httpx.MockTransport(through_requests)).post(
            canned.url, json=CHAT.request
        )
    assert usage_of(run) == [(100, 20, False)]


@pytest.mark.parametrize("streams", [False, True])
def test_it_works_beside_a_mock_transport(streams):
    content = CHAT.stream if streams else json.dumps(CHAT.reply).encode()
    client = httpx2.Client(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=content))
    )
    with Guard().run() as run:
        response = client.post(
            "http://127.0.0.1/v1/chat/completions", json={**CHAT.request, "stream": streams}
        )
    assert (response.content, usage_of(run)) == (content, [(100, 20, False)])


def test_it_works_beside_opentelemetrys_instrumentation(canned):
    spans, provider, guard = InMemorySpanExporter(), TracerProvider(), Guard()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    HTTPXClientInstrumentor().instrument(tracer_provider=provider)
    try:
        with guard.run() as run:
            with_httpx(canned.url, CHAT.request)
    finally:
        HTTPXClientInstrumentor().uninstrument()
    with guard.run() as later:
        with_httpx(canned.url, CHAT.request)
    assert len(spans.get_finished_spans()) == 1
    assert usage_of(run) == usage_of(later) == [(100, 20, False)]


@pytest.mark.parametrize("awaits", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
def test_googles_sdk(canned, streams, awaits):
    gemini = EXCHANGES["gemini"]
    events = "".join(f"data: {json.dumps(event)}\n\n" for event in gemini.events)
    canned.content = (events if streams else json.dumps(gemini.reply)).encode()
    client = genai.Client(api_key="x", http_options={"base_url": canned.origin})
    method = "generate_content" + "_stream" * streams

    async def on_loop():
        reply = await getattr(client.aio.models, method)(model="gemini-2.5-pro", contents="Hi")
        if streams:
            assert [piece async for piece in reply]
        await client.aio.aclose()

    with Guard(max_cost=0.02).run() as run:
        if awaits:
            asyncio.run(on_loop())
        else:
            assert list(getattr(client.models, method)(model="gemini-2.5-pro", contents="Hi"))
    assert usage_of(run) == [(100, 20, False)]
    assert 1000 < json.loads(canned.bodies[0])["generationConfig"]["maxOutputTokens"] < 3000


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["converse", "invoke claude"])
def test_bedrock_through_boto3_is_signed_again_with_its_lower_limit(canned, api, streams):
    exchange = EXCHANGES[api]
    canned.content = exchange.stream if streams else json.dumps(exchange.reply).encode()
    client = boto3.client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=canned.origin,
        aws_access_key_id="x",
        aws_secret_access_key="x",
    )
    signed = []
    client.meta.events.register("before-sign", lambda request, **_: signed.append(request.body))
    model, messages = (
        "anthropic.claude-sonnet-4-5-20250929-v1:0",
        [{"role": "user", "content": [{"text": "Hi"}]}],
    )
    with Guard(max_cost=0.03).run() as run:
        if api == "converse":
            response = (client.converse_stream if streams else client.converse)(
                modelId=model, messages=messages
            )
            assert list(response["stream" if streams else "output"])
        else:
            invoke = client.invoke_model_with_response_stream if streams else client.invoke_model
            response = invoke(
                modelId=model, body=json.dumps({**exchange.request, "max_tokens": 60_000})
            )
            assert list(response["body"]) if streams else response["body"].read() == canned.content
    sent = json.loads(canned.bodies[0])
    assert 1000 < (sent.get("max_tokens") or sent["inferenceConfig"]["maxTokens"]) < 2000
    assert signed[-1] == canned.bodies[0]
    assert usage_of(run) == [(100, 20, False)]
