"""Text on its way to a terminal, which would obey the escape codes in a user's data.

Results pass through `show`, notices through `escape_notice`, and errors through `escaped`.
"""

from __future__ import annotations

import logging
import re
from typing import TextIO

# Control characters but for tab and newline; the marks that reverse the text after them; and the
# surrogates that stand for a file name's undecodable bytes, which would be written as those bytes.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    r"""With each control character spelled as `repr` spells it, such as `\x1b`."""
    return CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def escaped_line(text: str) -> str:
    """The same for text that must stay on one line, such as a table's cell."""
    return escaped(text).replace("\n", r"\n").replace("\t", r"\t")


def show(text: str, end: str = "\n", file: TextIO | None = None) -> None:
    """The command line's `print`."""
    print(escaped(text), end=end, file=file, flush=True)


def escape_notice(record: logging.LogRecord) -> bool:
    """A filter for a logger. It acts before any handler, and so also for the user's own."""
    record.msg, record.args = escaped(record.getMessage()), ()
    return True
