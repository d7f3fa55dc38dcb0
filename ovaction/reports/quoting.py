"""Puts untrusted text into GitHub's Markdown so that it stays text: no markup, link, mention or log command."""

import re
from itertools import groupby

from ovaction.text import log_safe, one_line, shorten

# A word or a figure that means nothing to Markdown, nor to GitHub's linking of issues, commits, people and emoji.
_HARMLESS = re.compile(
    r"""\(?"?(?!www\.)(?:[A-Za-z]+(?:['-][A-Za-z]+)*[0-9]{0,2}|-?[0-9]{1,6}(?:[.,x][0-9]{1,6})*%?)"?\)?[.,;:?]?""",
    re.IGNORECASE | re.ASCII,
)
# cmark-gfm doesn't take more than 80 backticks for a delimiter, so no run inside may come near that.
_LONG_RUN = re.compile("`{32}(?=`)")


def code(text: str, limit: int = 300) -> str:
    text = _tamed(text, limit)
    if "`" not in text and text and text == text.strip():
        return f"`{text}`"
    ticks = _delimiter(text, 1)
    return f"{ticks} {text} {ticks}"


def cell(text: str, limit: int = 100) -> str:
    """In a table, a bar ends the cell even inside a code span."""
    return code(text, limit).replace("|", "\\|")


def prose(text: str, limit: int = 700) -> str:
    """Plain words stay as they are, so that a sentence wraps and reads as one. All else becomes code."""
    words = _tamed(text, limit).split()
    parts: list[str] = []
    for harmless, run in groupby(words, key=lambda word: bool(_HARMLESS.fullmatch(word))):
        joined = " ".join(run)
        # At the start of a line, "1." would open a list.
        if harmless and (parts or not re.match(r"[0-9]+[.)]( |$)", joined)):
            parts.append(joined)
        else:
            bare = joined.rstrip(".,;") or joined
            parts.append(code(bare, len(bare) + 1) + joined[len(bare) :])
    return " ".join(parts)


def shell_block(command: str) -> str:
    text = _tamed(command, None)
    fence = _delimiter(text, 3)
    return f"{fence}sh\n{text}\n{fence}"


def _tamed(text: str, limit: int | None) -> str:
    return _LONG_RUN.sub(r"\g<0> ", log_safe(one_line(shorten(text, limit), limit)))


def _delimiter(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
