"""Tables, commands, config files and code with private values in them, all model-labelled.

In `held_out_agent_text.txt`, «kind:value» must go and ⟦value⟧ must stay. The file was written
before the rules, and is a fair test only while no rule is written for what it shows. Tokens,
passwords and hashes are drawn here from a seed, so that it holds nothing that looks like one.
"""

import random
import re
import string
import uuid
from pathlib import Path

ALPHANUMERIC = string.ascii_letters + string.digits
ALPHABETS = {  # In a token's shape, {h32} stands for 32 hexadecimal digits.
    "A": ALPHANUMERIC,
    "B": ALPHANUMERIC + "+/",
    "U": ALPHANUMERIC + "_-",
    "C": string.ascii_uppercase + "234567",
    "l": string.ascii_letters,
    "d": string.digits,
    "h": "0123456789abcdef",
}
HASHES = {"md5": "{h32}", "sha1": "{h40}", "sha256": "{h64}"}
WORDS = ("maple", "otter", "violet", "harbour", "pickle", "comet", "walnut", "tundra", "fable")
PRIVATE = re.compile(r"«(\w+):(.*?)»")
USEFUL = re.compile(r"⟦(.*?)⟧")


def password(draw):
    """One of the kinds that people choose, or that a manager makes."""
    first, second, third = draw.sample(WORDS, 3)
    return draw.choice(
        (
            f"{first.title()}{draw.randrange(1950, 2030)}!",
            f"{first}{second}{draw.randrange(100)}",
            f"{first}-{second}-{third}",
            f"{first}{second}",
            f"{first.title()}_{{A4}}%{{d2}}",
            "{A14}",
        )
    )


def fill(template, draw):
    text = re.sub("«password»", lambda _: f"«password:{password(draw)}»", template)
    text = re.sub("«uuid»", lambda _: str(uuid.UUID(int=draw.getrandbits(128), version=4)), text)
    text = re.sub(f"«({'|'.join(HASHES)})»", lambda m: HASHES[m[1]], text)
    text = re.sub(
        r"\{([A-Za-z])(\d+)\}", lambda m: "".join(draw.choices(ALPHABETS[m[1]], k=int(m[2]))), text
    )
    return text.replace("␛", "\x1b")


def parts(kind, value):
    """What must not be left: any word of a name, any long stretch of a token, else the whole."""
    if kind == "name":
        return re.findall(r"\w{3,}", value)
    return [value, *re.findall(r"[A-Za-z0-9]{12,}", value)]


def items():
    draw = random.Random(0)
    source = Path(__file__).with_name("held_out_agent_text.txt").read_text(encoding="utf-8")
    for template in source.split("\n=====\n"):
        marked = fill(template, draw)
        yield {
            "text": USEFUL.sub(r"\1", PRIVATE.sub(r"\2", marked)),
            "remove": [
                {"kind": kind, "value": value, "parts": parts(kind, value)}
                for kind, value in PRIVATE.findall(marked)
            ],
            "keep": USEFUL.findall(marked),
        }
