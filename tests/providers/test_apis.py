import copy
import json
import random
from urllib.parse import urlsplit

import pytest
from botocore.eventstream import EventStreamBuffer

from agentguard.cost import tokens
from agentguard.engine.messages import tool_name
from agentguard.providers.apis import api_for, read_response
from agentguard.providers.requests import billed_text, tail_of
from tests.support.provider_bodies import BEDROCK, EXCHANGES, aws_chunks, server_sent
from tests.support.spoiling import spoil

every_api = pytest.mark.parametrize("exchange", EXCHANGES.values(), ids=EXCHANGES)
CHAT, RESPONSES, CLAUDE, GEMINI, _, CONVERSE, *_ = EXCHANGES.values()


def api_at(url):
    return api_for("POST", urlsplit(url).path)


def request_of(exchange, url=None, **changes):
    url = url or exchange.url
    return api_at(url).read_request(url, exchange.request | changes)


def messages(request):
    return [request.convert(source) for source in request.sources]


def streamed(url, *pieces):
    reader = api_at(url).stream_reader()
    return "".join(map(reader.feed, pieces)), reader.reply()


def assert_is_the_reply(reply):
    said = reply.message
    assert (said.role, said.text, said.reasoning) == ("assistant", "On it, é.", "Hm.")
    assert [(call.name, call.args) for call in said.calls] == [("look", {"q": 3})]
    assert reply.usage[:2] == (100, 20)
    assert not (reply.partial or reply.cut_by_limit or reply.signed_local or reply.cost)


@every_api
def test_a_request_shows_each_result_beside_the_call_that_it_answers(exchange):
    request = request_of(exchange)
    system, question, *middle, one, two = messages(request)
    calls = [call for message in middle for call in message.calls]
    assert [(m.role, m.text) for m in (system, question, one, two)] == [
        ("system", "Be brief."),
        ("user", "Why?"),
        ("tool", "one"),
        ("tool", "two"),
    ]
    assert [call.args for call in calls] == [{"q": 1}, {"q": 2}]
    assert calls[0].id == one.call_id != two.call_id == calls[1].id == tail_of(request)[0]
    assert (list(map(tool_name, request.tools)), request.max_tokens) == (["look"], 500)
    assert not (request.streams or request.structured or request.provider_tools)


@every_api
def test_a_whole_reply_is_read(exchange):
    assert_is_the_reply(api_at(exchange.url).read_reply(exchange.reply))
    assert_is_the_reply(read_response(exchange.reply))


@every_api
def test_a_stream_gives_the_same_reply_however_it_is_chunked(exchange):
    data, chance = exchange.stream, random.Random(1)
    cuts = [range(len(data)), []]
    cuts += [sorted(chance.sample(range(len(data)), 9)) for _ in range(20)]
    for places in cuts:
        pieces = [data[a:b] for a, b in zip([0, *places], [*places, None], strict=True)]
        new, reply = streamed(exchange.url, *pieces)
        assert new.replace(": ", ":") == 'Hm.On it, é.{"q":3}'
        assert_is_the_reply(reply)


@every_api
def test_a_stream_that_was_cut_says_so_and_keeps_its_text(exchange):
    _, reply = streamed(exchange.url, exchange.encode(exchange.events[:4])[:-20])
    assert reply.partial
    assert reply.message.text.startswith("On it")


@every_api
def test_a_stream_is_finished_only_by_its_last_event(exchange):
    reader = api_at(exchange.url).stream_reader()
    data = exchange.stream + (b"data: [DONE]\n\n" if exchange is CHAT else b"")
    reader.feed(data[:-6])
    assert not reader.finished
    reader.feed(data[-6:])
    assert reader.finished == ("gemini" not in exchange.url)


@pytest.mark.parametrize("exchange", [CHAT, RESPONSES, CLAUDE, GEMINI, CONVERSE])
def test_a_server_that_ignores_stream_is_read_too(exchange):
    assert_is_the_reply(streamed(exchange.url, json.dumps(exchange.reply).encode())[1])


def test_our_aws_frames_are_those_that_botocore_reads():
    frames = EventStreamBuffer()
    frames.add_data(CONVERSE.stream)
    read = [{each.headers[":event-type"]: json.loads(each.payload)} for each in frames]
    assert read == CONVERSE.events


@every_api
def test_a_limit_that_we_set_is_read_back_and_nothing_else_changes(exchange):
    api, before = api_at(exchange.url), copy.deepcopy(exchange.request)
    lowered = api.with_output_limit(exchange.url, exchange.request, 77)
    assert api.read_request(exchange.url, lowered).max_tokens == 77
    assert api.with_output_limit(exchange.url, lowered, 500) == exchange.request == before


@pytest.mark.parametrize(
    ("root", "model", "name"),
    [
        ("https://api.openai.com/v1/{}", "gpt-4o", "max_completion_tokens"),
        ("http://gateway/v1/{}", "openai/o3-mini", "max_completion_tokens"),
        ("https://api.deepseek.com/{}", "deepseek-chat", "max_tokens"),
        (
            "https://a.com/openai/deployments/d/{}?api-version=2024-02-01",
            "gpt-35-turbo",
            "max_tokens",
        ),
        (
            "https://a.com/openai/deployments/d/{}?api-version=2025-04-01",
            "d",
            "max_completion_tokens",
        ),
    ],
)
def test_a_chat_gets_its_limit_under_the_name_that_its_server_takes(root, model, name):
    url, body = root.format("chat/completions"), {"model": model, "max_tokens": None}
    assert api_at(url).with_output_limit(url, body, 50) == {"model": model, name: 50}
    assert name not in api_at(url).with_output_limit(url, body, 50, renamed=True)


@pytest.mark.parametrize(
    ("exchange", "body", "least"),
    [
        (RESPONSES, {}, 16),
        (CLAUDE, {}, 1),
        (CLAUDE, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, 2001),
        (CHAT, {"reasoning": {"max_tokens": 2000}}, 2001),
        (CONVERSE, {"additionalModelRequestFields": {"thinking": {"budget_tokens": 2000}}}, 2001),
        (GEMINI, {"generationConfig": {"thinkingConfig": {"thinking_budget": 2000}}}, 2001),
    ],
)
def test_the_least_limit_is_above_any_thinking_budget(exchange, body, least):
    assert api_at(exchange.url).least_output(body) == least


@pytest.mark.parametrize(
    ("exchange", "old", "new"),
    [
        (CHAT, '"finish_reason": "tool_calls"', '"finish_reason": "length"'),
        (
            RESPONSES,
            '"output": [{',
            '"incomplete_details": {"reason": "max_output_tokens"}, "output": [{',
        ),
        (CLAUDE, '"stop_reason": "tool_use"', '"stop_reason": "max_tokens"'),
        (GEMINI, '"STOP"', '"MAX_TOKENS"'),
        (CONVERSE, '"stopReason": "tool_use"', '"stopReason": "max_tokens"'),
        (EXCHANGES["invoke claude"], '"stop_reason": "tool_use"', '"stop_reason": "max_tokens"'),
    ],
)
def test_a_reply_says_when_the_limit_cut_it(exchange, old, new):
    whole, events = json.loads(json.dumps([exchange.reply, exchange.events]).replace(old, new))
    assert api_at(exchange.url).read_reply(whole).cut_by_limit
    assert streamed(exchange.url, exchange.encode(events))[1].cut_by_limit


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/v1/chat/completions"),
        ("POST", "/v1/messages/count_tokens"),
        ("POST", "/v1/messages/batches"),
        ("POST", "/api/channels/7/messages"),
        ("POST", "/v1/responses/resp_1/cancel"),
        ("POST", "/v1beta/models/gemini-2.5-pro:countTokens"),
        ("POST", "/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict"),
    ],
)
def test_other_traffic_is_no_api(method, path):
    assert api_for(method, path) is None


@every_api
def test_another_services_body_at_the_same_path_is_no_request(exchange):
    assert api_at(exchange.url).read_request(exchange.url, {"answer": "yes"}) is None


@pytest.mark.parametrize(
    ("exchange", "url", "model", "provider"),
    [
        (
            CHAT,
            "https://r.openai.azure.com/openai/deployments/prod/chat/completions",
            "prod",
            "azure",
        ),
        (
            CLAUDE,
            "https://h/v1/publishers/anthropic/models/claude-x@1:streamRawPredict",
            "claude-x@1",
            "google_vertexai",
        ),
        (
            GEMINI,
            "https://me:secret@h/v1beta/models/gemini-x:generateContent?key=secret",
            "gemini-x",
            "google_genai",
        ),
        (
            CONVERSE,
            f"{BEDROCK}arn%3Aaws%3Abedrock%3A%3Aprofile%2Fp/converse",
            "arn:aws:bedrock::profile/p",
            "amazon_bedrock",
        ),
    ],
)
def test_the_path_names_the_model_and_no_key_is_kept(exchange, url, model, provider):
    request = request_of(exchange, url, model=None)
    assert (request.model, request.provider) == (model, provider)
    assert "secret" not in request.base_url


@pytest.mark.parametrize(
    ("exchange", "changes"),
    [
        (CHAT, {"web_search_options": {}}),
        (RESPONSES, {"tools": [{"type": "web_search"}]}),
        (CLAUDE, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (GEMINI, {"tools": [{"googleSearch": {}}]}),
        (CONVERSE, {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}),
    ],
)
def test_tools_that_the_provider_runs_are_noted(exchange, changes):
    assert request_of(exchange, **changes).provider_tools


def test_a_schema_is_structured_output_unless_an_agent_also_has_tools():
    shape = {"type": "json_schema", "json_schema": {"name": "answer"}}
    forced = {"type": "function", "function": {"name": "look"}}
    assert request_of(CHAT, response_format=shape, tools=None).structured
    assert request_of(CHAT, tool_choice=forced, messages=CHAT.request["messages"][:2]).structured
    assert not request_of(CHAT, response_format=shape).structured
    assert not request_of(CHAT, tool_choice=forced).structured


def test_a_moved_cache_breakpoint_changes_no_message():
    mark = {"type": "ephemeral", "ttl": "1h"}
    marked = [
        {"role": "user", "content": [{"type": "text", "text": "Why?", "cache_control": mark}]}
    ]
    first = request_of(CLAUDE, messages=marked)
    assert first.sources == request_of(CLAUDE).sources[:2]
    assert first.asks_cache
    del mark["ttl"]
    assert not request_of(CLAUDE, messages=marked).asks_cache


def test_a_gemini_call_keeps_its_id_whatever_id_the_client_gives_it():
    proposed = streamed(GEMINI.url, GEMINI.stream)[1].message.calls[0]
    call = {"id": "own", "name": "look", "args": {"q": 3.0}}
    contents = [
        {"role": "model", "parts": [{"text": "On it."}]},
        {"role": "model", "parts": [{"function_call": call}]},
        {
            "parts": [
                {"function_response": {"id": "own", "name": "look", "response": {"error": "no"}}}
            ]
        },
    ]
    result = messages(request_of(GEMINI, contents=contents))[-1]
    assert (result.call_id, result.failed) == (proposed.id, True)


@pytest.mark.parametrize(
    ("url", "body", "counted"),
    [
        ("http://h/v1/embeddings", {"model": "m", "input": "one two"}, 2),
        ("http://h/v1/embeddings", {"model": "m", "input": [[5, 6, 7], [8]]}, 4),
        ("http://h/v1/embeddings", {"model": "m", "input": [5, 6, 7]}, 3),
        ("http://h/models/m:embedContent", {"content": {"parts": [{"text": "one"}]}}, 1),
        ("http://h/models/m:batchEmbedContents", {"requests": [{"content": "one"}] * 2}, 2),
        ("http://h/models/text-embedding-005:predict", {"instances": [{"content": "one"}]}, 1),
        (f"{BEDROCK}amazon.titan-embed-text-v2:0/invoke", {"inputText": "one two"}, 2),
        (f"{BEDROCK}cohere.embed-english-v3/invoke", {"texts": ["one", "two"]}, 2),
    ],
)
def test_an_embeddings_input_is_counted(url, body, counted):
    request = api_at(url).read_request(url, body)
    assert request.kind == "embedding"
    assert sum(tokens.count(each.text, "gpt-4o") for each in messages(request)) == counted


def test_a_legacy_completion_has_a_reply_for_each_prompt_and_a_default_limit():
    url = "http://h/v1/completions"
    request = api_at(url).read_request(url, {"model": "m", "prompt": ["a", "b"], "best_of": 3})
    assert (request.choices, request.max_tokens) == (6, 16)
    events = [{"choices": [{"text": "Hi"}]}, {"choices": [{"text": "!", "finish_reason": "stop"}]}]
    assert streamed(url, server_sent(events))[1].message.text == "Hi!"


def test_a_plain_bedrock_model_is_billed_by_the_counts_that_aws_adds():
    url = f"{BEDROCK}meta.llama3-70b-instruct-v1:0/invoke"
    api = api_at(url)
    assert api.with_output_limit(url, {"prompt": "Hi"}, 9) == {"prompt": "Hi", "max_gen_len": 9}
    headers = {"x-amzn-bedrock-input-token-count": "7", "x-amzn-bedrock-output-token-count": "9"}
    ending = {"generation": "Hello", "stop_reason": "length"}
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 7, "outputTokenCount": 9}}
    for reply in api.read_reply(ending, headers), streamed(url, aws_chunks([ending | metrics]))[1]:
        assert (reply.message.text, reply.usage[:2], reply.cut_by_limit) == ("Hello", (7, 9), True)


def test_other_choices_of_a_stream_are_billed_but_are_not_the_reply():
    events = [{"choices": [{"index": n, "delta": {"content": f"{n}"}}]} for n in (0, 1, 0)]
    new, reply = streamed(CHAT.url, server_sent(events))
    assert (new, reply.message.text) == ("010", "00")


@pytest.mark.parametrize("exchange", EXCHANGES.values(), ids=EXCHANGES)
def test_no_body_makes_a_reader_raise(exchange):
    chance, api = random.Random(7), api_at(exchange.url)
    for _ in range(300):
        body = {key: spoil(value, chance) for key, value in exchange.request.items()}
        if request := api.read_request(exchange.url, body):
            assert all(isinstance(billed_text(each), str) for each in messages(request))
            assert api.with_output_limit(exchange.url, body, api.least_output(body))
        events = [{k: spoil(v, chance) for k, v in e.items()} for e in exchange.events]
        data = bytearray(exchange.encode(json.loads(json.dumps(events).replace("\\ud83d", ""))))
        data[chance.randrange(len(data))] = chance.randrange(256)
        whole = api.read_reply(spoil(exchange.reply, chance))
        for reply in whole, streamed(exchange.url, bytes(data))[1]:
            assert reply.usage is None or all(type(n) is int and n >= 0 for n in reply.usage[:-1])
            assert reply.message is None or isinstance(billed_text(reply.message), str)
