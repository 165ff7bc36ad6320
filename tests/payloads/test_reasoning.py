import orjson

from agentguard.engine.messages import Message
from agentguard.payloads.payload import from_payload, map_leaves, to_payload


def test_reasoning_is_a_leaf_of_its_own_and_so_is_scrubbed():
    sent = orjson.loads(orjson.dumps(to_payload(Message("assistant", "done", reasoning="hm"))))
    kept = from_payload(map_leaves(sent, str.upper))
    assert (kept.text, kept.reasoning) == ("DONE", "HM")
