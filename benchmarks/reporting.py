"""What every benchmark prints."""

import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]], words: int = 1) -> str:
    """A table whose first `words` columns are set left."""
    rule = ["---"] * words + ["--:"] * (len(header) - words)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, rule, *rows)) + "\n"


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def replace_section(page: Path, name: str, text: str) -> None:
    """Replace the table that follows the comment `<!-- name -->`."""
    pattern = rf"(<!-- {name} -->\n)(\|.*\n)*"
    page.write_text(re.sub(pattern, lambda found: found[1] + text, page.read_text()))
