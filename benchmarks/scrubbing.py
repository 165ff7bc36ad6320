"""Recall, speed and memory of the scrubber, beside stock Presidio with the same model.

    python -m benchmarks.scrubbing [recall] [structured] [code] [speed] [scaling] [slow] [memory]

Times are CPU time. The labelled sentences and the tool results are read from ../shared/data.
"""

import ast
import gc
import gzip
import json
import os
import random
import re
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from functools import cache
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As in the worker, and for both sides.

from agentguard.privacy.options import MAX_FIELD_CHARS, ScrubOptions
from agentguard.privacy.scrubber import Placeholders, Scrubber
from benchmarks import agent_text

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
KINDS = (
    "PERSON",
    "PHONE_NUMBER",
    "STREET_ADDRESS",
    "EMAIL_ADDRESS",
    "CREDIT_CARD",
    "US_SSN",
    "IBAN_CODE",
    "IP_ADDRESS",
)
SLOW_UNITS = (
    "a-",
    "a.",
    "(",
    "1",
    "1 ",
    "1.",
    "\\",
    "%41",
    " ",
    "a@",
    "key=",
    "password: [",
    "name: {",
    "Aa ",
    "Anna ",
    "-----BEGIN PRIVATE KEY-----",
    "://a:",
    "<a>",
    "a,",
    '"',
    "AB12 ",
    "1 Elm St ",
    "é",
    "(pin) VALUES ('",
    "dob  pin  ssn\n",
    "pin | a\n",
    "pin,dob\n\n",
    "\n-",
    "<tr><td>pin",
    "mysql -p ",
    "--pin 'set ",
    "name: pin value: ",
    '.fill("pin", "',
    "\n1:\n2:",
    "pin one ",
    "0a",
    "def f(ann): pin=Anna ",
    "def f(): g(pwd=haddock) ",
    "pin & a \\\\\n",
    "PID|1|",
    "kind: Secret data:\n ",
    "login a pw b\n",
    "a:@tcp(",
    "pin IN ('",
    "王小明先生",
    "pw a1",
    "auth Aaa-",
    "select a,",
    "select a,b from ",
    "(pin) VALUES (?,",
    "a.Anna-",
    "pin: a = ",
    "ab^cd^ef\n",
    "ab-7Hk2.",
    "Anna,1971-02-09,",
)


def read(name, file="dev.jsonl.gz"):
    with gzip.open(DATA / name / file, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def emails(file="made_up_emails.txt"):
    """Made-up e-mails, model-labelled: each name stands in braces."""
    source = Path(__file__).with_name(file).read_text(encoding="utf-8")
    for marked in source.split("\n=====\n"):
        names = enumerate(re.finditer(r"\{.*?\}", marked))
        spans = [
            {"start": m.start() - 2 * n, "end": m.end() - 2 * n - 2, "type": "PERSON"}
            for n, m in names
        ]
        text = re.sub("[{}]", "", marked)
        addresses = re.finditer(r"\w+@example\.\w+", text)
        spans += [{"start": m.start(), "end": m.end(), "type": "EMAIL_ADDRESS"} for m in addresses]
        yield {"text": text, "spans": spans}


@cache
def tool_results():
    results = sorted({step["result"] for run in read("trajectories") for step in run["steps"]})
    random.Random(0).shuffle(results)
    return results


def ours():
    """A scrubber with nothing cached."""
    gc.collect()  # Scrubbers that are alive together share a model, and its caches.
    scrubber = Scrubber(ScrubOptions())
    return lambda text, run=None: scrubber.scrub(text, Placeholders() if run is None else run)


@cache
def stock():
    import tldextract
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine
    from presidio_anonymizer import AnonymizerEngine

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)  # No fetch.
    models = [{"lang_code": "en", "model_name": "en_core_web_md"}]
    analyzer, anonymizer = AnalyzerEngine(nlp_engine=SpacyNlpEngine(models)), AnonymizerEngine()
    analyzer.analyze("Load the model, Anna.", "en")
    return lambda text, run=None: anonymizer.anonymize(text, analyzer.analyze(text, "en")).text


def removed_offsets(text, scrubbed):
    kept = re.split(r"<[A-Z][A-Z0-9_]+>(?: <[A-Z][A-Z0-9_]+>)*", scrubbed)
    match = re.fullmatch("(.*?)".join(map(re.escape, kept)), text, re.DOTALL)
    return {i for group in range(1, len(kept)) for i in range(*match.span(group))}


def score(scrub, rows):
    """By type, the share of values that no longer appear whole, and that are wholly gone."""
    total, gone, wholly = Counter(), Counter(), Counter()
    for row in rows:
        text = row["text"]
        scrubbed = scrub(text)
        removed = removed_offsets(text, scrubbed)
        unlabelled = {i for i, character in enumerate(text) if not character.isspace()}
        for span in row["spans"]:
            offsets = range(span["start"], span["end"])
            unlabelled.difference_update(offsets)
            total[span["type"]] += 1
            gone[span["type"]] += text[span["start"] : span["end"]] not in scrubbed
            wholly[span["type"]] += all(i in removed for i in offsets if text[i].isalnum())
        total["unlabelled"] += len(unlabelled)
        for counter in (gone, wholly):
            counter["unlabelled"] += len(unlabelled & removed)
    return {kind: (gone[kind] / n, wholly[kind] / n, n) for kind, n in total.items()}


def recall():
    sets = {
        "labelled sentences": read("pii"),
        "made-up e-mails": list(emails()),
        # It is a fair test only while no rule is written for what it shows.
        "held-out e-mails and posts": list(emails("held_out_posts.txt")),
    }
    for title, rows in sets.items():
        mine, theirs = score(ours(), rows), score(stock(), rows)
        print(f"{title}: removed (wholly), ours then stock")
        for kind in (*filter(mine.get, (*KINDS, "ORGANIZATION", "GPE")), "unlabelled"):
            shares = (f"{side[kind][0]:6.1%} ({side[kind][1]:6.1%})" for side in (mine, theirs))
            print(f"  {kind:15} n={mine[kind][2]:<6}", *shares)


def score_values(scrub, items):
    """The share of private values that are gone, in all and by kind, and of useful ones kept."""
    total, right = Counter(), Counter()
    for item in items:
        scrubbed = scrub(item["text"])
        for private in item["remove"]:
            for kind in ("removed", private["kind"]):
                total[kind] += 1
                right[kind] += not any(part in scrubbed for part in private["parts"])
        total["kept"] += len(item["keep"])
        right["kept"] += sum(value in scrubbed for value in item["keep"])
    return {kind: (right[kind] / n, n) for kind, n in total.items()}


def structured():
    sets = {"agent text": read("pii", "agent-text.jsonl.gz"), "held out": agent_text.items()}
    for title, items in sets.items():
        print(title)
        for kind, (share, n) in sorted(score_values(ours(), items).items()):
            print(f"  {kind:15} n={n:<6} {share:6.1%}")


def library_files(count=150, seed=0):
    """A sample of the standard library's modules, without its tests and what is installed."""
    root = Path(sysconfig.get_path("stdlib"))
    skipped = {"test", "tests", "idle_test", "site-packages"}
    files = sorted(
        file
        for file in root.rglob("*.py")
        if skipped.isdisjoint(file.relative_to(root).parts) and 500 < file.stat().st_size < 60_000
    )
    return random.Random(seed).sample(files, count)


def code():
    scrub, files, broken = ours(), library_files(), []
    for file in files:
        try:
            ast.parse(scrub(file.read_text(encoding="utf-8")))
        except SyntaxError:
            broken.append(file.name)
    print(f"{1 - len(broken) / len(files):.1%} of {len(files)} Python files still parse", *broken)


def seconds(scrub, texts):
    run, start = Placeholders(), time.process_time()
    for text in texts:
        scrub(text, run)
    return time.process_time() - start


def speed():
    long_results = [result for result in tool_results() if len(result) > 1500]
    prose = {
        s["result"]
        for run in read("trajectories")
        if run["source"] == "hotpotqa"
        for s in run["steps"]
    }
    cases = {
        "tool results": tool_results()[:200],
        "encyclopedia prose": sorted(prose)[::5],
        "e-mails": [row["text"] for row in emails()],
        "single sentences": sorted({row["text"] for row in read("pii")}),
        "40 turns": [text for turn in range(40) for text in long_results[-40:][: turn + 1]],
    }
    for title, texts in cases.items():
        size = sum(map(len, texts)) / 1000
        mine, theirs = seconds(ours(), texts), seconds(stock(), texts)
        print(
            f"{title:20} {size / mine:6.0f} KB/s, stock {size / theirs:3.0f}: {theirs / mine:.1f}x"
        )


def scaling():
    for size in (MAX_FIELD_CHARS // 16, MAX_FIELD_CHARS // 4, MAX_FIELD_CHARS):
        taken = seconds(ours(), ["\n".join(tool_results())[:size]])
        print(f"{size / 1000:5.0f} KB {taken:5.2f} s {size / 1000 / taken:5.0f} KB/s")


def slow():
    scrub = ours()
    for unit in SLOW_UNITS:
        small, large = (
            seconds(scrub, [unit * (size // len(unit)) + "@"]) for size in (16_000, 128_000)
        )
        print(f"{unit!r:32} 16 KB {small:5.2f} s, 128 KB {large:5.2f} s")


def memory():
    """In a process of its own, which holds neither stock Presidio nor the data set."""
    program = (
        "import sys\n"
        "from agentguard.privacy.scrubber import Placeholders, Scrubber, ScrubOptions\n"
        "scrubber = Scrubber(ScrubOptions())\n"
        f"while text := sys.stdin.read({MAX_FIELD_CHARS}):\n"
        "    scrubber.scrub(text, Placeholders())\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    text = "\n".join(tool_results())[: 4 * MAX_FIELD_CHARS]
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=text,
        capture_output=True,
        check=True,
        encoding="utf-8",
        errors="replace",
    )
    print(f"peak over four fields of 2 MB: {int(done.stdout) / 1024:.0f} MB")


if __name__ == "__main__":
    parts = {f.__name__: f for f in (recall, structured, code, speed, scaling, slow, memory)}
    for part in sys.argv[1:] or parts:
        parts[part]()
