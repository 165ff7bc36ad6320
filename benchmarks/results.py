"""Made-up tool results for the speed benchmarks. Each is new, so that no cache flatters us."""

import json
import re
import uuid

from faker.providers.address.en_US import Provider as Places
from faker.providers.lorem.en_US import Provider as English
from faker.providers.person.en_US import Provider as People

_FIRST_NAMES, _LAST_NAMES = list(People.first_names), list(People.last_names)
_NOUNS, _VERBS, _ADJECTIVES = (English.parts_of_speech[p] for p in ("noun", "verb", "adjective"))
_SENTENCES = (
    "The {adjective} {noun} was moved to {place} in {year}, after the {noun} had begun to {verb}.",
    "According to {person}, the {Noun} {Noun} will {verb} a more {adjective} {noun} by the spring.",
    "It is not yet clear whether the {noun} can {verb} the {noun}, or how {adjective} it would be.",
    "Most of the {noun} comes from the {Adjective} {Noun} of {place}, which has {number} members.",
    "When they {verb} a {noun}, buyers often ask for a {adjective} {noun} as well as the {noun}.",
    "A report by {Noun} and {Noun} found that {number} of them had failed to {verb} the {noun}.",
    "This {noun} is {adjective} enough to {verb}, although some would {verb} it with a {noun}.",
    "In March the board asked {person} to {verb} the {noun} and to {verb} its {adjective} {noun}.",
    "Each {noun} has its own {noun}, so there is no need to {verb} the {adjective} ones again.",
    "{Noun} remains the most {adjective} part of the {noun}, as the section on {Noun} explains.",
)
_SLOTS = {
    "noun": lambda dice: dice.choice(_NOUNS),
    "Noun": lambda dice: dice.choice(_NOUNS).title(),
    "verb": lambda dice: dice.choice(_VERBS),
    "adjective": lambda dice: dice.choice(_ADJECTIVES),
    "Adjective": lambda dice: dice.choice(_ADJECTIVES).title(),
    "person": lambda dice: f"{dice.choice(_FIRST_NAMES)} {dice.choice(_LAST_NAMES)}",
    "place": lambda dice: dice.choice(Places.states),
    "year": lambda dice: str(dice.randrange(1950, 2025)),
    "number": lambda dice: str(dice.randrange(2, 900)),
}


def _fill(template, dice):
    return re.sub(r"\{(\w+)\}", lambda slot: _SLOTS[slot[1]](dice), template)


def prose(dice, size):
    """Paragraphs with capitalised words, places and years, and a person in one sentence of five."""
    paragraphs = (" ".join(dice.choices(_SENTENCES, k=5)) for _ in range(size // 400 + 1))
    return _fill("\n\n".join(paragraphs), dice)[:size]


def _customer(dice):
    person = _fill("{person}", dice)
    return {"name": person, "email": f"{person.lower().replace(' ', '.')}@example.com"}


def _order(dice, customer):
    return {
        "id": str(uuid.UUID(int=dice.getrandbits(128), version=4)),
        "created_at": f"2025-{dice.randint(1, 12):02}-{dice.randint(1, 28):02}T09:30:00Z",
        "status": dice.choice(["shipped", "delayed", "refunded"]),
        "customer": customer,
        "items": [
            {
                "sku": f"SKU-{dice.randrange(10**5):05}",
                "title": _fill("{Adjective} {Noun}", dice),
                "quantity": dice.randint(1, 9),
                "price": dice.randrange(10**5) / 100,
            }
            for _ in range(2)
        ],
        "note": _fill("Please {verb} the {noun} before the {adjective} {noun} arrives.", dice),
    }


def orders(dice, size):
    """JSON records of about 450 bytes, each with a name and an e-mail address."""
    return json.dumps([_order(dice, _customer(dice)) for _ in range(max(1, round(size / 450)))])


def anonymous_orders(dice, size):
    """The same records with nothing to remove."""
    customers = ({"id": dice.randrange(10**5)} for _ in range(max(1, round(size / 400))))
    return json.dumps([_order(dice, customer) for customer in customers])
