"""Runs to look at, and ways to read a page."""

from playwright.sync_api import expect

from agentguard import Budget, Guard
from tests.support.records import Script

MARKUP = """</pre>"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}&amp;`b`"""


def runaway(recorder, name="refund", tool="fetch_url", **options):
    script = Script(recorder, name, **options)
    script.step("search", 500)
    loop = [script.step(tool, tokens, ms=400).id for tokens in (1000, 2000, 3000)]
    return script.trip(tool=tool, span_ids=tuple(loop))


def healthy(recorder, name="triage", **options):
    script = Script(recorder, name, **options)
    script.step("search", ms=50)
    return script.end()


def spend(amount, tokens, **labels):
    guard = Guard(budgets=[Budget(amount, per="month", by="customer", name=labels.pop("budget"))])
    with guard.run(labels=labels) as run, run.model_call("gpt-4o", "Hello") as call:
        call.record(text="Hello", input_tokens=tokens, output_tokens=0)
    assert guard.flush()


def plotted(page, chart):
    expect(page.locator(f"#{chart} .trace").first).to_be_attached()
    return page.locator(f"#{chart}").evaluate("chart => chart.data.map(trace => trace.y)")


def cells(row):
    row.page.wait_for_load_state()
    return [text.strip() for text in row.locator("th, td").all_inner_texts()]


def names(page, table):
    return page.locator(f"{table} tbody th")


def sort_by(page, table, title):
    page.locator(f"{table} thead").get_by_role("link", name=title, exact=True).click()
