"""Which agent a turn belongs to. Most detectors count within one history, never across two."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from agentguard.engine.actions import TurnReader
from agentguard.engine.conversations import Conversations, Exchange, Request, Standing
from agentguard.engine.detectors import Detectors, for_run
from agentguard.engine.detectors.base import Detector
from agentguard.engine.hashing import digest
from agentguard.engine.limits import check_spawning, check_steps
from agentguard.engine.messages import ToolCall
from agentguard.engine.records import SpanRecord
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import NO_CUE, Cue, Turn
from agentguard.providers.requests import ModelRequest, tail_of
from agentguard.runtime import faults
from agentguard.tracking.policy import Policy
from agentguard.tracking.prompts import Prompt, read_prompt
from agentguard.tracking.spawning import Lineage, lineage_of

HAND_OVER_NS = 5 * 10**9
"""A run that starts this soon after another, in its thread, may be the reply to its answer."""

_last_run = threading.local()


class Proposal(Struct, eq=False):
    """A tool call of an agent's latest turn."""

    call: ToolCall
    tool: str
    turn: Turn
    index: int
    history: "AgentHistory"
    agent: "Agent"
    span: SpanRecord
    """The model call that proposed it or, if none did, its own span."""
    prompt: Prompt | None
    attempts: int = 0
    running: bool = False
    paused: bool = False
    answered: bool = False
    failed: bool = False
    called_a_model: bool = False


class _Rules(NamedTuple):
    """Each Guard reads and judges the turns for itself, since its `ToolRule`s may differ."""

    reader: TurnReader
    detectors: Detectors


class AgentHistory:
    """One agent's turns, in order."""

    def __init__(self, number: int, shared: dict[Policy, list[Detector]]) -> None:
        self.number = number
        self.cue = NO_CUE
        """That of the step which it is taking, or took last."""
        self.asking: Exchange | None = None
        """Its request that has no reply yet."""
        self.exchange: Exchange | None = None
        """Its last request that got one."""
        self.prompt: Prompt | None = None
        self.proposals: list[Proposal] = []
        self.asked: dict[str, Proposal] = {}
        """The same, by id. A result with no id answers the last call that has none."""
        self.reply = ""
        self.busy = False
        """A model call is in flight."""
        self.side: Agent | None = None
        """For tools that the program calls by itself between a proposal and the next turn."""
        self.lineage: Lineage | None = None
        self.spawned_steps = 0
        """Taken since its latest turn, by the sub-agents whose `lineage` it is the root of."""
        self._rules: dict[Policy, _Rules] = {}
        self._shared = shared

    @property
    def occupied(self) -> bool:
        return self.busy or any(proposal.running for proposal in self.proposals)

    def is_followed_by(self, prompt: Prompt) -> bool:
        """Whether a prompt that answers none of its calls is still this agent's next turn.

        Calls that were never run, then another prompt, are extraction from many documents.
        """
        ignored = self.proposals and not any(p.attempts or p.answered for p in self.proposals)
        return not self.occupied and (prompt.extends or not ignored)

    def hear(self, text: str, policies: Sequence[Policy], *, interjected: bool = False) -> None:
        for policy in policies:
            reader = self._rules_of(policy).reader
            if interjected:
                reader.hear_interjection(text)
            reader.hear(text)

    def finish(self) -> None:
        """Its agent has returned, so its latest turn was an answer, such as an output tool's."""
        for reader, _ in self._rules.values():
            reader.final = reader.turn

    def begin_step(self, cue: Cue, asking: Exchange | None, policies: Sequence[Policy]) -> None:
        self.cue, self.asking = cue, asking
        for policy in policies:
            reader = self._rules_of(policy).reader
            if asking is not None and not asking.position and asking.quoted is None:
                reader.hear_opening()

    def before_step(self) -> Verdict | None:
        """Whether what has happened so far forbids another step."""
        cue, strictest = self.cue, None
        for policy, (_, detectors) in self._rules.items():
            most = policy.settings.max_steps
            verdict = check_steps(cue.step, most) or check_spawning(cue.spawned, most)
            if verdict := verdict or detectors.before_step(cue):
                strictest = _stricter(strictest, policy.own(verdict))
        return strictest

    def add_turn(
        self, calls: Sequence[ToolCall], reply: str, span: SpanRecord, policies: Sequence[Policy]
    ) -> tuple[Turn, Verdict | None]:
        """The turn as the first Guard reads it, and the strictest verdict on it."""
        turns, strictest = [], None
        for policy in policies:
            reader, detectors = self._rules_of(policy)
            turns.append(turn := reader.read(calls, reply, span.id, span.step or 0))
            turn.cue, turn.assignment = self.cue, self.asking.assignment if self.asking else None
            if verdict := detectors.on_turn(turn):
                strictest = _stricter(strictest, policy.own(verdict))
        return turns[0], strictest

    def add_result(self, proposal: Proposal, result: object, failed: bool) -> bool:
        """Say whether any Guard takes the result for an error."""
        reads_as_error = failed
        for reader, _ in self._rules.values():
            if reader.turn is not None and reader.turn.span_id == proposal.span.id:
                action = reader.turn.actions[proposal.index]
                try:
                    reader.answer(action, result, failed, proposal.called_a_model)
                except Exception as error:
                    faults.bug("a ToolRule's is_error", error)
                reads_as_error |= action.failed
        return reads_as_error

    def _rules_of(self, policy: Policy) -> _Rules:
        if policy not in self._rules:
            limits = policy.loop_limits
            shared = self._shared.get(policy) or self._shared.setdefault(policy, for_run(limits))
            self._rules[policy] = _Rules(TurnReader(limits, self.number), Detectors(limits, shared))
        return self._rules[policy]


def _stricter(first: Verdict | None, second: Verdict) -> Verdict:
    return first if first and first.enforced >= second.enforced else second


class Agent(Struct, eq=False):
    """A place in the call tree where turns follow each other: an agent, or a parallel branch."""

    history: AgentHistory | None = None
    relay: AgentHistory | None = None
    """Once an agent inside this one has handed off, the history that its successors share."""
    aside: Prompt | None = None
    """The latest prompt of a wrapped call, which is no turn."""
    structured: AgentHistory | None = None
    """Its calls for structured output, which come between its turns without being among them."""

    def hear_from(self, nested: AgentHistory, policies: Sequence[Policy], returned: bool) -> None:
        """A nested agent has ended. Its answer, if it gave one, is news to the agents around it."""
        if returned and nested is not self.relay:
            nested.finish()
        if nested.reply and not nested.proposals:
            for history in {self.history, self.relay}:
                if history is not None:
                    history.hear(nested.reply, policies)


class Agents:
    """A run's agents and their open proposals. The run's lock guards them."""

    def __init__(self, turns: list[Turn]) -> None:
        self.main = Agent()
        self.by_call_id: dict[str, list[Proposal]] = {}
        self.conversations = Conversations()
        self.left_at = 0
        """The step at which the run's last invocation ended, in its line of work."""
        self.open_steps = 0
        """The steps taken by the sub-agents that have not finished."""
        self._shared: dict[Policy, list[Detector]] = {}
        self._turns = turns
        self._count = 0

    def read(
        self, agent: Agent, request: ModelRequest, policies: Sequence[Policy], standing: Standing
    ) -> tuple[AgentHistory, Prompt]:
        """Find the history whose next turn this request is, and tell it what is new."""
        answered = self.find(tail_of(request)[0], agent, to_run=False) if self.by_call_id else None
        if answered is None and request.structured:
            history, prompt = self._find_structured(agent, request)
        else:
            history, prompt = self._find_history(agent, request, answered)
            agent.history = history
            self._read_input(history, prompt, policies)
        history.prompt, history.busy = prompt, True
        added = prompt.change.added
        goes_on = request.same_agent or answered is not None or (prompt.extends and bool(added))
        if not goes_on and request.sources:
            history.lineage = lineage_of(prompt.message(-1).text, self.by_call_id)
        if history.lineage is not None:
            standing.spawned = max(standing.spawned, history.lineage.count_step())
        asked = Request(
            len(request.sources),
            prompt.message,
            added if goes_on else None,
            request.structured,
            bool(request.tools),
            standing,
        )
        exchange = self.conversations.open(asked, history.exchange)
        history.begin_step(exchange.cue(standing.spawned), exchange, policies)
        return history, prompt

    def _read_input(
        self, history: AgentHistory, prompt: Prompt, policies: Sequence[Policy]
    ) -> None:
        heard: list[str] = []
        for message in prompt.change.added:
            if message.role == "tool":
                proposal = history.asked.get(message.call_id or "")
                if proposal is not None and not proposal.answered:
                    if self.conversations.is_report(message.text, history.exchange):
                        proposal.called_a_model = True
                    self.answer(proposal, message.text, message.failed)
            elif message.role != "assistant":
                heard.append(message.text)
                heard += [digest(each.data).hex() for each in message.attachments]
        if heard:
            roles = [message.role for message in prompt.change.added[-2:]]
            interjected = len(heard) == 1 and roles == ["tool", "user"]
            history.hear("\n".join(heard), policies, interjected=interjected)

    def _find_structured(self, agent: Agent, request: ModelRequest) -> tuple[AgentHistory, Prompt]:
        history = agent.structured
        prompt = read_prompt(request, history.prompt if history else None)
        if history is None or history.busy:
            history = agent.structured = self._numbered()
        return history, prompt

    def _find_history(
        self, agent: Agent, request: ModelRequest, answered: Proposal | None
    ) -> tuple[AgentHistory, Prompt]:
        base = answered.prompt if answered else None
        if answered is not None and not answered.history.busy:
            history = answered.history
            return history, read_prompt(request, base or history.prompt, history.asked.get)
        history = agent.history or self.new_history(agent)
        prompt = read_prompt(request, base or history.prompt, history.asked.get)
        vouched = request.same_agent or (answered and not history.busy)
        if not (vouched or history.is_followed_by(prompt)):
            history = self.new_history(agent)
        return history, prompt

    def new_history(self, agent: Agent) -> AgentHistory:
        """The agent's old one lives on through its proposals."""
        agent.history = self._numbered()
        return agent.history

    def _numbered(self) -> AgentHistory:
        self._count += 1
        return AgentHistory(self._count - 1, self._shared)

    def find(self, call_id: str | None, agent: Agent, *, to_run: bool) -> Proposal | None:
        """The open proposal with this id. Some providers reuse ids, so the nearest one wins."""
        found = self.by_call_id.get(call_id or "")
        if not found:
            return None
        if len(found) == 1:
            return found[0]
        return max(
            reversed(found),
            key=lambda p: (p.agent is agent, not p.attempts if to_run else not p.history.busy),
        )

    def latest(self, call_id: str) -> Proposal | None:
        found = self.by_call_id.get(call_id)
        return found[-1] if found else None

    def propose(
        self,
        history: AgentHistory,
        agent: Agent,
        calls: Sequence[ToolCall],
        reply: str,
        span: SpanRecord,
        policies: Sequence[Policy],
    ) -> Verdict | None:
        """Start the history's next turn."""
        turn, verdict = history.add_turn(calls, reply, span, policies)
        self._turns.append(turn)
        if history.asking is not None:
            history.exchange, history.asking = history.asking, None
            self.conversations.close(history.exchange, turn, reply)
        if verdict and verdict.enforced:
            return verdict  # It never reaches the caller, whose retry answers the turn before.
        by_call_id = self.by_call_id
        for old in history.proposals:
            if old.call.id and len(found := by_call_id.pop(old.call.id)) > 1:
                by_call_id[old.call.id] = [other for other in found if other is not old]
        history.reply, history.side, history.proposals, history.asked = reply, None, [], {}
        history.spawned_steps = 0
        for index, call in enumerate(calls):
            tool = turn.actions[index].tool
            proposal = Proposal(call, tool, turn, index, history, agent, span, history.prompt)
            history.proposals.append(proposal)
            history.asked[call.id] = proposal
            if call.id:
                by_call_id.setdefault(call.id, []).append(proposal)
        return verdict

    def answer(self, proposal: Proposal, result: object, failed: bool) -> bool:
        """Take a proposed call's result, and say whether any Guard takes it for an error."""
        proposal.answered, proposal.failed = True, failed
        reads_as_error = proposal.history.add_result(proposal, result, failed)
        self._turns.append(proposal.turn)
        return reads_as_error

    def hand_over(self, now_ns: int) -> None:
        """An invocation has ended. Under a handler alone, a reply to its answer is another run."""
        _last_run.answer = self.conversations.latest, now_ns

    def take_over(self, now_ns: int) -> None:
        """An invocation begins."""
        answer, ended_ns = getattr(_last_run, "answer", (None, 0))
        if answer and not self._count and now_ns - ended_ns < HAND_OVER_NS:
            self.conversations.take_over(answer)

    def open_proposals(self) -> list[Proposal]:
        return [proposal for found in list(self.by_call_id.values()) for proposal in found]

    def prompt_bytes(self) -> int:
        """The size of the prompts that open proposals keep in memory."""
        prompts = {proposal.prompt for proposal in self.open_proposals()}
        return sum(prompt.total.size for prompt in prompts if prompt)

    def release(self) -> None:
        """Let go of the prompts of a run that nothing can continue."""
        for proposal in self.open_proposals():
            proposal.history.proposals, proposal.history.asked = [], {}
        self.by_call_id.clear()
        self.conversations = Conversations()
        self.main = Agent()
