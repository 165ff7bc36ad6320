"""OpenAI's embeddings, on Azure and on compatible servers too."""

import re

from agentguard.engine.messages import ModelReply
from agentguard.engine.records import Usage
from agentguard.providers.api import Api, new_request
from agentguard.providers.fields import Json, pick, positive
from agentguard.providers.openai_chat import model_and_provider, read_input, read_inputs
from agentguard.providers.requests import ModelRequest


class Embeddings(Api):
    path = re.compile(r"/embeddings$")

    def read_request(self, url: str, body: Json) -> ModelRequest | None:
        if not (sources := read_inputs(body.get("input"))):
            return None
        request = new_request(url, body, *model_and_provider(url, body), sources, read_input)
        request.kind = "embedding"
        return request

    def read_answer(self, body: Json, reply: ModelReply) -> None:
        # Voyage and Jina report the total alone.
        if reply.usage is None and (total := positive(pick(body, "usage", "total_tokens"))):
            reply.usage = Usage(total)
