"""A fan-out takes the steps of its longest branch, however few workers serve it."""

import asyncio
import itertools

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms.mock import MockFunctionCallingLLM, MockLLM
from llama_index.core.workflow import Context, Event, StartEvent, StopEvent, Workflow, step

from agentguard import CircuitBreakerException, Guard


class Page(Event):
    number: int


class Read(Event):
    pass


async def test_200_events_through_one_worker_are_one_step():
    llm = MockLLM(max_tokens=1)

    class Reader(Workflow):
        @step
        async def spread(self, ctx: Context, ev: StartEvent) -> Page | None:
            await llm.acomplete("Before.")
            for number in range(200):
                ctx.send_event(Page(number=number))

        @step(num_workers=1)
        async def read(self, ev: Page) -> Read:
            await llm.acomplete(f"Page {ev.number}")
            return Read()

        @step
        async def gather(self, ctx: Context, ev: Read) -> StopEvent | None:
            if ctx.collect_events(ev, [Read] * 200):
                return StopEvent(await llm.acomplete("After."))
            return None

    with Guard().run() as run:
        await Reader().run()
    assert run.steps == 3


async def test_events_that_multiply_without_end_run_out_of_steps():
    llm, numbers = MockLLM(max_tokens=1), itertools.count()

    class Crawler(Workflow):
        @step(num_workers=1)
        async def crawl(self, ctx: Context, ev: StartEvent | Page) -> Page | StopEvent | None:
            await llm.acomplete(f"Page {next(numbers)}")
            ctx.send_event(Page(number=0))
            ctx.send_event(Page(number=1))

    with pytest.raises(CircuitBreakerException, match="max_steps"), Guard(max_steps=10).run():
        await Crawler().run()
    assert next(numbers) <= 21


async def test_gathered_agents_share_their_steps():
    agent = FunctionAgent(llm=MockFunctionCallingLLM(), tools=[])
    with Guard().run() as run:
        await asyncio.gather(*[agent.run(f"Question {n}") for n in range(40)])
    assert run.steps < 20  # A few begin only after the first has finished.
