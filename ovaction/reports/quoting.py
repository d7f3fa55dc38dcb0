"""Puts untrusted text into GitHub's Markdown so that it stays text: no markup, link, mention or log command."""

import re

from ovaction.reports.commands import Block
from ovaction.text import log_safe, one_line, shorten

# A word or a figure that means nothing to Markdown, nor to GitHub's linking of issues, commits, people and emoji.
_HARMLESS = re.compile(
    r"(?!.*www$|[0-9a-f]{7,}$)"
    r"(?:top-1|[a-z][a-z0-9]*(?:_[a-z0-9]+|['-][a-z]+)*|-?[0-9]+(?:[.,x][0-9]+)*(?:e[+-]?[0-9]+)?%?)",
    re.IGNORECASE | re.ASCII,
)
# A word between its punctuation. A list such as [0, 1] counts as one word.
_WORD = re.compile(r'(\(?"?)(\[[^\[\]]{0,120}\]|\S+?)("?\)?"?[.,;:?]?)(?:\s+|$)')
# cmark-gfm doesn't take more than 80 backticks for a delimiter, so no run inside may come near that.
_LONG_RUN = re.compile("`{32}(?=`)")


def code(text: str, limit: int = 300) -> str:
    text = _tamed(text, limit)
    if "`" not in text and text and text == text.strip():
        return f"`{text}`"
    ticks = _delimiter(text, 1)
    return f"{ticks} {text} {ticks}"


def in_cell(quoted: str) -> str:
    """In a table, a bar ends the cell even inside a code span."""
    return quoted.replace("|", "\\|")


def prose(text: str, limit: int = 700) -> str:
    """Plain words stay as they are, so that a sentence wraps and reads as one. All else becomes code."""
    words = _WORD.findall(_tamed(text, limit))
    line = " ".join(_word(*parts) for parts in words)
    # At the start of a line, "1." would open a list.
    return re.sub(r"^([0-9]+)([.)])( |$)", r"\1\\\2\3", line)


def block(content: Block) -> str:
    text = "\n".join(_tamed(line, None) for line in content.text.split("\n"))
    fence = _delimiter(text, 3)
    return f"{fence}{content.language}\n{text}\n{fence}"


def _word(before: str, word: str, after: str) -> str:
    if _HARMLESS.fullmatch(word):
        return before + word + after
    if before.endswith('"') and after.startswith('"'):
        # Code sets it apart as well as quotes do.
        before, after = before[:-1], after[1:]
    return before + code(word, len(word) + 1) + after


def _tamed(text: str, limit: int | None) -> str:
    return _LONG_RUN.sub(r"\g<0> ", log_safe(one_line(shorten(text, limit), limit)))


def _delimiter(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
