"""Wording that messages and reports share."""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_CEILING, Context, Decimal

# Controls, lone surrogates, non-characters, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spells out what a terminal would obey and what XML or UTF-8 can't hold. Keeps line feeds."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int | None = None) -> str:
    return shorten(printable(text).replace("\n", " "), limit)


def shorten(text: str, limit: int | None) -> str:
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def abridged(message: str, limit: int) -> str:
    """A message on one line. One that is too long ends after a whole sentence if it can, and else after a word."""
    text = one_line(message)
    if len(text) <= limit:
        return text
    sentences, words = (text[: limit - 1].rpartition(gap)[0] for gap in (". ", " "))
    if len(sentences) > limit // 2:
        return f"{sentences}."
    return f"{words} …" if len(words) > limit // 2 else shorten(text, limit)


def log_safe(text: str) -> str:
    """Breaks up the markers that CI systems read as commands in a log."""
    text = printable(text).replace("##[", "## [").replace("##vso[", "## vso[").replace("##teamcity[", "## teamcity[")
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1: :", text)


def counted(number: int, noun: str) -> str:
    if number != 1:
        noun = f"{noun[:-1]}ies" if noun.endswith(("ry", "ty")) else f"{noun}es" if noun[-1] in "xs" else f"{noun}s"
    return f"{number:,} {noun}"


def first_few(names: Sequence[str], most: int, quote: Callable[[str], str] = str) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + more


def size_in_words(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def round_up(value: float) -> float:
    """To two digits, never down, so that a suggested tolerance passes when pasted."""
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(Decimal(repr(float(value)))))


def shape_in_words(shape: tuple[int | str, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def percent(share: float) -> str:
    if 0 < share < 1e-4:
        return "under 0.01%"
    if not share < 1e4:
        return "over 1,000,000%"
    return f"{float(f'{100 * share:.2g}'):,.10g}%"


def quoted_names(names: Iterable[str]) -> str:
    """The first few of some classes."""
    return first_few([f'"{one_line(name, 60)}"' for name in names], 3)
