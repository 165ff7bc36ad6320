import json
import random

import httpx2
import pytest
from genai_prices import Usage, calc_price
from google import genai

from agentguard import CircuitBreakerException, Guard
from agentguard.engine.messages import ModelReply
from agentguard.providers.cohere import CohereChat
from agentguard.providers.gemini_interactions import Interactions
from tests.support.provider_bodies import server_sent
from tests.support.spoiling import spoil

STEP = {"type": "function_call", "id": "c", "name": "look", "arguments": {"q": 3}}
USAGE = {"total_input_tokens": 100, "total_output_tokens": 15, "total_thought_tokens": 5}
ENDED = {"id": "i", "model": "gemini-2.5-pro", "status": "requires_action", "usage": USAGE}
TEXT = {"type": "text", "text": "On it."}
INTERACTION = ENDED | {"steps": [{"type": "model_output", "content": [TEXT]}, STEP]}
STEPS = [
    {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
    {"event_type": "step.delta", "index": 0, "delta": TEXT},
    {"event_type": "step.start", "index": 1, "step": STEP | {"arguments": {}}},
    {
        "event_type": "step.delta",
        "index": 1,
        "delta": {"type": "arguments_delta", "arguments": '{"q": 3}'},
    },
    {"event_type": "interaction.completed", "interaction": ENDED},
]

CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"q": 3}'}}
BILLED = {"usage": {"billed_units": {"input_tokens": 100.0, "output_tokens": 20.0}}}
CHAT = BILLED | {"message": {"content": [TEXT], "tool_calls": [CALL]}}
DELTAS = [
    {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": "On it."}}}},
    {"type": "tool-call-start", "index": 0, "delta": {"message": {"tool_calls": CALL}}},
    {"type": "message-end", "delta": BILLED},
]

both = pytest.mark.parametrize(
    ("api", "whole", "events"),
    [(Interactions(), INTERACTION, STEPS), (CohereChat(), CHAT, DELTAS)],
    ids=["gemini", "cohere"],
)


def replies(api, whole, events):
    reader = api.stream_reader()
    reader.feed(server_sent(events))
    return api.read_reply(whole), reader.reply()


@both
def test_a_reply_is_read_whole_or_streamed(api, whole, events):
    for reply in replies(api, whole, events):
        assert (reply.message.text, reply.usage[:2], reply.partial) == ("On it.", (100, 20), False)
        assert [(call.name, call.args) for call in reply.message.calls] == [("look", {"q": 3})]


@both
def test_no_reply_makes_the_reader_raise(api, whole, events):
    chance = random.Random(1)
    for _ in range(200):
        read = replies(api, spoil(whole, chance), [spoil(event, chance) for event in events])
        assert all(isinstance(reply, ModelReply) for reply in read)


def test_the_documents_that_cohere_is_given_count_as_text():
    result = {"role": "tool", "content": [{"type": "document", "document": {"data": {"a": "two"}}}]}
    body = {"model": "command-r", "documents": ["one"], "messages": [result]}
    request = CohereChat().read_request("", body)
    first, second = (request.convert(source).text for source in request.sources)
    assert "one" in first and "two" in second


@pytest.mark.parametrize("stream", [False, True])
def test_a_loop_on_interactions_is_limited_priced_and_stopped(stream):
    sent = []

    def respond(request):
        sent.append(json.loads(request.content))
        if stream:
            headers = {"content-type": "text/event-stream"}
            return httpx2.Response(200, headers=headers, content=iter([server_sent(STEPS)]))
        return httpx2.Response(200, json=INTERACTION)

    http = httpx2.Client(transport=httpx2.MockTransport(respond), trust_env=False)
    options = {"base_url": "http://127.0.0.1", "httpx_client": http}
    client = genai.Client(api_key="x", vertexai=False, http_options=options)
    history = [{"type": "user_input", "content": [{"type": "text", "text": "Why?"}]}]
    with pytest.raises(CircuitBreakerException) as trip, Guard(max_cost=0.10).run() as run:
        for _ in range(5):
            list(client.interactions.create(model="gemini-2.5-pro", input=history, stream=stream))
            history += [STEP, {"type": "function_result", "call_id": "c", "result": "Nothing."}]
    listed = calc_price(Usage(input_tokens=100, output_tokens=20), "gemini-2.5-pro").total_price
    assert (trip.value.reason, len(sent), run.cost) == ("repeat", 3, 3 * listed)
    longest = Usage(output_tokens=sent[0]["generation_config"]["max_output_tokens"])
    assert 0.09 < calc_price(longest, "gemini-2.5-pro").total_price < 0.10
