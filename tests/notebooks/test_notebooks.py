import re
import tempfile
from pathlib import Path

import nbformat
import pytest

from tests.notebooks.refresh import NOTEBOOKS, execute
from tests.support.worker import require_model

# What each one's text says that its outputs show.
LESSONS = {
    "1": [
        r"Would have stopped run",
        r"50 steps cost \$2\.",
        r"trip.reason='repeat', trip.tool='fetch_url', trip.steps=3",
        r"Projection: unstopped",
        r"<run \w+ ok: 4 steps",
        r"(?s)This call was not run, because.*<run \w+ ok: 6 steps",
        r"(?s)I could not find out.*<run \w+ landed: 5 steps",
        r"cap of \$0\.25 .* \(\d+ steps, \$0\.2[0-4]",
    ],
    "2": [
        r"(?s)(fetch_url was called 3 times.*){2}(fetch_url was called 5 times.*){2}",
        r"The block raised too: repeat",
        r"AGENTGUARD_MAX_COTS",
        r"langchain-support",
    ],
    "3": [
        r"(?s)Carrying.*fetch_url.*search_docs.*lookup_order",
        r"initech[^\n]*-~\$",
        r"initech +tripped +budget",
        r"acme +ok",
        r"It reopens at",
    ],
    "4": [
        r"I am <PERSON_1> \(<EMAIL_1>\)",
        r"'A-1042' is on disk\n'Jane Doe' is not on disk\n'jane.doe@example.com' is not on",
        r"(?s)'teapot' is on disk.*has expired and was erased.*'teapot' is not on disk",
        r"'stapler' is not on disk\n'initech' is not on disk",
        r"Wrote 3 runs",
        r"Wrote 1 conversation",
    ],
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def words(notebook):
    found = []
    for output in outputs(notebook):
        data = output.get("data", {})
        markup = data.get("text/html", "").replace("</tr>", "\n")
        found += [output.get("text", ""), re.sub("<[^>]+>", "", markup), data.get("text/plain", "")]
    return "\n".join(found)


def missed_lessons(path, notebook):
    text = words(notebook)
    return [lesson for lesson in LESSONS[path.name[0]] if not re.search(lesson, text)]


def test_each_set_of_lessons_has_its_notebook():
    assert [path.name[0] for path in NOTEBOOKS] == list(LESSONS)


@each_notebook
def test_it_runs_with_no_key_and_shows_what_it_teaches(path):
    if "scrubbing" in path.name:
        require_model()
    notebook = execute(path)
    assert not missed_lessons(path, notebook), words(notebook)
    assert not re.search("Traceback|Warning|internal error", words(notebook))


@each_notebook
def test_its_saved_outputs_are_whole_static_and_name_no_local_folder(path):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not missed_lessons(path, notebook)
    kinds = {kind for output in outputs(notebook) for kind in output.get("data", ())}
    assert kinds <= {"text/plain", "text/html", "image/png"}
    assert ("image/png" in kinds) == any("plt.show" in cell.source for cell in code)
    assert not re.search(r"(?<![\w.])/(tmp|home|root|Users|var|work)/", words(notebook))
    assert str(Path(tempfile.gettempdir(), "tmp")) not in words(notebook)
    assert sum("SWAP IN A REAL MODEL" in cell.source for cell in code) == 1
