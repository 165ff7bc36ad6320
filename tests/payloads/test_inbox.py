"""The worker's side of the pipe, with nothing taking text out of it."""

from contextlib import closing

import orjson

from agentguard.payloads import inbox, protocol
from agentguard.payloads.endpoint import listen
from agentguard.payloads.snapshot import snapshot
from agentguard.privacy.options import ScrubOptions
from tests.support.worker import require_model


def test_a_worker_that_is_behind_holds_a_bounded_amount_and_counts_the_rest(home, monkeypatch):
    require_model()
    monkeypatch.setattr(inbox, "MAX_HELD_BYTES", 50_000)
    monkeypatch.setattr(inbox, "_NOTE_BYTES", 5_000)
    home.mkdir()
    listener, endpoint = listen(home)
    box, done = inbox.Inbox(listener, endpoint.key), []
    with listener, closing(endpoint.connect()) as connection:

        def ask(request):
            connection.send_bytes(request)
            done.extend(protocol.Reply(*orjson.loads(connection.recv_bytes())).done)

        for n in range(100):
            text = protocol.write_text(("R", n, "output", 0), snapshot("x" * 9_000))
            ask(protocol.write_batch(n, ScrubOptions().to_json(), [text]))
        held = box.take(0)
        assert sum(batch.weigh() for batch in held) < 56_000
        for batch in held:
            box.finish(batch)
        ask(b"")
        box.close()
    assert sorted(number for number, _ in done) == list(range(100))
    assert sum(withheld.get("overload", 0) for _, withheld in done) == 95


def test_an_awaited_batch_is_answered_when_it_is_done_or_the_wait_is_over(home, monkeypatch):
    require_model()
    home.mkdir()
    listener, endpoint = listen(home)
    box = inbox.Inbox(listener, endpoint.key)
    with listener, closing(endpoint.connect()) as connection:

        def send(number, seconds):
            monkeypatch.setattr(protocol, "AWAIT_SECONDS", seconds)
            text = protocol.write_text(("R", number, "output", 0), snapshot("hello"))
            batch = protocol.write_batch(number, ScrubOptions().to_json(), [text])
            connection.send_bytes(batch + protocol.AWAITED)

        def done():
            return protocol.Reply(*orjson.loads(connection.recv_bytes())).done

        send(0, 60)
        (batch,) = box.take(60)
        assert not connection.poll(0.05)
        box.finish(batch)
        assert done() == [[0, {}]]
        send(1, 0)
        assert done() == []
        box.close()
