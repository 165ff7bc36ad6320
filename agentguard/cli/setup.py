"""`agentguard setup`: the only command that downloads anything."""

import shutil
import sys
from importlib import invalidate_caches
from importlib.util import find_spec

import click

from agentguard.cli.output import console, say
from agentguard.cost.vocabularies import cache_vocabularies
from agentguard.privacy.options import ScrubOptions, find_model, model_missing, model_names
from agentguard.runtime.errors import UserError
from agentguard.settings import Settings, load


@click.command()
def command() -> None:
    """Install the name model, and cache the token vocabularies in the store's folder.

    What is already there is left alone, so it is safe to run again.
    """
    settings = load()
    problems = []
    for step in (_install_model, _cache_vocabularies):  # Each is of use without the other.
        try:
            step(settings)
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems))


def _install_model(settings: Settings) -> None:
    options = settings.scrub_options
    if find_model(options) is None:
        _download(_wanted(options))
        invalidate_caches()
    if (model := find_model(options)) is None:
        raise UserError(f"The name model was downloaded, but {sys.executable} cannot import it.")
    say(f"Name model: {model} is installed.")


def _wanted(options: ScrubOptions) -> str:
    name = options.ner_model or model_names(options.language)[0]
    if not name.isidentifier():
        raise model_missing(options)
    return name


def _download(name: str) -> None:
    arguments = []
    if find_spec("pip") is None:
        if shutil.which("uv") is None:
            raise UserError(
                f"Installing {name} needs pip or uv. Run `{sys.executable} -m ensurepip` first."
            )
        # spaCy falls back on uv, which would pick whichever environment is nearest.
        arguments = ["--python", sys.executable]
    say(f"Name model: downloading {name}.")
    from spacy.cli.download import download

    try:
        download(name, False, False, None, *arguments)
    except (OSError, ValueError, SystemExit) as error:
        cause = "see above" if isinstance(error, SystemExit) else type(error).__name__
        raise UserError(
            f"Could not install {name} ({cause}). It comes from github.com. Where that cannot be "
            "reached, copy the model's folder here and set AGENTGUARD_NER_MODEL to it."
        ) from None


def _cache_vocabularies(settings: Settings) -> None:
    with console().status("Token vocabularies: downloading."):
        try:
            cache_vocabularies(settings.home)
        except OSError as error:
            raise UserError(f"Could not write to {settings.home}: {error.strerror}.") from None
    say("Token vocabularies: cached.")
