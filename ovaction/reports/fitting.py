"""Shares a limit in bytes among the sections of a Markdown page. A section that is cut says by how much."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

NOTICE_ROOM = 90  # the most that `left_out` takes


class Section(NamedTuple):
    render: Callable[[int], str]  # given the bytes that it may take; with too few, it still gives its heading
    weight: int = 1


def size(text: str) -> int:
    return len(text.encode())


def fixed(text: str) -> Section:
    return Section(lambda _: text)


def take(texts: Iterable[str], room: int) -> list[str]:
    """The first that fit. It reads no further, so a long list costs only what is shown of it."""
    taken = []
    for text in texts:
        room -= size(text)
        if room < 0:
            break
        taken.append(text)
    return taken


def left_out(number: int) -> str:
    return f"_{number:,} more left out for lack of room; see `report.html`._\n\n" if number else ""


def frame(title: str, body: str, *, folded: bool) -> str:
    """The title must be our own words."""
    return f"<details><summary>{title}</summary>\n\n{body}</details>\n\n" if folded else f"#### {title}\n\n{body}"


def bullets(items: Sequence[T], say: Callable[[T], str], room: int, *, unfolded: int | None = None) -> str:
    lines = take((f"- {say(item)}\n" for item in items), room - NOTICE_ROOM - (70 if unfolded else 0))
    if unfolded and len(lines) > unfolded + 2:
        rest = frame(f"{len(lines) - unfolded:,} more", "".join(lines[unfolded:]) + "\n", folded=True)
        shown = "".join(lines[:unfolded]) + "\n" + rest
    else:
        shown = "".join(lines) + "\n" * bool(lines)
    return shown + left_out(len(items) - len(lines))


def fit(sections: Sequence[Section], limit: int) -> str:
    """Each section gets its least, then its weight's share of the rest; what one doesn't need goes to the others."""
    texts = [section.render(limit) for section in sections]
    if sum(map(size, texts)) <= limit:
        return "".join(texts)
    least = [min(size(section.render(0)), size(text)) for section, text in zip(sections, texts, strict=True)]
    spare, weights = limit - sum(least), sum(section.weight for section in sections)
    for index in sorted(range(len(sections)), key=lambda i: (size(texts[i]) - least[i]) / sections[i].weight):
        section = sections[index]
        room = least[index] + max(spare, 0) * section.weight // weights
        if size(texts[index]) > room:
            texts[index] = min(texts[index], section.render(room), key=size)
        spare -= size(texts[index]) - least[index]
        weights -= section.weight
    return "".join(texts)
