from agentguard.engine.messages import ToolCall
from agentguard.engine.rules import LoopLimits
from agentguard.engine.turns import Turn
from tests.support.watching import Watched

KEY = bytes(range(32))


def made_turn():
    loops = Watched(LoopLimits(), 4)
    calls = [ToolCall("", "mail", {"to": "ada@example.com"}), ToolCall("", "ask Ada", {}, False)]
    loops.propose(calls, "Writing to Ada", 7, 3)
    loops.answer(0, "Error: Ada is away", False)
    return loops.reader.turn


def test_stored_bytes_hold_no_text_and_no_hash_that_works_without_the_key():
    turn = made_turn()
    data = turn.to_bytes(KEY)
    assert b"Ada" not in data
    assert b"example" not in data
    one, other = (Turn.from_bytes(turn.to_bytes(key)).actions[0] for key in (KEY, KEY[::-1]))
    assert one.key != other.key
    assert one.result != other.result


def test_the_first_format_stays_readable():
    data = (
        b'[1,4,7,3,0,1,"",[["mail","00000000000000aa","00000000000000bb",1,0],["f","cc","",0,9]]]'
    )
    turn = Turn.from_bytes(data)
    assert (turn.agent, turn.span_id, turn.step, turn.fresh, turn.rehash) == (4, 7, 3, False, True)
    assert [(a.tool, a.key[-1], bool(a.result), a.failed, a.ignored) for a in turn.actions] == [
        ("mail", 0xAA, True, True, 0),
        ("f", 0xCC, False, False, 9),
    ]
