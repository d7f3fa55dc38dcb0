"""Keeps what happened to a model or a pair, never its verdict, under a key of all that could change it."""

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from ovaction.cache.builds import preparing_libraries
from ovaction.cache.digests import Content, Digester
from ovaction.cache.entries import Entries
from ovaction.containment import EscapeError, is_plain, locate
from ovaction.files import stamp_of
from ovaction.models import Model
from ovaction.protocol import Checked, Measurements
from ovaction.records.results import Result
from ovaction.records.terms import Record

Tried = tuple[Model, Content, Checked]


class _CachedResult(Record, frozen=True):
    result: Result
    # Only a worker can tell which files a model names, so they can't be in the key. They are checked on a hit.
    named: tuple[tuple[int, bytes, bytes], ...]


class ResultCache(Entries):
    def __init__(self, folder: Path, fingerprint: bytes, digester: Digester) -> None:
        super().__init__(folder, fingerprint)
        self._digester = digester
        self._opened_at = time.time_ns()

    def lookup(self, model: Model, content: Content) -> Checked | None:
        entry = self.read(content.whole, _CachedResult)
        if entry is None:
            return None
        files = model.files if entry.named else ()
        for owner, location, digest in entry.named:
            if self._digester.of_external(files[owner], os.fsdecode(location)) != digest:
                return None
        return Checked(entry.result, tuple((owner, location) for owner, location, _ in entry.named))

    def keep(self, model: Model, content: Content, checked: Checked) -> None:
        if checked.repeatable:
            named = _named(model, checked)
            digests = [self._digester.of_external(owner, location) for owner, location in named]
            if not self._changed_meanwhile(model, content, named):
                triples = tuple((*pair, digest) for pair, digest in zip(checked.named, digests, strict=True))
                self.write(content.whole, _CachedResult(checked.result, triples))
                return
        # An older entry would now be the less informed one.
        self.forget(content.whole)

    def key_of_pair(self, sides: Sequence[Tried], circumstances: object) -> bytes:
        """For the comparison of two versions, whose own tests have told which files they name."""
        facts = [
            (content.whole, [self._digester.of_external(*file) for file in _named(model, checked)])
            for model, content, checked in sides
        ]
        return hashlib.sha256(ascii((facts, circumstances, preparing_libraries())).encode()).digest()

    def keep_comparison(self, key: bytes, sides: Sequence[Tried], measured: Measurements) -> None:
        """One that met an obstacle is tried again, since that may have passed."""
        has_changed = (self._changed_meanwhile(model, content, _named(model, one)) for model, content, one in sides)
        if measured.repeatable and not measured.difference.problem and not any(has_changed):
            self.write(key, measured)
        else:
            self.forget(key)

    def _changed_meanwhile(self, model: Model, content: Content, named: list[tuple[str, str]]) -> bool:
        """Then the worker may have seen other bytes than the digests did."""
        external = {}
        for owner, location in named:
            with contextlib.suppress(EscapeError):
                external[owner, location] = locate(owner, location)
        # `cp -p` can leave only the ctime changed, but so does a worker's hard link. It watches such files itself.
        linked = set()
        for owner in (model.path, *([model.original.path] if model.original else ())):
            own = {location: path for (named_by, location), path in external.items() if named_by == owner}
            if not is_plain(owner, own):
                linked |= {owner, *own.values(), *model.weights}
        for path, before in content.stamps:
            now = stamp_of(path)
            if now.file != before.file or (now.changed != before.changed and path not in linked):
                return True
        unwatched = set(external.values()) - linked
        return any(self._opened_at < stamp_of(path).changed <= time.time_ns() for path in unwatched)


def _named(model: Model, checked: Checked) -> list[tuple[str, str]]:
    """The owner and the location of each file of external data."""
    files = model.files if checked.named else ()
    return [(files[owner], os.fsdecode(location)) for owner, location in checked.named]
