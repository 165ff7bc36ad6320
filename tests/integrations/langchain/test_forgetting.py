"""A run that has ended is let go, however it ended."""

import asyncio
import gc
from contextlib import suppress

import pytest

from agentguard_langchain import AgentGuardHandler, _spans
from tests.integrations.langchain.rig import FETCH, QUESTION
from tests.support.server import Reply


@pytest.mark.parametrize("reply", [FETCH, Reply(status=500)], ids=["a trip", "a provider's error"])
def test_a_task_that_failed_does_not_keep_its_spans(rig, reply):
    async def ask():
        with suppress(Exception):
            await rig.agent().ainvoke(QUESTION, {"callbacks": [AgentGuardHandler()]})

    rig.server.script, before = [reply], set(_spans._by_id)
    asyncio.run(ask())
    assert rig.server.requests
    for _ in range(3):  # Each entry that goes may free another's id.
        gc.collect()
    assert set(_spans._by_id) <= before
