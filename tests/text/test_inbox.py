"""The worker's side of the pipe, with nothing taking text out of it."""

import orjson

from agentguard.privacy import inbox, protocol
from agentguard.privacy.endpoint import listen
from agentguard.privacy.options import ScrubOptions
from agentguard.privacy.snapshot import snapshot
from tests.support.worker import require_model


def test_a_worker_that_is_behind_holds_a_bounded_amount_and_counts_the_rest(home, monkeypatch):
    require_model()
    monkeypatch.setattr(inbox, "MAX_HELD_BYTES", 50_000)
    monkeypatch.setattr(inbox, "_NOTE_BYTES", 5_000)
    home.mkdir()
    listener, endpoint = listen(home)
    box, done = inbox.Inbox(listener, endpoint.key), []
    with listener, endpoint.connect() as connection:

        def ask(request):
            connection.send_bytes(request)
            done.extend(protocol.Reply(*orjson.loads(connection.recv_bytes())).done)

        for n in range(100):
            text = ("R", n, "output", 0), snapshot("x" * 9_000) + b"\n"
            ask(protocol.write_batch(n, ScrubOptions().to_json(), [text]))
        held = box.take(0)
        assert sum(batch.weigh() for batch in held) < 56_000
        for batch in held:
            box.finish(batch)
        ask(b"")
        box.close()
    assert sorted(number for number, _ in done) == list(range(100))
    assert sum(withheld.get("overload", 0) for _, withheld in done) == 95
