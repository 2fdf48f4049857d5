"""Users' text in a terminal: never read as markup, and never as escape codes."""

import re

from rich.text import Text

UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain_text(text: object, style: str = "") -> Text:
    return Text(UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text)), style=style)
