"""Custom workflows of the shapes that people write."""

from llama_index.core.llms import ChatMessage
from llama_index.core.workflow import Context, Event, StartEvent, StopEvent, Workflow, step

from tests.integrations.llamaindex.rig import answer


class Again(Event):
    pass


class Job(Event):
    item: object


class Done(Event):
    item: object


def repeating(body, *, send=False, retry_policy=None):
    """One step that awaits `body` until that returns something."""

    class Repeating(Workflow):
        @step(retry_policy=retry_policy)
        async def work(self, ctx: Context, ev: StartEvent | Again) -> Again | StopEvent | None:
            if (result := await body(ctx)) is not None:
                return StopEvent(result)
            return ctx.send_event(Again()) if send else Again()

    return Repeating(timeout=20)


def fanning_out(body, count, *, workers):
    class FanOut(Workflow):
        @step
        async def split(self, ctx: Context, ev: StartEvent) -> Job | None:
            for number in range(count):
                ctx.send_event(Job(item=number))

        @step(num_workers=workers)
        async def work(self, ev: Job) -> Done:
            return Done(item=await body(ev.item))

        @step
        async def gather(self, ctx: Context, ev: Done) -> StopEvent | None:
            done = ctx.collect_events(ev, [Done] * count)
            return done and StopEvent(len(done))

    return FanOut(timeout=60)


def tool_calling(llm, tool):
    """An agent as a workflow, which fans each turn's calls out."""
    history, asked = [ChatMessage("Read the page.")], []

    class HandMade(Workflow):
        @step
        async def think(self, ctx: Context, ev: StartEvent | Again) -> Job | StopEvent | None:
            response = await llm.achat_with_tools(
                [tool], chat_history=history, allow_parallel_tool_calls=True
            )
            history.append(response.message)
            asked[:] = llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
            for call in asked:
                ctx.send_event(Job(item=call))
            return None if asked else StopEvent(str(response))

        @step
        async def act(self, ev: Job) -> Done:
            return Done(item=answer(ev.item, await tool.acall(**ev.item.tool_kwargs)))

        @step
        async def gather(self, ctx: Context, ev: Done) -> Again | None:
            done = ctx.collect_events(ev, [Done] * len(asked))
            history.extend(each.item for each in done or ())
            return done and Again()

    return HandMade(timeout=20)
