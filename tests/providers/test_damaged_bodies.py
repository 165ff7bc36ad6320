"""Whatever a request or a reply holds, the caller gets its bytes and the call is not free."""

import json
import random

import httpx2
import pytest

from agentguard import Guard
from tests.support.provider_bodies import EXCHANGES
from tests.support.spoiling import spoil

ROUNDS = 40
NOISE = [b"", b"\0", b"\xff\xfe", b"[" * 5000, b'{"a":' * 2000, b"data: ", b"\n", b'"', b"9" * 5000]

every_api = pytest.mark.parametrize("exchange", EXCHANGES.values(), ids=EXCHANGES)


def damage(data, chance):
    """Up to two stretches are lost, said twice or overwritten."""
    for _ in range(chance.randrange(3)):
        start, end = sorted(chance.randint(0, len(data)) for _ in range(2))
        middle = chance.choice([*NOISE, data[start:end] * 2, chance.randbytes(20)])
        data = data[:start] + middle + data[chance.choice([start, end, len(data)]) :]
    return data


def streaming(exchange):
    url = exchange.url.replace(":generateContent", ":streamGenerateContent")
    url = url.replace("/converse", "/converse-stream")
    url = url.replace("/invoke", "/invoke-with-response-stream")
    return url, exchange.request | ({"stream": True} if url == exchange.url else {})


def run_of(url, sent, answer, chance):
    """Post through a real client. The answer comes in two pieces, cut anywhere."""
    cut, received = chance.randint(0, len(answer)), []

    def respond(request):
        received.append(request.content)
        return httpx2.Response(200, content=iter([answer[:cut], answer[cut:]]))

    client = httpx2.Client(transport=httpx2.MockTransport(respond), trust_env=False)
    with Guard(max_cost=1_000_000).run() as run:
        assert client.post(url, content=sent).content == answer
    assert received == [sent]
    return run


@every_api
def test_a_damaged_reply_is_passed_on_and_charged(exchange):
    chance, url, request = random.Random(1), exchange.url, exchange.request
    for _ in range(ROUNDS):
        answer = damage(json.dumps(spoil(exchange.reply, chance)).encode(), chance)
        assert run_of(url, json.dumps(request).encode(), answer, chance).cost > 0, answer


@every_api
def test_a_damaged_stream_is_passed_on_and_charged(exchange):
    chance, (url, request) = random.Random(2), streaming(exchange)
    for _ in range(ROUNDS):
        events = [{k: spoil(v, chance) for k, v in each.items()} for each in exchange.events]
        events = json.loads(json.dumps(events).replace("\\ud83d", ""))
        answer = damage(exchange.encode(events), chance)
        assert run_of(url, json.dumps(request).encode(), answer, chance).cost > 0, answer


@every_api
def test_a_damaged_request_is_sent_as_it_is_and_charged_if_it_is_a_step(exchange):
    chance, answer, steps = random.Random(3), json.dumps(exchange.reply).encode(), 0
    for _ in range(ROUNDS):
        request = {key: spoil(value, chance) for key, value in exchange.request.items()}
        run = run_of(exchange.url, damage(json.dumps(request).encode(), chance), answer, chance)
        assert (run.cost > 0) == (run.steps > 0), request
        steps += run.steps
    assert steps > ROUNDS / 6
