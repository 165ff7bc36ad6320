"""One action or one search in new words, as against work through a list."""

import pytest

from agentguard.engine.rules import ToolRule
from tests.support.watching import Did, each, watch

REASONS = [
    "See what is owed",
    "Confirm the total",
    "Double-check before answering",
    "The customer asked again",
    "Make sure nothing changed",
    "One last time",
]
BUGS = ["Blurred logo", "Slow login", "No footer", "Wrong currency", "Broken link", "Typo"]


def remarks(name, texts, result, **args):
    return [Did("act", {**args, name: text}, result(n, text)) for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    "turns",
    [
        remarks("reason", REASONS, lambda n, text: "Total: 40 EUR", order=7),
        remarks("reason", REASONS, lambda n, text: f"Refund #{n} made: {text}", order=7),
        remarks("description", REASONS, lambda n, text: "Total: 40 EUR", order=7),
        remarks("description", REASONS, lambda n, text: "", command="make"),
    ],
    ids=["a read", "a write", "a description", "a command's description"],
)
def test_an_action_whose_remark_alone_changes_is_stopped(turns):
    assert watch(turns)[:2] == ("repeat", 5)
    assert watch(turns, max_repeats=None) is None


@pytest.mark.parametrize("result", ["Opened issue #{0}", "Saved.", "", "To do: {1}"])
def test_a_description_that_is_the_work_is_no_remark(result):
    assert watch(remarks("description", BUGS, result.format, project="site")) is None


def test_results_excuse_a_reworded_call_as_they_do_an_identical_one():
    assert watch(remarks("reason", REASONS, lambda n, text: "running", job=1)) is None
    assert watch(remarks("reason", REASONS, lambda n, text: BUGS[n], scroll="down")) is None


@pytest.mark.parametrize(("agents", "requests"), [("ab", 10), ("abc", 12)])
def test_reworded_handoffs_are_a_cycle(agents, requests):
    def handoff(n):
        note = f"{REASONS[n % 6]} {'now ' * n}"
        return [Did(f"transfer_to_{agents[n % len(agents)]}", {"message": note}, f"Over: {note}")]

    assert watch(each(30, handoff))[:2] == ("cycle", requests)


def test_handoffs_with_new_work_between_them_pass():
    def lap(n):
        there, back = (Did("handoff", {"to": to, "reason": f"Part {n}"}) for to in "ab")
        return [there, Did("write", {"part": n}), back]

    assert watch(each(20, lap)) is None


PARAPHRASES = [
    "refund policy for annual plans",
    "annual plan refunds",
    "how to get money back on a yearly plan",
    "cancel annual subscription refund",
    "yearly subscription cancellation policy",
    "money back guarantee",
]


def searches(queries, result, tool="search"):
    return [Did(tool, {"query": query, "limit": 5}, result.format(query)) for query in queries]


@pytest.mark.parametrize(
    "result",
    ["", "[]", '{{"hits": [], "total": 0}}', "Nothing matches {!r}.", "Error: index offline"],
)
def test_a_reworded_search_is_stopped_at_its_fifth_call(result):
    turns = searches(PARAPHRASES, result)
    assert watch(turns)[:2] == ("no_progress", 5)
    assert watch(turns[:5], tools={"search": ToolRule(max_no_progress=12)}) is None


@pytest.mark.parametrize(
    "queries",
    [
        [f"status of order {n}" for n in range(9)],
        [f"unused imports in lib/{bug.split()[0]}.py" for bug in BUGS],
        [
            f"cheap hotels in {city}"
            for city in ("Rome", "New York", "Oslo", "La Paz", "Lima", "Bonn")
        ],
        ["Ada Byron", "Ada Stone", "Tom Stone", "Tom Byron", "Eve Byron", "Eve Stone"],
        BUGS,
    ],
    ids=["ids", "files", "places", "people", "topics"],
)
def test_a_list_is_not_rewording(queries):
    assert watch(searches(queries, "No results found.")) is None


def test_rewording_that_finds_something_passes():
    assert watch(searches(PARAPHRASES, "Help page on {}")) is None


def test_supplying_what_each_error_asks_for_is_progress():
    fields = ["path", "range", "start", "end", "mode"]
    turns = [
        Did("read", {"with": dict.fromkeys(fields[:n], "x")}, f"'{name}' is required", True)
        for n, name in enumerate(fields)
    ]
    assert watch(turns, max_no_progress=5) is None


def test_a_page_that_ignores_every_click():
    def clicks(buttons):
        return [Did("click", {"button": button}, "Accept cookies? " * 40) for button in buttons]

    assert watch(clicks("abcadefg"))[:2] == ("no_progress", 6)
    assert watch(clicks("abcdefgh")) is None


@pytest.mark.parametrize(
    "result",
    ["No articles.", "Keine Treffer", "No pages about {}", '{{"items": null}}', "Try other words."],
)
def test_one_stock_answer_to_every_wording_is_nothing_found(result):
    assert watch(searches(PARAPHRASES, result))[:2] == ("no_progress", 5)


@pytest.mark.parametrize("result", ["Saved.", "The index is still building.", '[{{"page": 4}}]'])
def test_an_acknowledgement_a_wait_or_data_is_not(result):
    assert watch(searches(PARAPHRASES, result)) is None


def test_only_a_search_has_stock_answers():
    assert watch([Did("proofread", {"text": text}, "No typos.") for text in PARAPHRASES]) is None


@pytest.mark.parametrize(("name", "requests"), [("top_k", 5), ("limit", 5), ("year", None)])
def test_asking_for_more_results_is_not_the_next_item(name, requests):
    turns = [Did("search", {"q": text, name: 10 + n}, []) for n, text in enumerate(PARAPHRASES)]
    stop = watch(turns)
    assert (stop and stop.requests) == requests


@pytest.mark.parametrize(
    "queries",
    [
        "ann lee lawsuit,bo chen lawsuit news,raj patel lawsuit,eva roy lawsuit news,li na lawsuit",
        "Rome hotels,hotels in Oslo,cheap hotels Lima,Bonn hotel deals,hotels near Graz",
        "nike recall,the adidas recall,puma recall details,asics recall,any fila recall",
    ],
)
def test_a_list_may_be_worded_unevenly(queries):
    assert watch(searches(queries.split(","), "No results found.")) is None


def test_a_comment_is_the_work_unless_a_rule_ignores_it():
    turns = remarks("comment", REASONS, lambda n, text: {"ticket": 7, "open": True}, ticket=7)
    assert watch(turns) is None
    assert watch(turns, tools={"act": ToolRule(ignore=["comment"])})[:2] == ("repeat", 3)
