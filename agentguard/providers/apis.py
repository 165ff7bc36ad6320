"""Which API a request or a response belongs to. A new API is a module here, and a line in _APIS."""

from functools import lru_cache

from agentguard.engine.messages import Message, ModelReply
from agentguard.providers.anthropic import Messages
from agentguard.providers.api import Api
from agentguard.providers.bedrock import Converse, Invoke
from agentguard.providers.cohere import CohereChat
from agentguard.providers.fields import fields, pick
from agentguard.providers.gemini import EmbedContent, GenerateContent
from agentguard.providers.gemini_interactions import Interactions
from agentguard.providers.openai_chat import Chat, Completions
from agentguard.providers.openai_embeddings import Embeddings
from agentguard.providers.openai_responses import Responses

_APIS = (
    Chat(),
    Responses(),
    Messages(),
    GenerateContent(),
    Converse(),
    Invoke(),
    Embeddings(),
    EmbedContent(),
    Completions(),
    Interactions(),
    CohereChat(),
)


@lru_cache(256)
def api_for(method: str, path: str) -> Api | None:
    """By the path alone: gateways serve these APIs from any host."""
    if method.upper() != "POST":
        return None
    path = path.partition("?")[0].rstrip("/")
    return next((api for api in _APIS if api.path.search(path)), None)


def read_response(response: object) -> ModelReply:
    """Read a whole response of any of the APIs by its shape, as an SDK's object or as JSON."""
    if isinstance(response, str):
        return ModelReply(Message("assistant", response), None)
    body = fields(response)
    if "choices" in body:
        return Chat().read_reply(body)
    if "candidates" in body:
        return GenerateContent().read_reply(body)
    if pick(body, "output", "message"):
        return Converse().read_reply(body)
    return (Responses() if "output" in body else Messages()).read_reply(body)
