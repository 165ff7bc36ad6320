"""What a later call marks goes from the run's earlier text too."""

import orjson
import pytest

from agentguard.payloads.memory import RunScrubber
from agentguard.payloads.snapshot import snapshot
from agentguard.payloads.texts import Entry, Texts
from agentguard.privacy.options import ScrubOptions
from tests.support.texts import Speaker
from tests.support.worker import files_holding, require_model


def test_a_secret_leaves_the_disk_when_a_later_call_marks_it(warm):
    speaker, other = Speaker(), Speaker()
    typed = "Try\nheron52plum, please."
    speaker.say(typed)
    other.say("The boat is called mauve31gull.")
    assert speaker.stored() == [typed]

    speaker.say({"password": "heron52plum", "passphrase": "mauve31gull"})
    speaker.say(typed)
    first, _, again = speaker.stored()
    assert first == again == "Try\n<SECRET_1>, please."
    assert not files_holding(warm, "heron52plum")
    assert other.stored() == ["The boat is called mauve31gull."]


class Scribe:
    """Does what the worker does, in this process."""

    def __init__(self, location):
        require_model()
        self.texts, self.spans = Texts(location), 0
        self.scrubber = RunScrubber(self.texts)
        self.scrubber.load(ScrubOptions())

    def say(self, value):
        payload = self.scrubber.scrub(ScrubOptions(), "R", snapshot(value))
        self.texts.write([Entry("R", self.spans, "input", 2**62, payload)])
        self.spans += 1
        self.scrubber.look_back()

    def first(self):
        return self.texts.read("R").value(0, "input")


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("forgotten", [False, True])
def test_each_kind_of_value_goes_even_if_the_worker_has_forgotten_the_run(
    location, holds, forgotten
):
    scribe = Scribe(location)
    bare = {"a": "it is Red Kite 9!", "b": "2 June 1991", "c": 2125550147, "d": "quillfeather.txt"}
    scribe.say(bare)
    assert scribe.first() == bare
    if forgotten:
        scribe.scrubber.forget(["R"])
    marked = {"password": "Red Kite 9", "dob": "1991-06-02", "phone": "+12125550147"}
    scribe.say(marked | {"name": "Anna Quillfeather"})
    assert scribe.first() == {
        "a": "it is <SECRET_1>!",
        "b": "<BIRTH_DATE_1>",
        "c": "<PHONE_1>",
        "d": "<PERSON_1_LAST>.txt",
    }
    assert not holds("Red Kite", "quillfeather")


def test_a_store_that_was_busy_is_tried_again(home, monkeypatch):
    def busy(*_):
        raise OSError

    scribe = Scribe(home)
    scribe.say(orjson.dumps({"note": "heron52plum"}).decode())
    with monkeypatch.context() as patch:
        patch.setattr(scribe.texts, "replace", busy)
        with pytest.raises(OSError):
            scribe.say({"password": "heron52plum"})
    scribe.scrubber.look_back()
    assert scribe.first() == '{"note":"<SECRET_1>"}'
