"""A real chat client on the scripted server, and a tool that counts the runs of its body."""

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from tests.support.server import Call, Reply

FETCH = Reply(calls=[Call("fetch", {"url": "https://example.com/a"})])
QUESTION = {"messages": [("user", "Read the page.")]}


def turns(*replies):
    """A script that follows each conversation's own length, so that runs can share a server."""
    return lambda request: replies[min(request.turn, len(replies) - 1)]


class Rig:
    def __init__(self, server, provider):
        self.server, self.provider = server, provider
        self.ran = []
        self.result = lambda: "404 Not Found"
        server.script = [FETCH]

        @tool
        def fetch(url: str) -> str:
            """Fetch a page."""
            self.ran.append(url)
            return self.result()

        self.fetch = fetch

    @property
    def counts(self):
        """Requests that reached the server, and tool bodies that ran."""
        return len(self.server.requests), len(self.ran)

    def fail(self):
        def raise_():
            raise ConnectionError("404 Not Found")

        self.result = raise_

    def model(self, **options):
        options = {"api_key": "x", "max_retries": 0, **options}
        if self.provider == "anthropic":
            options = {"model": "claude-sonnet-4-5", "max_tokens": 1024, **options}
            return ChatAnthropic(base_url=self.server.origin, **options)
        return ChatOpenAI(base_url=self.server.url, **{"model": "gpt-4o", **options})

    def bound(self, **options):
        return self.model(**options).bind_tools([self.fetch])

    def agent(self, model=None, tools=None, **options):
        return create_agent(model or self.model(), tools or [self.fetch], **options)

    def by_hand(self, config, model=None, run_tool=None, question="Read the page."):
        """The loop that people write themselves."""
        model = model or self.bound()
        run_tool = run_tool or (lambda call: self.fetch.invoke(call, config))
        messages = [HumanMessage(question)]
        while True:
            messages.append(reply := model.invoke(messages, config))
            if not reply.tool_calls:
                return reply
            messages += map(run_tool, reply.tool_calls)
