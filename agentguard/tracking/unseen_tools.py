"""Signs that a request comes from a proposed call, where no span stands for the running tool."""

from collections.abc import Iterator, Mapping

from agentguard.tracking.agents import Proposal
from agentguard.tracking.run import Run


def unseen_calls(run: Run) -> list[Proposal]:
    """Those that may be running now."""
    return [each for each in run.agents.open_proposals() if not (each.attempts or each.answered)]


def is_running_as(proposal: Proposal, function: str, variables: Mapping[str, object]) -> bool:
    """Whether a function on the stack has the call's name and its arguments."""
    arguments = _arguments(proposal)
    if proposal.call.name != function or not arguments.keys() <= variables.keys():
        return False
    return all(
        variables[name] == value
        for name, value in arguments.items()
        if type(value) in (str, int) and type(variables[name]) is type(value)
    )


def tasks_of(proposal: Proposal) -> Iterator[str]:
    """The arguments that a sub-agent, not yet begun, could be given as its prompt."""
    for value in () if proposal.called_a_model else _arguments(proposal).values():
        # One that was copied from the question may be the next user's question too.
        if isinstance(value, str) and " " in value and value not in _question(proposal):
            yield value


def _question(proposal: Proposal) -> str:
    prompt = proposal.prompt
    return prompt.message(-1).text if prompt and prompt.total.size else ""


def _arguments(proposal: Proposal) -> Mapping[str, object]:
    return proposal.call.args if isinstance(proposal.call.args, dict) else {}
