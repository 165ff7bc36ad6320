"""What a single word is likely to be, out of context.

Three sources vote: Faker's lists of names from some seventy locales, the dictionary that spaCy's
lemmatizer carries, and where the word's vector lies. A model without the last two still works.
"""

import math
import pkgutil
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from importlib import import_module
from itertools import chain
from typing import NamedTuple

import numpy as np
from faker.providers import person
from faker.providers.address.en import Provider as Countries
from faker.providers.address.en_US import Provider as States
from faker.providers.lorem.en_US import Provider as English
from spacy.language import Language
from spacy.lookups import Lookups

from agentguard.privacy.spelling import without_accents, words

LONGEST_WORD = 40


class Sort(IntEnum):
    """From the least like a name to the most."""

    GRAMMAR = 0  # the, please, Monday
    WORD = 1  # table, Python
    PLACE = 2  # Norway
    RARE = 3  # Arafat, sphinx: a noun that only a large dictionary has
    POSSIBLE = 4  # Page, Young: a word that is someone's name somewhere
    UNKNOWN = 5  # Varvio, numpy
    LIKELY = 6  # Mark, Rose: a word that is often a name
    NAME = 7  # Priya, Kaczmarek


class Entry(NamedTuple):
    sort: Sort
    given: bool = False
    """Listed as a given name."""
    family: bool = False
    personal: bool = False
    """Its vector lies among people's names."""
    unheard_of: bool = False
    """The model has vectors, and none for this word."""
    certain: bool = False
    """Known not to be a name, whatever the model says."""
    common: bool = False
    """One of the commonest English words, and no usual name in English."""
    region: bool = False
    """A country or a state, though it may be someone's name too."""
    weight: int = 0
    """What it adds to the case that two words make a name, from 0 to 3. Four in all make one."""


_SEEDS = (
    "michael jennifer david susan kevin linda jeff sara priya ahmed carlos olga giovanni lars yuki",
    "johnson miller garcia thompson schmidt kowalski patel rossi nguyen tanaka ivanov murphy cohen",
    "london texas germany chicago brazil ohio paris tokyo houston sweden india madrid ontario "
    "kenya",
    "microsoft linux python google sql javascript config toyota verizon oracle api inc stdout",
    "table quickly running important meeting report money tuesday christmas english manager river",
)
_GRAMMAR = words(
    """monday tuesday wednesday thursday friday saturday sunday mon tue tues wed thu thur thurs fri
    sat january february march july september october november december feb mar apr jun jul aug sep
    sept oct nov dec hi hello hey dear thanks thank thx regards cheers sincerely best sorry ok okay
    yes sir madam mr mrs ms mx dr prof miss fw fwd cc bcc fyi asap ps pm am est cst pst utc gmt
    today tomorrow yesterday true false null none nan unknown unnamed said says sent subject attn
    tel fax pls plz btw lol"""
)
_TRADE = words(
    """admin agent anonymous api app args assistant async auth backend boolean bot claude config
    copilot csv dataset django email emails enum gemini gmail html http init inbox int json kafka
    kwargs len lambda llama llm login metadata mistral numpy openai online param params postgres
    redis regex repo sql stderr stdout str timestamp todo traceback tuple url username val var
    website workflow yaml jinja ubuntu iphone internet blog def elif del id ids lat lon lang avg
    func coord bbox mastercard visa christmas congrats arg expr const docstring kubernetes terraform
    ansible nginx grafana prometheus datadog splunk jira github gitlab postgresql mysql sqlite
    mongodb elasticsearch kibana pytorch tensorflow pydantic pytest scipy matplotlib jupyter
    typescript golang kotlin graphql webhook oauth okta twilio zendesk shopify salesforce facebook
    wget hubspot paypal whatsapp instagram tiktok spotify airbnb uber netflix youtube linkedin
    wikipedia cloudflare vercel heroku databricks anthropic langchain langgraph ollama chatgpt
    cpython children signup signin logout birthdate airtable akamai algolia alembic argocd asana
    atlassian bazel bigquery bitbucket bitwarden buildkite certbot circleci clickhouse cloudwatch
    cockroachdb couchbase couchdb dagster deepseek deno dependabot digitalocean dynamodb duckdb
    eslint etcd fastapi fastly figma firebase flink fluentd flyway gradle gunicorn hadoop haproxy
    hashicorp hetzner influxdb istio jenkins keycloak kubeflow laravel linkerd liquibase logstash
    mailchimp mailgun mariadb memcached metabase minio mixpanel mlflow netlify nextcloud nuxt
    openshift opensearch opentelemetry pagerduty pgbouncer podman posthog prisma pulumi qdrant
    qwen rabbitmq rollbar sendgrid sidekiq sonarqube sqlalchemy streamlit supabase symfony
    tailscale telegraf tomcat traefik trello trino uvicorn vite vitest weaviate webpack wordpress
    zabbix zapier zookeeper"""
)
_NICKNAMES = words(
    """al art barb bill bo bob bud butch chip chuck cliff curt deb don drew dusty ed grant hal hank
    herb jack jo josh max nick pat peg ray rich rick rob rusty stu sue tad ty will"""
)
_ENDINGS = (
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("ed", ""),
    ("ed", "e"),
    ("ied", "y"),
    ("ing", ""),
    ("ing", "e"),
    ("ly", ""),
)
_BEGINNINGS = ("un", "re", "pre", "sub", "non", "auto", "multi", "de")


def is_product(entries: Sequence[Entry]) -> bool:
    """As "Luna Floor Lamp": the second word is no surname, and the third is a plain one too."""
    if len(entries) < 3 or max(entries[1:3]).sort > Sort.POSSIBLE:
        return False
    second, third = entries[1:3]
    surname = not second.common and (second.family or second.personal)
    return not surname and Sort.PLACE not in (second.sort, third.sort)


def _listed(locales: list[str], part: str) -> frozenset[str]:
    lists = (
        names
        for locale in locales
        for attribute, names in vars(import_module(f"{person.__name__}.{locale}").Provider).items()
        if part in attribute and isinstance(names, tuple | list | dict)
    )
    listed = frozenset(name.lower() for names in lists for name in names if isinstance(name, str))
    # An id or an address drops the accents. A short name would then often be an English word.
    return listed | {without_accents(name) for name in listed if len(name) > 6}


def _runs(word: str) -> list[str]:
    spaced = f" {word} "
    return [spaced[at : at + 3] for at in range(len(word))]


def _stems(word: str) -> Iterator[str]:
    for ending, restored in _ENDINGS:
        if word.endswith(ending) and len(word) > len(ending) + 2:
            stem = word.removesuffix(ending)
            yield stem + restored
            if stem[-1] == stem[-2]:
                yield stem[:-1]


class Lexicon:
    def __init__(self, nlp: Language) -> None:
        locales = [module.name for module in pkgutil.iter_modules(person.__path__)]
        self._given = _listed(locales, "first_") | _NICKNAMES
        self._family = _listed(locales, "last_")
        self._everyday = _listed(["en_US", "en_GB"], "first_") | _NICKNAMES
        self._surnames = _listed(["en_US", "en_GB", "en_IE"], "last_")
        self._places = frozenset(p.lower() for p in (*Countries.countries, *States.states))
        self._grammar = (_GRAMMAR | nlp.Defaults.stop_words) - {"will", "may"}
        self._frequent = frozenset(
            word.lower()
            for group in (English.word_list, *English.parts_of_speech.values())
            for word in group
        )
        self._nouns, self._other_words = _dictionary(nlp)
        self._in_names = Counter(chain.from_iterable(map(_runs, self._given | self._family)))
        self._in_words = Counter(chain.from_iterable(map(_runs, self._other_words)))
        self._endings = Counter(name[-4:] for name in self._surnames)
        self._vectors = nlp.vocab.vectors
        self._hashes = nlp.vocab.strings
        self.english = nlp.lang == "en"
        self._leanings = self._lean() if self.english and self._vectors.key2row else None
        self.entry = lru_cache(maxsize=30_000)(lambda word: self._judge(word.lower()))
        """As `look_up`, for a word that is known to be short."""

    def look_up(self, word: str) -> Entry:
        return self.entry(word[:LONGEST_WORD])

    def is_ordinary(self, word: str) -> bool:
        return self.look_up(word).sort <= Sort.WORD

    def _lean(self) -> list[list[float]]:
        """How near each vector is to people, places, products and plain words."""
        unit = self._vectors.data
        lengths = np.linalg.norm(unit, axis=1, keepdims=True) + 1e-9
        centres = []
        for seeds in _SEEDS:
            rows = [row for word in seeds.split() if (row := self._row(word)) is not None]
            centre = (unit[rows] / lengths[rows]).sum(axis=0)
            centres.append(centre / (np.linalg.norm(centre) + 1e-9))
        nearness: list[list[float]] = (unit @ np.array(centres).T / lengths).tolist()
        return nearness

    def _row(self, word: str) -> int | None:
        rows = self._vectors.key2row
        row: int | None = rows.get(self._hashes[word.title()], rows.get(self._hashes[word]))
        return row

    def _judge(self, word: str) -> Entry:
        """`word` is in lower case."""
        if word in self._grammar or _uncontracted(word) in self._grammar:
            return Entry(Sort.GRAMMAR, family=word in self._surnames)
        if word in _TRADE or word.removesuffix("s") in _GRAMMAR:
            return Entry(Sort.WORD, certain=True)
        if "-" in word:
            parts = [self.look_up(part) for part in word.split("-")]
            least, most = min(parts), max(parts)
            named = least.sort >= Sort.POSSIBLE or word.startswith(("al-", "el-"))
            return (
                most
                if named or most.unheard_of or (most.personal and least.sort >= Sort.RARE)
                else Entry(Sort.WORD)
            )
        row = self._row(word) if self._leanings else None
        if self._leanings and row is None and self._is_login(word):
            return Entry(Sort.NAME, given=True, personal=True, unheard_of=True, weight=3)
        personal = placed = technical = False
        if self._leanings and row is not None:
            given, family, place, product, plain = self._leanings[row]
            people = max(given, family)
            personal = people > 0.33 and people > max(place, product, plain) + 0.07
            placed = place > 0.45 and place > max(people, product, plain)
            technical = product > 0.2 and product > max(people, place, plain) + 0.05
        sort = self._sort(word, personal, placed or word in self._places, technical)
        return Entry(
            sort,
            word in self._given,
            word in self._family,
            personal,
            bool(self._leanings) and row is None,
            sort < Sort.RARE and (technical or word in self._places),
            word in self._frequent
            and sort < Sort.LIKELY
            and not ((personal and sort > Sort.RARE) or word in self._surnames),
            word in self._places,
            self._weight(word, sort, personal),
        )

    def _weight(self, word: str, sort: Sort, personal: bool) -> int:
        if sort == Sort.NAME:
            return 3 if personal or len(word) > 4 else 2
        if sort == Sort.LIKELY or (personal and sort >= Sort.POSSIBLE):
            return 2 if sort != Sort.POSSIBLE and word not in self._frequent else 1
        if sort == Sort.UNKNOWN:
            return (len(word) > 4) + (len(word) > 2 and self._is_spelt_as_name(word))
        return int(sort >= Sort.PLACE and len(word) > 4 and word not in self._frequent)

    def _is_spelt_as_name(self, word: str) -> bool:
        """Whether it ends as surnames do, or its runs of letters are as common in names."""
        odds = ((self._in_names[run] + 0.3) / (self._in_words[run] + 3) for run in _runs(word))
        ending = len(word) > 8 and self._endings[word[-4:]] > 9  # As in Thistlewood.
        return ending or math.prod(odds) > 0.9 ** len(word)

    def _sort(self, word: str, personal: bool, placed: bool, technical: bool) -> Sort:
        listed = word in self._given or word in self._family
        everyday = word in self._everyday
        if word in self._frequent or word in self._other_words or word in ("april", "june", "may"):
            if everyday or (personal and listed):
                return Sort.LIKELY
            return Sort.POSSIBLE if listed else Sort.RARE if personal else Sort.WORD
        if placed:
            return Sort.LIKELY if everyday else Sort.PLACE
        if everyday or (personal and listed):
            return Sort.NAME
        if word in self._nouns and not word.endswith(("ing", "tion", "ity", "ment", "ness")):
            return Sort.POSSIBLE if listed or personal else Sort.WORD if technical else Sort.RARE
        if self._is_derived(word):
            return Sort.POSSIBLE if listed or personal else Sort.WORD
        if technical:
            return Sort.POSSIBLE if listed else Sort.WORD
        return Sort.NAME if listed and len(word) > 3 else Sort.UNKNOWN

    def _is_login(self, word: str) -> bool:
        """A surname after an initial or a given name, as in `dpetrosyan` and `dinapetrosyan`."""
        if len(word) < 7 or word in self._family or word in self._given:
            return False
        for cut in range(4, len(word) - 4):
            if word[:cut] in self._given and word[cut:] in self._family:
                return not self._is_derived(word)
        if word[1:] not in self._family and self._row(word[1:]) is None:
            return False
        surname = self.entry(word[1:])
        named = surname.family and surname.sort == Sort.NAME
        return named or (surname.personal and surname.sort >= Sort.POSSIBLE and len(word) > 7)

    def _is_derived(self, word: str) -> bool:
        bare = (
            word.removeprefix(b)
            for b in _BEGINNINGS
            if word.startswith(b) and len(word) > len(b) + 4
        )
        return any(
            stem in self._nouns or stem in self._other_words or stem in self._frequent
            for form in (word, *bare)
            for stem in (form, *_stems(form))
        )


def _uncontracted(word: str) -> str:
    head, mark, tail = word.replace("’", "'").partition("'")
    if mark and tail in ("t", "m", "re", "ve", "ll", "d"):
        return "not"
    return head if tail == "s" else word


def _dictionary(nlp: Language) -> tuple[frozenset[str], frozenset[str]]:
    """The nouns, among which are famous names, and the other words."""
    folder = nlp.path / "lemmatizer" / "lookups" if nlp.path else None
    lookups = Lookups().from_disk(folder) if folder and folder.is_dir() else Lookups()
    index = lookups.get_table("lemma_index", {})
    irregular = lookups.get_table("lemma_exc", {}).get("verb", ())
    others = (word for part in ("verb", "adj", "adv") for word in index.get(part, ()))
    return frozenset(index.get("noun", ())), frozenset((*others, *irregular))
