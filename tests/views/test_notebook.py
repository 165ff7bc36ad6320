import pickle
import subprocess
import sys
from contextlib import suppress
from html.parser import HTMLParser

import pytest
from IPython.core.formatters import DisplayFormatter

import agentguard
from agentguard import CircuitBreakerException, Guard

MARKUP = '<img src=x onerror="alert(1)"> $a$ &amp;'


class Shown(HTMLParser):
    """What Jupyter shows of a value."""

    def __init__(self, value):
        super().__init__()
        self.tags, self.pieces, self.rows, self.in_cell = set(), [], [], False
        self.html = DisplayFormatter().format(value)[0]["text/html"]
        self.feed(self.html)
        self.text = "".join(self.pieces)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.pieces.append(data)
        if self.in_cell:
            self.rows[-1][-1] += data


def step(run, tool, args, tokens=1000, model="gpt-4o"):
    with run.model_call(model, "Hello") as call:
        proposed = [{"id": "c", "name": tool, "args": args}]
        call.record(tool_calls=proposed, input_tokens=tokens, output_tokens=100)
    with run.tool(tool, args, call_id="c") as call:
        call.record(f"Found {args}")


def looped():
    with suppress(CircuitBreakerException), Guard().run("refund", labels={"plan": "pro"}) as run:
        for tokens in (1000, 2000, 3000):
            step(run, "search", {}, tokens)
    return run


def test_a_run_shows_its_trip_its_projection_and_the_calls_that_repeated():
    run = looped()
    shown = Shown(run)
    assert "refund · tripped: repeat · 3 steps" in shown.text
    assert run.trip.message in shown.text
    assert "Projection: unstopped" in shown.text
    assert [" repeated" in row[0] for row in shown.rows[1:]] == [False, *[True] * 5]
    assert [row[-1].strip() for row in shown.rows[:3]] == ["Cost", "$0.018", "$0.0035"]


def test_a_run_shows_while_it_is_open_and_marks_an_assumed_price():
    with Guard().run() as run:
        assert "running" in Shown(run).text
        step(run, "search", {}, model="home-made")
        assert "?$0.0075" in Shown(run).text
        assert "? assumed" in Shown(run).text


def test_a_long_run_shows_both_ends_and_converts_whole():
    with Guard(max_steps=None).run() as run:
        for number in range(500):
            step(run, f"tool_{number}", {"page": number})
    shown = Shown(run)
    assert len(shown.html) < 60_000
    assert all(part in shown.text for part in ("tool_0", "941 more", "tool_499"))
    assert len(run.to_dataframe()) == 1001


def test_markup_and_dollar_signs_stay_text(monkeypatch):
    # The store would turn so odd a name into a pseudonym, and leave nothing to escape.
    monkeypatch.setattr("agentguard.privacy.labels.is_sensitive", lambda *_: False)
    with Guard().run(MARKUP, labels={"note": MARKUP}) as run:
        step(run, MARKUP, {}, model=MARKUP)
    groupings = ("tool", "model", "task", "label:note")
    for value in (run, agentguard.runs(), *map(agentguard.stats, groupings)):
        shown = Shown(value)
        assert MARKUP in shown.text
        assert "img" not in shown.tags
        assert all(piece == "$" for piece in shown.pieces if "$" in piece)  # Or MathJax reads it.


def test_frames_hold_numbers_that_add_up_to_the_run():
    run = looped()
    spans, tools = run.to_dataframe(), agentguard.stats().to_dataframe()
    runs = agentguard.runs().to_dataframe()
    assert [each.cost.sum() for each in (spans, runs, tools)] == pytest.approx([0.018] * 3)
    assert spans.step.dropna().tolist() == [1, 2, 3]
    assert spans.input_tokens.sum() == 6000
    assert runs.loc[0, ["id", "trip", "label.plan"]].tolist() == [run.id, "repeat", "pro"]
    assert runs.revenue.dtype == "float64"
    assert runs.started_at.dt.tz is not None


@pytest.mark.parametrize("by", ["tool", "model", "day", "task", "label:plan"])
def test_empty_statistics_say_so_and_keep_their_columns(by):
    empty = agentguard.stats(by)
    assert "are stored" in Shown(empty).text
    looped()
    full = agentguard.stats(by)
    assert list(empty.to_dataframe().columns) == list(full[0].to_dict())
    assert Shown(pickle.loads(pickle.dumps(full))).html == Shown(full).html


def test_rendering_needs_neither_the_dashboard_nor_pandas():
    script = """
import sys
sys.modules.update(dict.fromkeys(["jinja2", "starlette", "uvicorn", "plotly", "pandas"]))
import agentguard
with agentguard.Guard().run("refund") as run, run.tool("search"):
    pass
values = run, agentguard.stats(), agentguard.runs()
print([value._repr_html_().count("<table") for value in values])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[1, 2, 1]\n", done.stderr
