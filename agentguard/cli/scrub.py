"""`agentguard scrub`: standard input to standard output."""

from typing import BinaryIO

import click

from agentguard.runtime.errors import UserError
from agentguard.scrubbing import scrub

MAX_BYTES = 32 << 20


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
def command(file: BinaryIO) -> None:
    """Replace the personal data and secrets in FILE, or standard input, with placeholders.

    It takes up to 32 MB of UTF-8: prose, logs, JSON, YAML, CSV or code. All else is written
    as it came. No scrubber finds every name, so read the result before you share it.
    """
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UserError("The input is over 32 MB. Split it, and scrub each part.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(data, error.start) from None
    if "\0" in text:  # UTF-16 without its mark decodes, and then nothing in it would be found.
        raise _not_utf8(data, data.index(b"\0"))
    click.echo(scrub(text).encode(), nl=False)


def _not_utf8(data: bytes, position: int) -> UserError:
    line = data.count(b"\n", 0, position) + 1
    return UserError(f"Line {line} is not UTF-8 text. Save the input as UTF-8, and try again.")
