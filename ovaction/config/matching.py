"""Which rules and patterns name a model. An accent matches whether it is composed or not."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

_WILDCARD = re.compile(r"\\.|\[.*\]|[*?\[\\]", re.DOTALL)
_FRAGMENT_LENGTH = 5


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def found_in(patterns: tuple[str, ...], model_id: str) -> bool:
    """Whether the id holds one of these regular expressions."""
    model_id = composed(model_id)
    return any(pattern.search(model_id) for pattern in _compiled(patterns))


@functools.cache
def _compiled(patterns: tuple[str, ...]) -> list[re.Pattern[str]]:
    # The cache of `re` holds only 512.
    return [re.compile(composed(pattern)) for pattern in patterns]


def has_wildcard(pattern: str) -> bool:
    return any(len(found) != 2 or found[0] != "\\" for found in _WILDCARD.findall(pattern))


@functools.cache
def matcher(pattern: str) -> Callable[[str], bool]:
    """Tests a model id against a rule's `match`. A pattern that names a folder covers all below it."""
    path = composed(pattern).removeprefix("./").rstrip("/")
    is_plain = path and "//" not in path and not _WILDCARD.search(path)
    matches = _plain_matcher(path, "/" in pattern) if is_plain else _glob_matcher(path, "/" in pattern)
    # A wildcard never matches "..", with which the id of a file outside the working folder starts.
    return lambda model_id: matches(composed(model_id)) or matches(re.sub(r"^(\.\./)+", "", composed(model_id)))


def _plain_matcher(path: str, from_top: bool) -> Callable[[str], bool]:
    """Most rules name one model, and compiling a glob takes a millisecond."""
    if from_top:
        return lambda model_id: f"{model_id}/".startswith(f"{path}/")
    return lambda model_id: path in model_id.split("/")


def _glob_matcher(path: str, from_top: bool) -> Callable[[str], bool]:
    from wcmatch import glob

    whole = path if from_top else f"**/{path}"
    return glob.compile([whole, f"{whole}/**"], flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX).match


class GlobIndex:
    """Files each pattern under the rarest fragment of its plain text, so that an id is tried on only a few."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        fragments = [_fragments_of_pattern(pattern) for pattern in patterns]
        uses = Counter(fragment for some in fragments for fragment in some)
        self._positions: dict[str, list[int]] = {}
        for position, some in enumerate(fragments):
            rarest = min(some, key=lambda fragment: (uses[fragment], -len(fragment)), default="")
            self._positions.setdefault(rarest, []).append(position)
        self._lengths = set(map(len, self._positions))

    def matching(self, model_id: str) -> list[int]:
        """The positions of the patterns that match, in order."""
        fragments = {fragment for length in self._lengths for fragment in _fragments(composed(model_id), length)}
        candidates = (position for fragment in fragments for position in self._positions.get(fragment, ()))
        return sorted(position for position in candidates if matcher(self._patterns[position])(model_id))


def _fragments_of_pattern(pattern: str) -> set[str]:
    """Text that every id which it matches must hold."""
    pieces = _WILDCARD.sub("/", composed(pattern).removeprefix("./")).split("/")
    return {fragment for piece in pieces if piece for fragment in _fragments(piece, min(len(piece), _FRAGMENT_LENGTH))}


def _fragments(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]
