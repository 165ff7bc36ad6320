from msgspec.structs import astuple

from agentguard.engine.messages import ToolCall
from agentguard.engine.rules import LoopLimits
from agentguard.engine.turns import Action, Assignment, Cue, LastTime, Turn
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


def test_every_fact_survives_being_stored():
    action = Action("f", b"key", b"result", True, 3, b"gist", LastTime.WAITING, True)
    cue, given = Cue(1, 2, 3, 4, 5), Assignment(b"task", True, False, b"its gist")
    stored = Turn(4, 7, 3, [action], True, True, None, 2, cue, given).to_bytes(KEY)
    turn = Turn.from_bytes(stored)
    assert (turn.reworded, turn.cue, astuple(turn.assignment)[1:3]) == (2, cue, (True, False))
    assert (turn.actions[0].last_time, turn.actions[0].long) == (LastTime.WAITING, True)
    assert len({turn.actions[0].gist, turn.actions[0].key, turn.assignment.task, b"task"}) == 4
    assert turn.assignment.gist not in (None, b"its gist", turn.assignment.task)


def test_an_assignment_that_was_stored_without_a_gist_is_read():
    turn = Turn.from_bytes(b'[2,0,1,1,0,0,"",[],0,[1,0,0,0,0],["aa",1,0]]')
    assert turn.assignment == Assignment(b"\xaa", True, False)
