import multiprocessing
import os
import re
from pathlib import Path

import pytest

from agentguard.runtime import faults
from agentguard.settings import load
from tests.support.docs import PAGES, examples, run_page


@pytest.fixture(scope="module")
def processes():
    """Examples change global state, so each page gets a process."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["langchain.agents", "llama_index.core.agent.workflow"])
    return context


def _run_in(page, environment, folder):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    run_page(page)
    assert not faults.bugs


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_the_python_examples_run(page, processes, tmp_path):
    process = processes.Process(target=_run_in, args=(page, dict(os.environ), tmp_path))
    process.start()
    process.join()
    assert process.exitcode == 0


def test_the_tutorial_prints_what_it_shows(capsys):
    def without_figures(text):
        return re.sub(r"\b[0-9A-Z]{26}\b|\$[\d.]+|\d+ steps", "", text).split()

    run_page("tutorial.md")
    shown = [text for text in examples("tutorial.md", "text") if text.startswith("Reason")]
    assert len(shown) == 2
    assert without_figures(capsys.readouterr().out) == without_figures("".join(shown))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "toml")])
def test_the_toml_examples_load(page):
    for example in examples(page, "toml"):
        Path("agentguard.toml").write_text(example, encoding="utf-8")
        assert any(source.endswith(".toml") for source in load().sources.values())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", PAGES[page].read_text("utf-8"))
    for name, anchor in links:
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
