"""A model that answers at once and reports no usage, as those in users' own tests do."""

from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class Instant(BaseChatModel):
    answer: Callable = lambda messages: AIMessage("No.")
    prompts: list = []  # noqa: RUF012  Pydantic copies it.

    @property
    def _llm_type(self):
        return "instant"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **kwargs):
        self.prompts.append(messages)
        assert len(self.prompts) < 1_000, "Nothing stopped it."
        return ChatResult(generations=[ChatGeneration(message=self.answer(messages))])
